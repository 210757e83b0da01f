"""NVRTC: CUDA source in, machine code or PTX out."""

from libc.stdint cimport uintptr_t

cimport nvrtc_abi as nv

from autotuned.base.errors import BackendError

cdef enum:
    MOST_OPTIONS = 32
    MOST_ARCHITECTURES = 256


cdef void* find(library, str symbol) except NULL:
    return <void*><uintptr_t>library.address(symbol)


def version(library):
    cdef int major = 0, minor = 0
    (<nv.nvrtcVersion_t>find(library, "nvrtcVersion"))(&major, &minor)
    return f"{major}.{minor}"


def architectures(library):
    cdef int count = 0
    cdef int numbers[MOST_ARCHITECTURES]
    (<nv.nvrtcGetNumSupportedArchs_t>find(library, "nvrtcGetNumSupportedArchs"))(&count)
    if count > MOST_ARCHITECTURES:
        raise BackendError(f"NVRTC claims to know {count} architectures")
    (<nv.nvrtcGetSupportedArchs_t>find(library, "nvrtcGetSupportedArchs"))(numbers)
    return [numbers[index] for index in range(count)]


cdef str failure(library, void* program, int status):
    cdef size_t size = 1
    (<nv.nvrtcGetProgramLogSize_t>find(library, "nvrtcGetProgramLogSize"))(program, &size)
    log = bytearray(size)
    (<nv.nvrtcGetProgramLog_t>find(library, "nvrtcGetProgramLog"))(program, log)
    name = (<nv.nvrtcGetErrorString_t>find(library, "nvrtcGetErrorString"))(status).decode()
    return f"{name}: {log[:-1].decode(errors='replace').strip()}"


def compile_source(library, bytes source, str name, list options, str form):
    cdef void* program = NULL
    cdef const char* words[MOST_OPTIONS]
    cdef size_t size = 0
    cdef int status, count = len(options)
    if count > MOST_OPTIONS:
        raise ValueError(f"at most {MOST_OPTIONS} options")
    encoded = [option.encode() for option in options]
    for index in range(count):
        words[index] = <bytes>encoded[index]
    create = <nv.nvrtcCreateProgram_t>find(library, "nvrtcCreateProgram")
    build = <nv.nvrtcCompileProgram_t>find(library, "nvrtcCompileProgram")
    try:
        status = create(&program, source, name.encode(), 0, NULL, NULL)
        if status == 0:
            with nogil:
                status = build(program, count, words)
        if status != 0:
            raise BackendError(f"NVRTC could not compile {name} ({failure(library, program, status)})")
        (<nv.nvrtcGetCUBINSize_t>find(library, f"nvrtcGet{form}Size"))(program, &size)
        code = bytearray(size)
        (<nv.nvrtcGetCUBIN_t>find(library, f"nvrtcGet{form}"))(program, code)
        return bytes(code)
    finally:
        (<nv.nvrtcDestroyProgram_t>find(library, "nvrtcDestroyProgram"))(&program)
