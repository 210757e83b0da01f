/* The rest of HIP that libMIOpen links to, beyond ../hip/runtime.c and kernels.c. */
#include "../hip/stand_in.h"

#include <string.h>

/* This file is built against HIP's own header, whose enums number the attributes. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

hipError_t hipInit(unsigned flags) { return hipSuccess; }

hipError_t hipDeviceTotalMem(size_t *nbytes, hipDevice_t device) { return hipMemGetInfo(&(size_t){0}, nbytes); }

hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
    hipDeviceProp_t properties;
    hipGetDeviceProperties(&properties, device);
    switch (attribute) {
    case hipDeviceAttributeMultiprocessorCount: return *value = properties.multiProcessorCount, hipSuccess;
    case hipDeviceAttributeWarpSize: return *value = properties.warpSize, hipSuccess;
    case hipDeviceAttributeMaxSharedMemoryPerBlock: return *value = 64 << 10, hipSuccess;
    case hipDeviceAttributeMaxGridDimX: return *value = INT32_MAX, hipSuccess;
    case hipDeviceAttributeCooperativeLaunch: return *value = false, hipSuccess;
    default: return refuse(hipErrorInvalidValue, __func__, "an attribute that the stand-in has");
    }
}

/* Work is over when its launch returns, so there is never anything to wait for. */

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) { return hipSuccess; }

hipError_t hipEventSynchronize(hipEvent_t event) { return hipSuccess; }

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) { return hipEventCreate(event); }

hipError_t hipMemcpyWithStream(void *to, const void *from, size_t nbytes, hipMemcpyKind kind, hipStream_t stream) {
    return hipMemcpy(to, from, nbytes, kind);
}

/* MIOpen asks this only for its log. */
hipError_t hipMemPtrGetInfo(void *address, size_t *nbytes) { return *nbytes = 0, hipSuccess; }
