# Allocating PyTorch's tensors for a cached call. Amid a model's other work, each Python frame would cost microseconds.


@cython.final
cdef class TorchAllocator:
    """Inductor's allocator takes under half of torch.empty_strided's time, but knows only the current device."""

    cdef object on_current, elsewhere, current_device, byte
    cdef int ordinal

    def __init__(self, on_current, elsewhere, current_device, ordinal, byte):
        self.on_current, self.elsewhere = on_current, elsewhere
        self.current_device, self.ordinal, self.byte = current_device, ordinal, byte

    def empty(self, tuple shape_strides_dtype):
        if <int>self.current_device() == self.ordinal:
            return self.on_current(*shape_strides_dtype)
        shape, strides, dtype = shape_strides_dtype
        return self.elsewhere(shape, strides, dtype=dtype)

    def empty_bytes(self, nbytes):
        return self.empty(((nbytes,), (1,), self.byte))
