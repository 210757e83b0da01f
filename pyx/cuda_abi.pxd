# The CUDA driver API, as far as it is used.

ctypedef unsigned long long CUdeviceptr

ctypedef int (*cuInit_t)(unsigned int) noexcept nogil
ctypedef int (*cuGetErrorName_t)(int, const char**) noexcept nogil
ctypedef int (*cuDriverGetVersion_t)(int*) noexcept nogil
ctypedef int (*cuDeviceGetCount_t)(int*) noexcept nogil
ctypedef int (*cuDeviceGet_t)(int*, int) noexcept nogil
ctypedef int (*cuDeviceGetName_t)(char*, int, int) noexcept nogil
ctypedef int (*cuDeviceGetUuid_v2_t)(void*, int) noexcept nogil
ctypedef int (*cuDeviceGetAttribute_t)(int*, int, int) noexcept nogil
ctypedef int (*cuDevicePrimaryCtxRetain_t)(void**, int) noexcept nogil
ctypedef int (*cuCtxGetCurrent_t)(void**) noexcept nogil
ctypedef int (*cuCtxSetCurrent_t)(void*) noexcept nogil
ctypedef int (*cuStreamCreate_t)(void**, unsigned int) noexcept nogil
ctypedef int (*cuStreamSynchronize_t)(void*) noexcept nogil
ctypedef int (*cuStreamQuery_t)(void*) noexcept nogil
ctypedef int (*cuMemGetInfo_v2_t)(size_t*, size_t*) noexcept nogil
ctypedef int (*cuMemAlloc_v2_t)(CUdeviceptr*, size_t) noexcept nogil
ctypedef int (*cuMemHostAlloc_t)(void**, size_t, unsigned int) noexcept nogil
ctypedef int (*cuMemFree_v2_t)(CUdeviceptr) noexcept nogil
ctypedef int (*cuMemcpy_t)(CUdeviceptr, CUdeviceptr, size_t) noexcept nogil
ctypedef int (*cuMemsetD8_v2_t)(CUdeviceptr, unsigned char, size_t) noexcept nogil
ctypedef int (*cuEventCreate_t)(void**, unsigned int) noexcept nogil
ctypedef int (*cuEventRecord_t)(void*, void*) noexcept nogil
ctypedef int (*cuEventElapsedTime_t)(float*, void*, void*) noexcept nogil
ctypedef int (*cuStreamIsCapturing_t)(void*, int*) noexcept nogil
ctypedef int (*cuThreadExchangeStreamCaptureMode_t)(int*) noexcept nogil
ctypedef int (*cuModuleLoadData_t)(void**, const void*) noexcept nogil
ctypedef int (*cuModuleGetFunction_t)(void**, void*, const char*) noexcept nogil
ctypedef int (*cuFuncSetAttribute_t)(void*, int, int) noexcept nogil
ctypedef int (*cuOccupancyMaxActiveBlocksPerMultiprocessor_t)(int*, void*, int, size_t) noexcept nogil
ctypedef int (*cuLaunchKernel_t)(
    void*, unsigned int, unsigned int, unsigned int, unsigned int, unsigned int, unsigned int, unsigned int,
    void*, void**, void**
) noexcept nogil
