# cuDNN's backend API, as far as it is used.

from libc.stdint cimport int64_t

cdef enum:
    CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR = 16
    CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS = 1000
    CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS = 1001
    CUDNN_ATTR_VARIANT_PACK_WORKSPACE = 1003
    CUDNN_TYPE_INT64 = 3
    CUDNN_TYPE_VOID_PTR = 6

ctypedef size_t (*cudnnGetVersion_t)() noexcept nogil
ctypedef const char* (*cudnnGetErrorString_t)(int) noexcept nogil
ctypedef int (*cudnnCreate_t)(void**) noexcept nogil
ctypedef int (*cudnnSetStream_t)(void*, void*) noexcept nogil
ctypedef int (*cudnnBackendCreateDescriptor_t)(int, void**) noexcept nogil
ctypedef int (*cudnnBackendDestroyDescriptor_t)(void*) noexcept nogil
ctypedef int (*cudnnBackendFinalize_t)(void*) noexcept nogil
ctypedef int (*cudnnBackendSetAttribute_t)(void*, int, int, int64_t, const void*) noexcept nogil
ctypedef int (*cudnnBackendGetAttribute_t)(void*, int, int, int64_t, int64_t*, void*) noexcept nogil
ctypedef int (*cudnnBackendExecute_t)(void*, void*, void*) noexcept nogil
