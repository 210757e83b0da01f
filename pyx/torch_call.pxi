# What every cached call asks of PyTorch. Amid a model's other work, each Python frame would cost microseconds.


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


@cython.final
cdef class Spare:
    """A workspace for one call at a time on a device's default stream, which orders them and is never captured."""

    cdef object allocate
    cdef uintptr_t address
    cdef size_t nbytes
    cdef bint taken

    def __init__(self, nbytes, allocate):
        """`allocate(nbytes)` gives the address when it is first needed, or 0 to do without."""
        self.nbytes, self.allocate = nbytes, allocate

    cdef bint take(self, size_t nbytes) except -1:
        if self.taken or nbytes > self.nbytes:
            return False
        self.taken = True  # for good, unless there is memory
        if self.address == 0:
            self.address = self.allocate(self.nbytes)
        return self.address != 0


@cython.final
cdef class TorchSettings:
    """Each function reads one of PyTorch's settings. Without the last two, TF32 is allowed and threads don't count."""

    cdef object enabled, deterministic, vendor_deterministic, float32, precision, threads

    def __init__(self, enabled, deterministic, vendor_deterministic, float32, precision=None, threads=None):
        self.enabled, self.deterministic, self.vendor_deterministic = enabled, deterministic, vendor_deterministic
        self.float32, self.precision, self.threads = float32, precision, threads

    def of(self, x):
        """Whether the vendor's library is enabled, determinism, TF32, and the count of threads."""
        deterministic = self.deterministic() or self.vendor_deterministic()
        allow_tf32 = self.precision is None or x.dtype is not self.float32 or self.precision() == "tf32"
        return self.enabled(), deterministic, allow_tf32, 0 if self.threads is None else self.threads()


@cython.final
cdef class Dispatched:
    """Hands the calls that PyTorch's dispatcher makes to the plan table."""

    cdef Table table
    cdef object has_torch_function, disable_torch_function, passes_over

    def __init__(self, table, has_torch_function, disable_torch_function, passes_over):
        self.table, self.passes_over = table, passes_over
        self.has_torch_function, self.disable_torch_function = has_torch_function, disable_torch_function

    def offer(self, planner, tuple tensors, tuple options, scalars):
        """The call's results, or None if PyTorch's kernel is to run it."""
        # A subclass has seen the call already, and may refuse those that we make.
        if self.has_torch_function(tensors):
            with self.disable_torch_function():
                return self.offer(planner, tensors, options, scalars)
        try:
            # The dispatcher has carried out any pending negation.
            return self.table.run(planner, tensors, options, scalars, None, may_be_negated=False)
        except Exception as error:
            if not self.passes_over(error):
                raise
