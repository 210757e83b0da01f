# cython: binding=False
"""oneDNN's descriptors and primitives. A primitive is a plan that any number of threads may run at once."""

from libc.stdint cimport int64_t

cimport onednn_abi as abi
from onednn_functions cimport Functions, resolve

from autotuned.base.errors import BackendError, OutOfMemory

include "native_plan.pxi"
include "onednn_fork.pxi"

cdef enum:
    MOST_ARGUMENTS = 12

cdef Functions dnnl
cdef void *engine = NULL


def bind(library):
    global dnnl
    dnnl = resolve(library)
    # Plans own their primitives. With oneDNN's cache on top, its lists of implementations repeat and shift.
    check(dnnl.set_primitive_cache_capacity(0))
    check(dnnl.engine_create(&engine, abi.dnnl_cpu, 0))


def instruction_set():
    return dnnl.cpu_isa2str(dnnl.get_effective_cpu_isa()).decode().removeprefix("cpu_isa_")


cdef int check(int status) except -1:
    if status != abi.dnnl_success:
        error = OutOfMemory if status == abi.dnnl_out_of_memory else BackendError
        raise error(f"oneDNN answered {dnnl.status2str(status).decode()}")
    return 0


cdef class Dims:
    cdef int64_t values[abi.DNNL_MAX_NDIMS]

    def __init__(self, values):
        self.values = [*values, *[0] * (abi.DNNL_MAX_NDIMS - len(values))]


cdef class Memory:
    """A tensor's shape, type and layout."""

    cdef void *handle

    def __init__(self, shape, int data_type, strides=None):
        cdef Dims dims = Dims(shape), steps = Dims(strides or ())
        if strides is None:
            check(dnnl.memory_desc_create_with_tag(
                &self.handle, len(shape), dims.values, data_type, abi.dnnl_format_tag_any))
        else:
            check(dnnl.memory_desc_create_with_strides(&self.handle, len(shape), dims.values, data_type, steps.values))

    def __dealloc__(self):
        if self.handle:
            dnnl.memory_desc_destroy(self.handle)

    def __eq__(self, other):
        return isinstance(other, Memory) and dnnl.memory_desc_equal(self.handle, (<Memory>other).handle) == 1

    @property
    def nbytes(self):
        return dnnl.memory_desc_get_size(self.handle)


cdef const void *optional(Memory memory):
    return NULL if memory is None else memory.handle


cdef class Attributes:
    """Full precision, a scratchpad from the caller, and whatever is fused into a kernel."""

    cdef void *handle
    cdef void *post_ops

    def __init__(self):
        check(dnnl.post_ops_create(&self.post_ops))
        check(dnnl.primitive_attr_create(&self.handle))
        check(dnnl.primitive_attr_set_fpmath_mode(self.handle, abi.dnnl_fpmath_mode_strict))
        check(dnnl.primitive_attr_set_scratchpad_mode(self.handle, abi.dnnl_scratchpad_mode_user))

    def __dealloc__(self):
        dnnl.primitive_attr_destroy(self.handle)
        dnnl.post_ops_destroy(self.post_ops)

    def scale(self, int argument):
        check(dnnl.primitive_attr_set_scales_mask(self.handle, argument, 0))

    def append_sum(self):
        self.appended(dnnl.post_ops_append_sum(self.post_ops, 1, 0, 0))

    def append_eltwise(self, int algorithm, float alpha, float beta):
        self.appended(dnnl.post_ops_append_eltwise(self.post_ops, algorithm, alpha, beta))

    def append_binary(self, int algorithm, Memory other not None):
        self.appended(dnnl.post_ops_append_binary(self.post_ops, algorithm, other.handle))

    cdef appended(self, int status):
        check(status)
        check(dnnl.primitive_attr_set_post_ops(self.handle, self.post_ops))


cdef class Kernel:
    """A cursor over the implementations of one operation, the default first."""

    cdef void *handle

    def __dealloc__(self):
        if self.handle:
            dnnl.primitive_desc_destroy(self.handle)

    @property
    def name(self):
        cdef const char *name
        check(dnnl.primitive_desc_query(self.handle, abi.dnnl_query_impl_info_str, 0, &name))
        return name.decode()

    def advance(self):
        cdef int status = dnnl.primitive_desc_next_impl(self.handle)
        return status != abi.dnnl_last_impl_reached and check(status) == 0

    def memory(self, int argument):
        cdef Memory memory = Memory.__new__(Memory)
        check(dnnl.memory_desc_clone(
            &memory.handle, dnnl.primitive_desc_query_md(self.handle, abi.dnnl_query_exec_arg_md, argument)))
        return memory

    cdef created(self, int status):
        if status == abi.dnnl_unimplemented:
            return None
        check(status)
        return self


def reorder(Memory source, Memory result, Attributes attributes):
    cdef Kernel kernel = Kernel()
    return kernel.created(dnnl.reorder_primitive_desc_create(
        &kernel.handle, source.handle, engine, result.handle, engine, attributes.handle))


def binary(int algorithm, Memory first, Memory second, Attributes attributes):
    cdef Kernel kernel = Kernel()
    return kernel.created(dnnl.binary_primitive_desc_create(
        &kernel.handle, engine, algorithm, first.handle, second.handle, first.handle, attributes.handle))


def matmul(Memory a, Memory b, Memory bias, Memory result, Attributes attributes):
    cdef Kernel kernel = Kernel()
    return kernel.created(dnnl.matmul_primitive_desc_create(
        &kernel.handle, engine, a.handle, b.handle, optional(bias), result.handle, attributes.handle))


def convolution(str direction, Memory x, Memory w, Memory bias, Memory y, geometry, Attributes attributes):
    cdef Kernel kernel = Kernel()
    cdef Dims stride, gaps, before, after
    stride, gaps, before, after = map(Dims, geometry)
    if direction == "forward":
        return kernel.created(dnnl.convolution_forward_primitive_desc_create(
            &kernel.handle, engine, abi.dnnl_forward_inference, abi.dnnl_convolution_direct, x.handle, w.handle,
            optional(bias), y.handle, stride.values, gaps.values, before.values, after.values, attributes.handle))
    if direction == "backward_data":
        return kernel.created(dnnl.convolution_backward_data_primitive_desc_create(
            &kernel.handle, engine, abi.dnnl_convolution_direct, x.handle, w.handle, y.handle,
            stride.values, gaps.values, before.values, after.values, NULL, attributes.handle))
    return kernel.created(dnnl.convolution_backward_weights_primitive_desc_create(
        &kernel.handle, engine, abi.dnnl_convolution_direct, x.handle, w.handle, NULL, y.handle,
        stride.values, gaps.values, before.values, after.values, NULL, attributes.handle))


def batch_norm(int propagation, Memory data, unsigned flags, Attributes attributes):
    cdef Kernel kernel = Kernel()
    if propagation == abi.dnnl_backward:
        return kernel.created(dnnl.batch_normalization_backward_primitive_desc_create(
            &kernel.handle, engine, propagation, data.handle, data.handle, data.handle, 0, flags, NULL,
            attributes.handle))
    return kernel.created(dnnl.batch_normalization_forward_primitive_desc_create(
        &kernel.handle, engine, propagation, data.handle, data.handle, 0, flags, attributes.handle))


cdef class Primitive(NativePlan):
    """A compiled kernel. Its memory objects and stream last for one call, so calls share nothing that changes."""

    cdef void *handle
    cdef int tensors, count
    cdef int arguments[MOST_ARGUMENTS]
    cdef int scalar_indices[MOST_ARGUMENTS]
    cdef const void *descriptors[MOST_ARGUMENTS]
    cdef list memories

    def __init__(self, Kernel kernel not None, tensors, scalars):
        cdef int status, i
        scratchpad = kernel.memory(abi.DNNL_ARG_SCRATCHPAD)
        self.workspace = scratchpad.nbytes
        self.memories = [*map(kernel.memory, tensors), *[Memory((1,), abi.dnnl_f32, (1,))] * len(scalars), scratchpad]
        self.tensors, self.count = len(tensors), len(self.memories)
        if self.count > MOST_ARGUMENTS:
            raise BackendError(f"a oneDNN primitive has {self.count} arguments, over the limit of {MOST_ARGUMENTS}")
        for i, argument in enumerate([*tensors, *scalars, abi.DNNL_ARG_SCRATCHPAD]):
            self.arguments[i] = argument
            self.scalar_indices[i] = scalars.get(argument, 0)
            self.descriptors[i] = (<Memory>self.memories[i]).handle
        with nogil:
            pthread_rwlock_rdlock(&making)
            status = dnnl.primitive_create(&self.handle, kernel.handle)
            pthread_rwlock_unlock(&making)
        check(status)

    def __dealloc__(self):
        if self.handle:
            dnnl.primitive_destroy(self.handle)

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef void *addresses[MOST_ARGUMENTS]
        cdef float values[MOST_ARGUMENTS]
        cdef int i
        for i in range(self.tensors):
            addresses[i] = <void *>given.pointers[i]
        for i in range(self.tensors, self.count - 1):
            values[i] = given.scalars[self.scalar_indices[i]]
            addresses[i] = &values[i]
        addresses[self.count - 1] = <void *>given.workspace
        return outcome_of(<PyObject*>self, self.execute(addresses))

    def raise_for(self, int status):
        check(status)

    cdef int execute(self, void **addresses) noexcept nogil:
        cdef abi.dnnl_exec_arg_t bound[MOST_ARGUMENTS]
        cdef void *stream = NULL
        cdef int made = 0, status = dnnl.stream_create(&stream, engine, abi.dnnl_stream_in_order)
        while status == abi.dnnl_success and made < self.count:
            bound[made] = abi.dnnl_exec_arg_t(self.arguments[made], NULL)
            status = dnnl.memory_create(&bound[made].memory, self.descriptors[made], engine, addresses[made])
            made += 1
        if status == abi.dnnl_success:
            status = dnnl.primitive_execute(self.handle, stream, self.count, bound)
            dnnl.stream_wait(stream)
        while made:
            made -= 1
            dnnl.memory_destroy(bound[made].memory)
        dnnl.stream_destroy(stream)
        return status
