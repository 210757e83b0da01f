# NVRTC, as far as it is used.

ctypedef int (*nvrtcVersion_t)(int*, int*) noexcept nogil
ctypedef int (*nvrtcGetNumSupportedArchs_t)(int*) noexcept nogil
ctypedef int (*nvrtcGetSupportedArchs_t)(int*) noexcept nogil
ctypedef const char* (*nvrtcGetErrorString_t)(int) noexcept nogil
ctypedef int (*nvrtcCreateProgram_t)(void**, const char*, const char*, int, const char**, const char**) noexcept nogil
ctypedef int (*nvrtcDestroyProgram_t)(void**) noexcept nogil
ctypedef int (*nvrtcCompileProgram_t)(void*, int, const char**) noexcept nogil
ctypedef int (*nvrtcGetProgramLogSize_t)(void*, size_t*) noexcept nogil
ctypedef int (*nvrtcGetProgramLog_t)(void*, char*) noexcept nogil
ctypedef int (*nvrtcGetCUBINSize_t)(void*, size_t*) noexcept nogil
ctypedef int (*nvrtcGetCUBIN_t)(void*, char*) noexcept nogil
ctypedef nvrtcGetCUBINSize_t nvrtcGetPTXSize_t
ctypedef nvrtcGetCUBIN_t nvrtcGetPTX_t
