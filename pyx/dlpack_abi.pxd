# DLPack 1, as far as it is used.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef enum:
    kDLCPU = 1
    kDLFloat = 2
    DLPACK_FLAG_BITMASK_READ_ONLY = 1

ctypedef struct DLPackVersion:
    uint32_t major
    uint32_t minor

ctypedef struct DLDevice:
    int32_t device_type
    int32_t device_id

ctypedef struct DLDataType:
    uint8_t code
    uint8_t bits
    uint16_t lanes

ctypedef struct DLTensor:
    void* data
    DLDevice device
    int32_t ndim
    DLDataType dtype
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

ctypedef struct DLManagedTensor:
    DLTensor dl_tensor
    void* manager_ctx
    void* deleter

ctypedef struct DLManagedTensorVersioned:
    DLPackVersion version
    void* manager_ctx
    void* deleter
    uint64_t flags
    DLTensor dl_tensor

ctypedef struct DLPackExchangeAPIHeader:
    DLPackVersion version
    void* prev_api

ctypedef struct DLPackExchangeAPI:
    DLPackExchangeAPIHeader header
    void* managed_tensor_allocator
    void* managed_tensor_from_py_object_no_sync
    void* managed_tensor_to_py_object_no_sync
    void* dltensor_from_py_object_no_sync
    void* current_work_stream
