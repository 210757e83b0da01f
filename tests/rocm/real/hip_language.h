// HIP's kernel language, as far as MIOpen's naive convolutions use it. It takes the place of HIP's own headers.
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include "work_items.h"

#define __HIP_PLATFORM_AMD__
#define __host__
#define __device__
// compiler.py knows a kernel by this section.
#define __global__ __attribute__((section(".text.kernel")))
#define __launch_bounds__(...)

struct dim3 {
    unsigned x, y, z;
};
#define threadIdx (*(dim3 *)item_index)
#define blockIdx (*(dim3 *)group_index)
#define blockDim (*(dim3 *)group_size)
#define gridDim (*(dim3 *)group_count)

using half = _Float16;
using ushort = unsigned short;
using uint = unsigned;

struct ushort2 {
    ushort x, y;
};

inline ushort2 make_ushort2(ushort x, ushort y) { return {x, y}; }
inline float __half2float(half value) { return value; }
inline half __float2half(float value) { return value; }
