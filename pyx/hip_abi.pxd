# What we use of hip/hip_runtime_api.h, ROCm 6 and later.

cdef enum:
    hipSuccess = 0
    hipErrorOutOfMemory = 2
    hipErrorNoDevice = 100
    hipErrorECCNotCorrectable = 214
    hipErrorIllegalAddress = 700
    hipErrorLaunchTimeOut = 702
    hipErrorAssert = 710
    hipErrorLaunchFailure = 719
    hipErrorStreamCaptureImplicit = 906
    hipMemcpyDeviceToDevice = 3
    hipMemcpyDefault = 4
    hipStreamCaptureStatusNone = 0
    hipStreamCaptureModeRelaxed = 2

ctypedef struct hipDeviceProp_tR0600:
    char name[256]
    char _before_processors[132]
    int multiProcessorCount
    char _before_architecture[768]
    char gcnArchName[256]
    size_t _rest[7]

ctypedef const char* (*hipGetErrorString_t)(int error) noexcept nogil
ctypedef int (*hipGetLastError_t)() noexcept nogil
ctypedef int (*hipRuntimeGetVersion_t)(int* version) noexcept nogil

ctypedef int (*hipGetDeviceCount_t)(int* count) noexcept nogil
ctypedef int (*hipGetDevice_t)(int* ordinal) noexcept nogil
ctypedef int (*hipSetDevice_t)(int ordinal) noexcept nogil
ctypedef int (*hipGetDevicePropertiesR0600_t)(hipDeviceProp_tR0600* properties, int ordinal) noexcept nogil
ctypedef int (*hipDeviceGetPCIBusId_t)(char* text, int length, int ordinal) noexcept nogil
ctypedef int (*hipDeviceSynchronize_t)() noexcept nogil

ctypedef int (*hipMemGetInfo_t)(size_t* free, size_t* total) noexcept nogil
ctypedef int (*hipMalloc_t)(void** address, size_t nbytes) noexcept nogil
ctypedef int (*hipFree_t)(void* address) noexcept nogil
ctypedef int (*hipMemcpy_t)(void* destination, void* source, size_t nbytes, int kind) noexcept nogil
ctypedef int (*hipMemcpyAsync_t)(void* destination, void* source, size_t nbytes, int kind, void* stream) noexcept nogil
ctypedef int (*hipMemsetAsync_t)(void* address, int byte, size_t nbytes, void* stream) noexcept nogil

ctypedef int (*hipStreamSynchronize_t)(void* stream) noexcept nogil
ctypedef int (*hipStreamIsCapturing_t)(void* stream, int* status) noexcept nogil
ctypedef int (*hipThreadExchangeStreamCaptureMode_t)(int* mode) noexcept nogil
ctypedef int (*hipLaunchHostFunc_t)(void* stream, void* function, void* argument) noexcept nogil
ctypedef int (*hipEventCreate_t)(void** event) noexcept nogil
ctypedef int (*hipEventDestroy_t)(void* event) noexcept nogil
ctypedef int (*hipEventRecord_t)(void* event, void* stream) noexcept nogil
ctypedef int (*hipEventElapsedTime_t)(float* milliseconds, void* start, void* stop) noexcept nogil
