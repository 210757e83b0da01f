"""Takes the command with which MIOpen would compile a kernel for a GPU, and builds a library for this processor.

Beside each kernel NAME, the library has `launch_NAME(arguments)`, which unpacks a launch's buffer and calls it.
"""

import os
import re
import subprocess
import sys

HERE, BUILD = os.path.dirname(os.path.abspath(__file__)), os.environ["REAL_MIOPEN"]
# A GPU lets a vector lie at any address that suits its elements. An x86 processor has to be told so.
CLANG = [f"{BUILD}/clang", "-w", "-fPIC", "-march=native", "-fmax-type-align=2"]
LANGUAGES = {
    ".cl": ["-xcl", "-cl-std=CL2.0", "-cl-no-stdinc", "-Xclang", "-cl-ext=+all", f"-include{HERE}/opencl_language.h"],
    ".cpp": ["-xc++", "-std=c++17", "-fno-exceptions", "-I.", f"-I{BUILD}/empty", f"-include{HERE}/hip_language.h"],
}
NEEDED = [f"{BUILD}/lib/libamdhip64.so.6", "-l:libgcc_s.so.1"]
KERNEL = re.compile(r'^define (?=.*(?:spir_kernel|section ".text.kernel")).*? @(\w+)\((.*?)\) (?:#|local_)', re.M)
PARAMETER = re.compile(r"(?:^|, )(\w+)([^,]*)")


def launcher(name, parameters):
    """LLVM's text for `launch_NAME`. The buffer is laid out as a struct of the parameters would be."""
    kinds = PARAMETER.findall(parameters)
    structs = [re.search(r"byval\((.+?)\) ", attributes) for _, attributes in kinds]
    buffer = ", ".join(struct[1] if struct else kind for (kind, _), struct in zip(kinds, structs, strict=True))
    lines, arguments = [], []
    for index, ((kind, attributes), struct) in enumerate(zip(kinds, structs, strict=True)):
        lines.append(f"%at{index} = getelementptr {{{buffer}}}, ptr %buffer, i32 0, i32 {index}")
        if not struct:
            lines.append(f"%value{index} = load {kind}, ptr %at{index}, align 1")
        arguments.append(f"{kind}{attributes.rpartition('%')[0]} %{'at' if struct else 'value'}{index}")
    lines += [f"call void @{name}({', '.join(arguments)})", "ret void"]
    return "\n".join([f"define void @launch_{name}(ptr %buffer) {{", *lines, "}\n"])


def main(arguments):
    at = arguments.index("-o")
    source, library = arguments[at - 1], arguments[at + 1]
    macros = [word for word in arguments if word.startswith("-D") and "HIP_PLATFORM" not in word]
    # At -O0 OpenCL's plain `inline` functions would get no body. Optimising takes longer than these small runs do.
    to_text = ["-O1", "-Xclang", "-disable-llvm-passes", "-S", "-emit-llvm", "-o", "-"]
    command = [*CLANG, *LANGUAGES[os.path.splitext(source)[1]], *macros, *to_text, source]
    text = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    text += "".join(launcher(*kernel) for kernel in KERNEL.findall(text))
    assemble = [*CLANG, "-O0", "-c", "-xir", "-", "-o", "kernels.o"]
    subprocess.run(assemble, input=text.replace("spir_kernel ", ""), text=True, check=True)
    subprocess.run(["ld", "-shared", "-Bsymbolic", "kernels.o", *NEEDED, "-o", library], check=True)


if __name__ == "__main__":
    main(sys.argv)
