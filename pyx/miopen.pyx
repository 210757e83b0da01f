"""MIOpen's handles, descriptors and calls. The caller locks the handle and selects its device."""

cimport miopen_abi as abi
from libc.limits cimport INT_MAX
from libc.stdint cimport uint64_t

import functools

from autotuned.base.errors import BackendError, OutOfMemory

cdef enum:
    MOST_AXES = 5
    MOST_SOLUTIONS = 256  # more than MIOpen has solvers

cdef float ONE = 1, ZERO = 0


cdef int _integers(int* destination, values) except -1:
    if len(values) > MOST_AXES or max(values) > INT_MAX:
        raise BackendError(f"MIOpen can't describe {tuple(values)}: its sizes and strides end at 2^31 - 1")
    for axis, value in enumerate(values):
        destination[axis] = value
    return 0


cdef class Api:
    cdef object _address

    def __init__(self, library):
        self._address = functools.cache(library.address)

    cdef void* symbol(self, str name) except NULL:
        return <void*><size_t>self._address(name)

    cdef int check(self, int status, str doing) except -1:
        if status == abi.miopenStatusSuccess:
            return 0
        reason = (<abi.miopenGetErrorString_t>self.symbol("miopenGetErrorString"))(status).decode(errors="replace")
        kind = OutOfMemory if status == abi.miopenStatusAllocFailed else BackendError
        raise kind(f"MIOpen could not {doing}: {reason}; MIOPEN_LOG_LEVEL=5 makes it say why")

    def version(self):
        cdef size_t major = 0, minor = 0, patch = 0
        call = <abi.miopenGetVersion_t>self.symbol("miopenGetVersion")
        self.check(call(&major, &minor, &patch), "tell its version")
        return major, minor, patch


cdef class Tensor:
    cdef void* raw
    cdef abi.miopenDestroyTensorDescriptor_t _destroy

    def __cinit__(self, Api api not None, int dtype, shape, strides, layout=None):
        cdef int sizes[MOST_AXES]
        cdef int steps[MOST_AXES]
        _integers(sizes, shape)
        _integers(steps, strides)
        self._destroy = <abi.miopenDestroyTensorDescriptor_t>api.symbol("miopenDestroyTensorDescriptor")
        create = <abi.miopenCreateTensorDescriptor_t>api.symbol("miopenCreateTensorDescriptor")
        api.check(create(&self.raw), "create a descriptor")
        if layout is None:
            by_strides = <abi.miopenSetTensorDescriptor_t>api.symbol("miopenSetTensorDescriptor")
            status = by_strides(self.raw, dtype, len(shape), sizes, steps)
        else:
            by_layout = <abi.miopenSetNdTensorDescriptorWithLayout_t>api.symbol("miopenSetNdTensorDescriptorWithLayout")
            status = by_layout(self.raw, dtype, layout, sizes, len(shape))
        api.check(status, "describe a tensor")

    def __dealloc__(self):
        if self.raw:
            self._destroy(self.raw)


cdef class Handle:
    cdef Api api
    cdef void* raw

    def __cinit__(self, Api api not None):
        self.api = api
        call = <abi.miopenCreateWithStream_t>api.symbol("miopenCreateWithStream")
        with nogil:
            status = call(&self.raw, NULL)
        api.check(status, "create a handle")

    def destroy(self):
        call = <abi.miopenDestroy_t>self.api.symbol("miopenDestroy")
        with nogil:
            status = call(self.raw)
        self.raw = NULL
        self.api.check(status, "destroy a handle")

    def set_stream(self, size_t stream):
        call = <abi.miopenSetStream_t>self.api.symbol("miopenSetStream")
        self.api.check(call(self.raw, <void*>stream), "take the stream")

    def switch_policy(self, int policy):
        cdef int previous = 0
        read = <abi.miopenGetTuningPolicy_t>self.api.symbol("miopenGetTuningPolicy")
        write = <abi.miopenSetTuningPolicy_t>self.api.symbol("miopenSetTuningPolicy")
        self.api.check(read(self.raw, &previous), "tell its tuning policy")
        self.api.check(write(self.raw, policy), "take the tuning policy")
        return previous

    def batch_norm_training(
        self, Tensor data not None, Tensor vector not None, size_t x, size_t y, size_t weight, size_t bias,
        size_t running_mean, size_t running_var, size_t mean, size_t inv_std, double momentum, double eps,
    ):
        call = <abi.miopenBatchNormalizationForwardTraining_t>self.api.symbol("miopenBatchNormalizationForwardTraining")
        with nogil:
            status = call(
                self.raw, abi.miopenBNSpatial, &ONE, &ZERO, data.raw, <void*>x, data.raw, <void*>y, vector.raw,
                <void*>weight, <void*>bias, momentum, <void*>running_mean, <void*>running_var, eps, <void*>mean,
                <void*>inv_std,
            )
        self.api.check(status, "run batch norm")

    def batch_norm_inference(
        self, Tensor data not None, Tensor vector not None, size_t x, size_t y, size_t weight, size_t bias,
        size_t mean, size_t variance, double eps,
    ):
        call = <abi.miopenBatchNormalizationForwardInference_t>self.api.symbol(
            "miopenBatchNormalizationForwardInference"
        )
        with nogil:
            status = call(
                self.raw, abi.miopenBNSpatial, &ONE, &ZERO, data.raw, <void*>x, data.raw, <void*>y, vector.raw,
                <void*>weight, <void*>bias, <void*>mean, <void*>variance, eps,
            )
        self.api.check(status, "run batch norm")

    def batch_norm_backward(
        self, Tensor data not None, Tensor vector not None, size_t dy, size_t x, size_t weight, size_t mean,
        size_t inv_std, size_t dx, size_t dweight, size_t dbias, double eps,
    ):
        call = <abi.miopenBatchNormalizationBackward_t>self.api.symbol("miopenBatchNormalizationBackward")
        with nogil:
            status = call(
                self.raw, abi.miopenBNSpatial, &ONE, &ZERO, &ONE, &ZERO, data.raw, <void*>x, data.raw, <void*>dy,
                data.raw, <void*>dx, vector.raw, <void*>weight, <void*>dweight, <void*>dbias, eps, <void*>mean,
                <void*>inv_std,
            )
        self.api.check(status, "run batch norm's backward pass")

    def combine(
        self, int operation, Tensor whole not None, size_t a, Tensor broadcast not None, size_t b, size_t out,
        float a_scale=1, float out_scale=0, float b_scale=1,
    ):
        call = <abi.miopenOpTensor_t>self.api.symbol("miopenOpTensor")
        with nogil:
            status = call(
                self.raw, operation, &a_scale, whole.raw, <void*>a, &b_scale, broadcast.raw, <void*>b, &out_scale,
                whole.raw, <void*>out,
            )
        self.api.check(status, "combine two tensors")

    def transform(
        self, Tensor source not None, size_t x, Tensor destination not None, size_t out, float x_scale=1,
        float out_scale=0,
    ):
        call = <abi.miopenTransformTensor_t>self.api.symbol("miopenTransformTensor")
        with nogil:
            status = call(self.raw, &x_scale, source.raw, <void*>x, &out_scale, destination.raw, <void*>out)
        self.api.check(status, "copy a tensor")

    def activate(self, int mode, double parameter, Tensor tensor not None, size_t x, size_t out):
        cdef void* activation = NULL
        create = <abi.miopenCreateActivationDescriptor_t>self.api.symbol("miopenCreateActivationDescriptor")
        describe = <abi.miopenSetActivationDescriptor_t>self.api.symbol("miopenSetActivationDescriptor")
        call = <abi.miopenActivationForward_t>self.api.symbol("miopenActivationForward")
        destroy = <abi.miopenDestroyActivationDescriptor_t>self.api.symbol("miopenDestroyActivationDescriptor")
        self.api.check(create(&activation), "create a descriptor")
        with nogil:
            status = describe(activation, mode, parameter, 0, 0)
            if status == abi.miopenStatusSuccess:
                status = call(self.raw, activation, &ONE, tensor.raw, <void*>x, &ZERO, tensor.raw, <void*>out)
            destroy(activation)
        self.api.check(status, "run the activation")


cdef class Convolution:
    cdef Api api
    cdef void* raw
    cdef abi.miopenDestroyConvolutionDescriptor_t _destroy
    cdef abi.miopenConvolutionForwardImmediate_t _immediate
    cdef str _direction
    cdef bint _swapped
    cdef Tensor first, second, a, b, out

    def __cinit__(
        self, Api api not None, str direction, Tensor first not None, Tensor second not None, Tensor out not None,
        padding, stride, dilation, int groups,
    ):
        cdef int pads[MOST_AXES]
        cdef int steps[MOST_AXES]
        cdef int gaps[MOST_AXES]
        _integers(pads, padding)
        _integers(steps, stride)
        _integers(gaps, dilation)
        self.api, self._direction, self.first, self.second, self.out = api, direction, first, second, out
        self._swapped = direction == "Forward"
        self.a, self.b = (second, first) if self._swapped else (first, second)
        self._immediate = <abi.miopenConvolutionForwardImmediate_t>self._symbol("Immediate")
        self._destroy = <abi.miopenDestroyConvolutionDescriptor_t>api.symbol("miopenDestroyConvolutionDescriptor")
        create = <abi.miopenCreateConvolutionDescriptor_t>api.symbol("miopenCreateConvolutionDescriptor")
        describe = <abi.miopenInitConvolutionNdDescriptor_t>api.symbol("miopenInitConvolutionNdDescriptor")
        group = <abi.miopenSetConvolutionGroupCount_t>api.symbol("miopenSetConvolutionGroupCount")
        api.check(create(&self.raw), "create a descriptor")
        api.check(describe(self.raw, len(padding), pads, steps, gaps, abi.miopenConvolution), "describe a convolution")
        api.check(group(self.raw, groups), "take the groups")

    def __dealloc__(self):
        if self.raw:
            self._destroy(self.raw)

    cdef void* _symbol(self, str ending) except NULL:
        return self.api.symbol(f"miopenConvolution{self._direction}{ending}")

    def set_attribute(self, int attribute, int value):
        call = <abi.miopenSetConvolutionAttribute_t>self.api.symbol("miopenSetConvolutionAttribute")
        self.api.check(call(self.raw, attribute, value), "take a convolution's attribute")

    def set_find_mode(self, int mode):
        call = <abi.miopenSetConvolutionFindMode_t>self.api.symbol("miopenSetConvolutionFindMode")
        self.api.check(call(self.raw, mode), "take the find mode")

    def find_workspace(self, Handle handle not None):
        cdef size_t nbytes = 0
        call = <abi.miopenConvolutionForwardGetWorkSpaceSize_t>self._symbol("GetWorkSpaceSize")
        with nogil:
            status = call(handle.raw, self.a.raw, self.b.raw, self.raw, self.out.raw, &nbytes)
        self.api.check(status, "size Find's workspace")
        return nbytes

    def find(
        self, Handle handle not None, size_t first, size_t second, size_t out, size_t workspace, size_t nbytes,
        bint exhaustive,
    ):
        cdef abi.miopenConvAlgoPerf_t best
        cdef int count = 0
        call = <abi.miopenFindConvolutionForwardAlgorithm_t>self.api.symbol(
            f"miopenFindConvolution{self._direction}Algorithm"
        )
        with nogil:
            status = call(
                handle.raw, self.first.raw, <void*>first, self.second.raw, <void*>second, self.raw, self.out.raw,
                <void*>out, 1, &count, &best, <void*>workspace if nbytes else NULL, nbytes, exhaustive,
            )
        self.api.check(status, "run Find")

    def solutions(self, Handle handle not None):
        cdef abi.miopenConvSolution_t found[MOST_SOLUTIONS]
        cdef size_t count = 0
        call = <abi.miopenConvolutionForwardGetSolution_t>self._symbol("GetSolution")
        with nogil:
            status = call(handle.raw, self.a.raw, self.b.raw, self.raw, self.out.raw, MOST_SOLUTIONS, &count, found)
        if status == abi.miopenStatusNotImplemented:
            return []
        self.api.check(status, "list its solutions")
        return [(found[index].solution_id, found[index].algorithm) for index in range(count)]

    def prepare(self, Handle handle not None, uint64_t solution):
        cdef size_t nbytes = 0
        measure = <abi.miopenConvolutionForwardGetSolutionWorkspaceSize_t>self._symbol("GetSolutionWorkspaceSize")
        build = <abi.miopenConvolutionForwardCompileSolution_t>self._symbol("CompileSolution")
        with nogil:
            status = measure(handle.raw, self.a.raw, self.b.raw, self.raw, self.out.raw, solution, &nbytes)
            if status == abi.miopenStatusSuccess:
                status = build(handle.raw, self.a.raw, self.b.raw, self.raw, self.out.raw, solution)
        self.api.check(status, f"build solution {solution}")
        return nbytes

    def run(
        self, Handle handle not None, uint64_t solution, size_t first, size_t second, size_t out, size_t workspace,
        size_t nbytes,
    ):
        if self._swapped:
            first, second = second, first
        with nogil:
            status = self._immediate(
                handle.raw, self.a.raw, <void*>first, self.b.raw, <void*>second, self.raw, self.out.raw, <void*>out,
                <void*>workspace if nbytes else NULL, nbytes, solution,
            )
        self.api.check(status, "run the convolution")
