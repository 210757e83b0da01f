# cuBLASLt, as far as it is used.

from libc.stdint cimport int64_t, uint64_t

cdef enum:
    CUBLAS_STATUS_INVALID_VALUE = 7
    CUBLAS_STATUS_NOT_SUPPORTED = 15
    CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8

ctypedef struct cublasLtMatmulAlgo_t:
    uint64_t data[8]

ctypedef struct cublasLtMatmulHeuristicResult_t:
    cublasLtMatmulAlgo_t algo
    size_t workspaceSize
    int state
    float wavesCount
    int reserved[4]

ctypedef size_t (*cublasLtGetVersion_t)() noexcept nogil
ctypedef const char* (*cublasLtGetStatusName_t)(int) noexcept nogil
ctypedef int (*cublasLtCreate_t)(void**) noexcept nogil
ctypedef int (*cublasLtMatrixLayoutCreate_t)(void**, int, uint64_t, uint64_t, int64_t) noexcept nogil
ctypedef int (*cublasLtMatrixLayoutSetAttribute_t)(void*, int, const void*, size_t) noexcept nogil
ctypedef int (*cublasLtMatrixLayoutDestroy_t)(void*) noexcept nogil
ctypedef int (*cublasLtMatmulDescCreate_t)(void**, int, int) noexcept nogil
ctypedef int (*cublasLtMatmulDescSetAttribute_t)(void*, int, const void*, size_t) noexcept nogil
ctypedef int (*cublasLtMatmulDescDestroy_t)(void*) noexcept nogil
ctypedef int (*cublasLtMatmulPreferenceCreate_t)(void**) noexcept nogil
ctypedef int (*cublasLtMatmulPreferenceSetAttribute_t)(void*, int, const void*, size_t) noexcept nogil
ctypedef int (*cublasLtMatmulPreferenceDestroy_t)(void*) noexcept nogil
ctypedef int (*cublasLtMatmulAlgoInit_t)(void*, int, int, int, int, int, int, int, cublasLtMatmulAlgo_t*) noexcept nogil
ctypedef int (*cublasLtMatmulAlgoConfigSetAttribute_t)(cublasLtMatmulAlgo_t*, int, const void*, size_t) noexcept nogil
ctypedef int (*cublasLtMatmulAlgoConfigGetAttribute_t)(
    const cublasLtMatmulAlgo_t*, int, void*, size_t, size_t*
) noexcept nogil
ctypedef int (*cublasLtMatmulAlgoGetHeuristic_t)(
    void*, void*, void*, void*, void*, void*, void*, int, cublasLtMatmulHeuristicResult_t*, int*
) noexcept nogil
ctypedef int (*cublasLtMatmulAlgoCheck_t)(
    void*, void*, void*, void*, void*, void*, const cublasLtMatmulAlgo_t*, cublasLtMatmulHeuristicResult_t*
) noexcept nogil
ctypedef int (*cublasLtMatmul_t)(
    void*, void*, const void*, const void*, void*, const void*, void*, const void*, const void*, void*, void*, void*,
    const cublasLtMatmulAlgo_t*, void*, size_t, void*
) noexcept nogil
