/* The loader insists on these symbols, but none of the operators that we call should reach them. */
#include "../hip/stand_in.h"

#define UNUSED(name) \
    int name(void) { return refuse(INVALID_VALUE, __func__, "a stand-in"); }

UNUSED(hipHostMalloc)
UNUSED(hipModuleLaunchCooperativeKernel)
UNUSED(hipStreamCreateWithFlags)
UNUSED(hipStreamDestroy)
UNUSED(rocblas_gemm_ex3)
UNUSED(rocblas_gemm_strided_batched_ex3)
UNUSED(rocblas_sgemv)
