# What we use of miopen/miopen.h.

from libc.stdint cimport uint8_t, uint64_t

cdef enum:
    miopenStatusSuccess = 0
    miopenStatusAllocFailed = 4
    miopenStatusNotImplemented = 6
    miopenConvolution = 0
    miopenBNSpatial = 1

ctypedef struct miopenConvAlgoPerf_t:
    int fwd_algo
    float time
    size_t memory

ctypedef struct miopenConvSolution_t:
    float time
    size_t workspace_size
    uint64_t solution_id
    int algorithm

ctypedef const char* (*miopenGetErrorString_t)(int status) noexcept nogil
ctypedef int (*miopenGetVersion_t)(size_t* major, size_t* minor, size_t* patch) noexcept nogil

ctypedef int (*miopenCreateWithStream_t)(void** handle, void* stream) noexcept nogil
ctypedef int (*miopenDestroy_t)(void* handle) noexcept nogil
ctypedef int (*miopenSetStream_t)(void* handle, void* stream) noexcept nogil
ctypedef int (*miopenGetTuningPolicy_t)(void* handle, int* policy) noexcept nogil
ctypedef int (*miopenSetTuningPolicy_t)(void* handle, int policy) noexcept nogil

ctypedef int (*miopenCreateTensorDescriptor_t)(void** descriptor) noexcept nogil
ctypedef int (*miopenDestroyTensorDescriptor_t)(void* descriptor) noexcept nogil
ctypedef int (*miopenSetTensorDescriptor_t)(
    void* descriptor, int dtype, int ndim, int* shape, int* strides
) noexcept nogil
ctypedef int (*miopenSetNdTensorDescriptorWithLayout_t)(
    void* descriptor, int dtype, int layout, int* shape, int ndim
) noexcept nogil

ctypedef int (*miopenCreateConvolutionDescriptor_t)(void** descriptor) noexcept nogil
ctypedef int (*miopenDestroyConvolutionDescriptor_t)(void* descriptor) noexcept nogil
ctypedef int (*miopenInitConvolutionNdDescriptor_t)(
    void* descriptor, int rank, int* padding, int* stride, int* dilation, int mode
) noexcept nogil
ctypedef int (*miopenSetConvolutionGroupCount_t)(void* descriptor, int groups) noexcept nogil
ctypedef int (*miopenSetConvolutionAttribute_t)(void* descriptor, int attribute, int value) noexcept nogil
ctypedef int (*miopenSetConvolutionFindMode_t)(void* descriptor, int mode) noexcept nogil

# The three directions share their signatures. `a` and `b` are (dy, w) for the data gradient and (dy, x) for the
# weight's. Forward they are (x, w) in Find, and (w, x) everywhere else.
ctypedef int (*miopenConvolutionForwardGetWorkSpaceSize_t)(
    void* handle, void* a, void* b, void* convolution, void* out, size_t* nbytes
) noexcept nogil
ctypedef int (*miopenFindConvolutionForwardAlgorithm_t)(
    void* handle, void* a, void* a_data, void* b, void* b_data, void* convolution, void* out, void* out_data,
    int most, int* count, miopenConvAlgoPerf_t* results, void* workspace, size_t nbytes, uint8_t exhaustive,
) noexcept nogil
ctypedef int (*miopenConvolutionForwardGetSolution_t)(
    void* handle, void* a, void* b, void* convolution, void* out, size_t most, size_t* count,
    miopenConvSolution_t* solutions,
) noexcept nogil
ctypedef int (*miopenConvolutionForwardGetSolutionWorkspaceSize_t)(
    void* handle, void* a, void* b, void* convolution, void* out, uint64_t solution, size_t* nbytes
) noexcept nogil
ctypedef int (*miopenConvolutionForwardCompileSolution_t)(
    void* handle, void* a, void* b, void* convolution, void* out, uint64_t solution
) noexcept nogil
ctypedef int (*miopenConvolutionForwardImmediate_t)(
    void* handle, void* a, void* a_data, void* b, void* b_data, void* convolution, void* out, void* out_data,
    void* workspace, size_t nbytes, uint64_t solution,
) noexcept nogil

ctypedef miopenConvolutionForwardGetWorkSpaceSize_t miopenConvolutionBackwardDataGetWorkSpaceSize_t
ctypedef miopenFindConvolutionForwardAlgorithm_t miopenFindConvolutionBackwardDataAlgorithm_t
ctypedef miopenConvolutionForwardGetSolution_t miopenConvolutionBackwardDataGetSolution_t
ctypedef miopenConvolutionForwardGetSolutionWorkspaceSize_t miopenConvolutionBackwardDataGetSolutionWorkspaceSize_t
ctypedef miopenConvolutionForwardCompileSolution_t miopenConvolutionBackwardDataCompileSolution_t
ctypedef miopenConvolutionForwardImmediate_t miopenConvolutionBackwardDataImmediate_t

ctypedef miopenConvolutionForwardGetWorkSpaceSize_t miopenConvolutionBackwardWeightsGetWorkSpaceSize_t
ctypedef miopenFindConvolutionForwardAlgorithm_t miopenFindConvolutionBackwardWeightsAlgorithm_t
ctypedef miopenConvolutionForwardGetSolution_t miopenConvolutionBackwardWeightsGetSolution_t
ctypedef miopenConvolutionForwardGetSolutionWorkspaceSize_t miopenConvolutionBackwardWeightsGetSolutionWorkspaceSize_t
ctypedef miopenConvolutionForwardCompileSolution_t miopenConvolutionBackwardWeightsCompileSolution_t
ctypedef miopenConvolutionForwardImmediate_t miopenConvolutionBackwardWeightsImmediate_t

ctypedef int (*miopenBatchNormalizationForwardTraining_t)(
    void* handle, int mode, float* alpha, float* beta, void* x, void* x_data, void* y, void* y_data, void* vector,
    void* weight, void* bias, double momentum, void* running_mean, void* running_var, double eps, void* mean,
    void* inv_std,
) noexcept nogil
ctypedef int (*miopenBatchNormalizationForwardInference_t)(
    void* handle, int mode, float* alpha, float* beta, void* x, void* x_data, void* y, void* y_data, void* vector,
    void* weight, void* bias, void* mean, void* variance, double eps,
) noexcept nogil
ctypedef int (*miopenBatchNormalizationBackward_t)(
    void* handle, int mode, float* data_alpha, float* data_beta, float* vector_alpha, float* vector_beta, void* x,
    void* x_data, void* dy, void* dy_data, void* dx, void* dx_data, void* vector, void* weight, void* dweight,
    void* dbias, double eps, void* mean, void* inv_std,
) noexcept nogil

ctypedef int (*miopenOpTensor_t)(
    void* handle, int operation, float* a_scale, void* a, void* a_data, float* b_scale, void* b, void* b_data,
    float* c_scale, void* c, void* c_data,
) noexcept nogil
ctypedef int (*miopenTransformTensor_t)(
    void* handle, float* x_scale, void* x, void* x_data, float* y_scale, void* y, void* y_data
) noexcept nogil

ctypedef int (*miopenCreateActivationDescriptor_t)(void** descriptor) noexcept nogil
ctypedef int (*miopenDestroyActivationDescriptor_t)(void* descriptor) noexcept nogil
ctypedef int (*miopenSetActivationDescriptor_t)(
    void* descriptor, int mode, double alpha, double beta, double gamma
) noexcept nogil
ctypedef int (*miopenActivationForward_t)(
    void* handle, void* activation, float* alpha, void* x, void* x_data, float* beta, void* y, void* y_data
) noexcept nogil
