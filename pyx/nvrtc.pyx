"""NVRTC: CUDA source in, machine code out."""

from libc.stdint cimport uintptr_t

cimport nvrtc_abi as nv

from autotuned.base.errors import BackendError

cdef enum:
    MOST_OPTIONS = 32


cdef void* find(library, str symbol) except NULL:
    return <void*><uintptr_t>library.address(symbol)


def version(library):
    cdef int major = 0, minor = 0
    (<nv.nvrtcVersion_t>find(library, "nvrtcVersion"))(&major, &minor)
    return f"{major}.{minor}"


cdef str failure(library, void* program, int status):
    cdef size_t size = 1
    (<nv.nvrtcGetProgramLogSize_t>find(library, "nvrtcGetProgramLogSize"))(program, &size)
    log = bytearray(size)
    (<nv.nvrtcGetProgramLog_t>find(library, "nvrtcGetProgramLog"))(program, log)
    name = (<nv.nvrtcGetErrorString_t>find(library, "nvrtcGetErrorString"))(status).decode()
    return f"{name}: {log[:-1].decode(errors='replace').strip()}"


def compile_cubin(library, bytes source, str name, list options):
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
        (<nv.nvrtcGetCUBINSize_t>find(library, "nvrtcGetCUBINSize"))(program, &size)
        cubin = bytearray(size)
        (<nv.nvrtcGetCUBIN_t>find(library, "nvrtcGetCUBIN"))(program, cubin)
        return bytes(cubin)
    finally:
        (<nv.nvrtcDestroyProgram_t>find(library, "nvrtcDestroyProgram"))(&program)
