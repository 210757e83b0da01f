# Where a tensor's elements lie, read in the cheapest way that its type offers.

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid
from libc.stdint cimport int64_t, uintptr_t

cimport dlpack_abi as dl

cdef enum:
    MOST_DIMENSIONS = 8
    OTHER_TYPE_CODE = 255

ctypedef int (*ViewFunction)(void*, dl.DLTensor*) except -1

ctypedef struct View:
    uintptr_t address
    int device_type, device_id, type_code, bits, ndim
    bint read_only
    bint negated  # PyTorch may leave a negation pending, which DLPack does not show
    int64_t shape[MOST_DIMENSIONS]
    int64_t strides[MOST_DIMENSIONS]  # in bytes


cdef class Reader:
    """How to view one type: by DLPack's C exchange API, else by `export`'s capsule, else as a buffer."""

    cdef ViewFunction view
    cdef object export, is_negated, storage_of
    cdef tuple switches

    def __init__(self, exchange_api=None, export=None, is_negated=None, storage_of=None, switches=()):
        """The last three are PyTorch's. Each of `switches` reads a setting that asks for repeatable results."""
        cdef dl.DLPackExchangeAPI* api
        self.export, self.is_negated, self.storage_of, self.switches = export, is_negated, storage_of, switches
        if PyCapsule_IsValid(exchange_api, "dlpack_exchange_api"):
            api = <dl.DLPackExchangeAPI*>PyCapsule_GetPointer(exchange_api, "dlpack_exchange_api")
            if api.header.version.major == 1:
                self.view = <ViewFunction>api.dltensor_from_py_object_no_sync

    cdef int read(self, tensor, View* view, bint may_be_negated) except -1:
        cdef dl.DLTensor described
        view.read_only = False
        view.negated = may_be_negated and self.is_negated is not None and self.is_negated(tensor)
        if self.view != NULL:
            self.view(<void*>tensor, &described)
            read_dlpack(&described, view)
        elif self.export is not None:
            read_capsule(self.export(tensor), view)
        else:
            read_buffer(tensor, view)
        return 0

    cdef int read_given(self, tensor, View* view, bint may_be_negated) except -1:
        """For a caller's tensor, whose storage may have been freed or shrunk under it, as FSDP does."""
        self.read(tensor, view, may_be_negated)
        if self.storage_of is not None and not is_empty(view):
            storage = self.storage_of(tensor)
            if reach(view, 1) + view.bits // 8 > <int64_t>storage.data_ptr() + <int64_t>storage.nbytes():
                raise BufferError("its storage has been freed, or is too small for it")
        return 0

    cdef int64_t repeatability(self) except -1:
        cdef int64_t bits = 0
        for switch in self.switches:
            bits = bits << 1 | <bint>switch()
        return bits

    def describe(self, tensor):
        cdef View view
        self.read_given(tensor, &view, True)
        return (
            view.address, view.device_type, view.device_id, view.type_code, view.bits,
            tuple([view.shape[axis] for axis in range(view.ndim)]),
            tuple([view.strides[axis] for axis in range(view.ndim)]),
            view.read_only, view.negated,
        )


cdef int set_ndim(View* view, int ndim) except -1:
    if ndim > MOST_DIMENSIONS:
        raise ValueError(f"it has {ndim} dimensions, and at most {MOST_DIMENSIONS} are supported")
    view.ndim = ndim
    return 0


cdef int read_dlpack(const dl.DLTensor* tensor, View* view) except -1:
    cdef int axis
    cdef int64_t itemsize = tensor.dtype.bits // 8, dense = 1
    set_ndim(view, tensor.ndim)
    view.address = <uintptr_t>tensor.data + tensor.byte_offset
    view.device_type, view.device_id = tensor.device.device_type, tensor.device.device_id
    view.type_code = tensor.dtype.code if tensor.dtype.lanes == 1 else <int>OTHER_TYPE_CODE
    view.bits = tensor.dtype.bits
    for axis in reversed(range(view.ndim)):
        view.shape[axis] = tensor.shape[axis]
        view.strides[axis] = itemsize * (tensor.strides[axis] if tensor.strides != NULL else dense)
        dense *= tensor.shape[axis]
    if tensor.data == NULL and dense:
        raise BufferError("it has no memory of its own, as with a fake tensor, a wrapper or a freed storage")
    return 0


cdef int read_capsule(capsule, View* view) except -1:
    # The capsule is not consumed, so its own destructor releases it; the caller's tensor keeps the memory.
    cdef dl.DLManagedTensorVersioned* managed
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        managed = <dl.DLManagedTensorVersioned*>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        view.read_only = managed.flags & dl.DLPACK_FLAG_BITMASK_READ_ONLY
        return read_dlpack(&managed.dl_tensor, view)
    return read_dlpack(&(<dl.DLManagedTensor*>PyCapsule_GetPointer(capsule, "dltensor")).dl_tensor, view)


cdef int read_buffer(tensor, View* view) except -1:
    cdef Py_buffer buffer
    cdef int axis
    PyObject_GetBuffer(tensor, &buffer, PyBUF_RECORDS_RO)
    try:
        set_ndim(view, buffer.ndim)
        # NumPy marks a misaligned array's format with "=".
        letter = buffer.format[1] if buffer.format[0] in b"=<" else buffer.format[0]
        view.address, view.read_only = <uintptr_t>buffer.buf, buffer.readonly
        view.device_type, view.device_id = dl.kDLCPU, 0
        view.type_code = <int>dl.kDLFloat if letter in b"efd" else <int>OTHER_TYPE_CODE
        view.bits = buffer.itemsize * 8
        for axis in range(view.ndim):
            view.shape[axis], view.strides[axis] = buffer.shape[axis], buffer.strides[axis]
    finally:
        PyBuffer_Release(&buffer)
    return 0


cdef bint is_empty(const View* view) noexcept:
    for axis in range(view.ndim):
        if view.shape[axis] == 0:
            return True
    return False


cdef bint extents_meet(const View* a, const View* b) noexcept:
    return reach(a, -1) < reach(b, 1) + b.bits // 8 and reach(b, -1) < reach(a, 1) + a.bits // 8


cdef int64_t reach(const View* view, int direction) noexcept:
    """The address of the lowest (-1) or highest (1) element."""
    cdef int64_t address = view.address
    for axis in range(view.ndim):
        if view.strides[axis] * direction > 0:
            address += view.strides[axis] * (view.shape[axis] - 1)
    return address
