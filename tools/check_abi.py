"""Has the C++ compiler check what we declare of a vendor's library against the vendor's own header.

The declarations are pyx/VENDOR_abi.pxd, where `NAME_t` is a pointer to the function NAME and a struct's field that
starts with "_" only takes up room, and the integers of autotuned/devices/**/VENDOR/abi.py.
"""

import os
import re
import runpy
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from Cython.Compiler import Errors
from Cython.Compiler.Main import CompilationOptions, Context, default_options

HEADERS = {
    "cublaslt": "cublasLt.h",
    "cuda": "cuda.h",
    "cudnn": "cudnn.h",
    "dlpack": "ATen/dlpack.h",
    "hip": "hip/hip_runtime_api.h",
    "miopen": "miopen/miopen.h",
    "nvrtc": "nvrtc.h",
    "onednn": "oneapi/dnnl/dnnl.h",
}
_COMPANIONS = {"onednn": ["oneapi/dnnl/dnnl_debug.h"]}
_DEFINES = (
    "PY_LONG_LONG=long long",  # Cython's spelling
    "__HIP_PLATFORM_AMD__",
    "__HIP_DISABLE_CPP_FUNCTIONS__",  # overloads would hide the C functions' types
    "__CUDA_API_VERSION_INTERNAL",  # declares cuda.h's older symbols, and not macros for the newer ones
    "MIOPEN_BETA_API",
)
# What miopen.h includes and a source tree lacks. An installed header of the same name comes first.
_STAND_INS = {
    "miopen/config.h": "#define MIOPEN_BACKEND_HIP 1",
    "miopen/export.h": "#define MIOPEN_EXPORT",
    "hip/hip_runtime_api.h": "typedef struct ihipStream_t* hipStream_t;",
}
_ABSENT = re.compile(r"not declared|undeclared|does not name a type|unknown type name")


@dataclass(frozen=True)
class Claim:
    name: str
    code: str  # C++ that compiles if the header agrees


def _claim(name: str, condition: str, complaint: str) -> Claim:
    return Claim(name, f'static_assert({condition}, "{complaint}");')


def _value(name: str, value: int) -> Claim:
    return _claim(name, f"(long long)({name}) == {value}LL", f"the value is not {value}")


def _function(name: str, ours: str) -> Claim:
    agrees = _claim(name, f"abi_check::same<{ours}, decltype(&{name})>()", "the signature differs").code
    # We resolve the symbol by this name, and the header would describe another.
    return Claim(name, f"#ifdef {name}\n#error the header makes it a macro for another symbol\n#endif\n{agrees}")


def _struct(name: str, ours: str, fields: Sequence[Any]) -> Iterator[Claim]:
    room = f"sizeof({ours}) == sizeof({name}) && alignof({ours}) == alignof({name})"
    yield _claim(name, room, "the size or the alignment differs")
    for field in fields:
        if not field.name.startswith("_"):
            place = f"offsetof({ours}, {field.cname}) == offsetof({name}, {field.name})"
            kind = f"abi_check::same<decltype({ours}::{field.cname}), decltype({name}::{field.name})>()"
            yield _claim(f"{name}.{field.name}", f"{place} && {kind}", "the offset or the type differs")


def _read_pxd(path: Path) -> tuple[list[str], list[Claim]]:
    """Our types in C, under the names that Cython gives them, and what they claim of the header."""
    if not path.is_file():
        raise click.ClickException(f"there is no {path}")
    Errors.init_thread()
    options = CompilationOptions(default_options, include_path=[os.fspath(path.parent)], language_level=3)
    scope = Context.from_options(options).find_module(path.stem)
    if Errors.get_errors_count():
        raise click.ClickException(f"{path} does not compile")
    definitions: list[str] = []
    claims: list[Claim] = []
    for entry in scope.type_entries:
        kind = entry.type
        if kind.is_typedef:
            definitions.append(f"typedef {kind.typedef_base_type.declaration_code(entry.cname)};")
            if kind.is_ptr and kind.base_type.is_cfunction:
                claims.append(_function(entry.name.removesuffix("_t"), entry.cname))
            else:
                claims.append(_claim(entry.name, f"abi_check::same<{entry.cname}, {entry.name}>()", "the type differs"))
        elif kind.is_struct_or_union:
            fields = kind.scope.var_entries
            members = "".join(f"{field.type.declaration_code(field.cname)}; " for field in fields)
            definitions.append(f"{kind.kind} {entry.cname} {{ {members}}};")
            claims += _struct(entry.name, entry.cname, fields)
        else:
            claims += [_value(member.name, member.enum_int_value) for member in entry.enum_values]
    return definitions, claims


def _read_constants(path: Path) -> list[Claim]:
    names = runpy.run_path(os.fspath(path)) if path.exists() else {}
    return [_value(name, value) for name, value in names.items() if isinstance(value, int) and name[0] != "_"]


def _compile(source: str, directories: Sequence[Path]) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as stand_ins:
        for name, text in _STAND_INS.items():
            Path(stand_ins, name).parent.mkdir(exist_ok=True)
            Path(stand_ins, name).write_text(text + "\n")
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", "-w", "-idirafter", stand_ins]
        command += [*(f"-D{name}" for name in _DEFINES), *(f"-I{directory}" for directory in directories)]
        english = os.environ | {"LC_ALL": "C"}
        return subprocess.run([*command, "-xc++", "-"], input=source, capture_output=True, text=True, env=english)


def check(vendor: str, paths: Sequence[Path], project: Path) -> tuple[int, dict[str, str]]:
    """How many declarations there are, and the compiler's first complaint about each that is wrong."""
    # A header's own includes are relative to its directory or to one just above.
    directories = [parent for path in paths for parent in ([path] if path.is_dir() else path.resolve().parents[:3])]
    places = [path if path.is_file() else path / HEADERS[vendor] for path in paths]
    if not (header := next((place for place in places if place.is_file()), None)):
        raise click.UsageError(f"none of the directories holds {HEADERS[vendor]}")
    definitions, claims = _read_pxd(project / "pyx" / f"{vendor}_abi.pxd")
    claims += [
        claim for file in project.glob(f"autotuned/devices/**/{vendor}/abi.py") for claim in _read_constants(file)
    ]

    includes = [Path(__file__).with_suffix(".hpp").resolve(), header.resolve(), *_COMPANIONS.get(vendor, [])]
    lines = [*(f'#include "{include}"' for include in includes), *definitions]
    # The compiler's messages then name the declaration where they would name a file.
    lines += [f'#line 1 "@{claim.name}"\n{claim.code}' for claim in claims]
    result = _compile("\n".join(lines), directories)
    errors = re.findall(r"^(.*?):\d+:\d+: (?:fatal )?error: (.*)", result.stderr, re.MULTILINE)
    if result.returncode and not (errors and all(place.startswith("@") for place, _ in errors)):
        raise click.ClickException(f"{header} does not compile; add the directories that it needs\n{result.stderr}")
    complaints = {place[1:]: text for place, text in reversed(errors)}
    return len(claims), {claim.name: complaints[claim.name] for claim in claims if claim.name in complaints}


@click.command(help=__doc__)
@click.argument("vendor", type=click.Choice(list(HEADERS)))
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--older", is_flag=True, help="The header is an older release's: list what it lacks, but don't fail.")
@click.option("--project", type=click.Path(exists=True, path_type=Path), default=Path(__file__).parents[1], hidden=True)
def main(vendor: str, paths: Sequence[Path], older: bool, project: Path) -> None:
    total, complaints = check(vendor, paths, project)
    lacking = {name for name, text in complaints.items() if _ABSENT.search(text)}
    for name, text in complaints.items():
        reason = "the header lacks it" if name in lacking else text.removeprefix("static assertion failed: ")
        click.echo(f"{vendor}: {name}: {reason}")
    click.echo(f"{vendor}: {total - len(complaints)} of {total} declarations agree with the header")
    if complaints.keys() - (lacking if older else set()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
