/* OpenCL's built-in functions, as far as MIOpen's kernels call them. */
#include <opencl-c-base.h>
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#include "work_items.h"

#define get_local_id(axis) ((size_t)item_index[axis])
#define get_local_size(axis) ((size_t)group_size[axis])
#define get_group_id(axis) ((size_t)group_index[axis])
#define get_num_groups(axis) ((size_t)group_count[axis])
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))
#define get_global_size(axis) ((size_t)grid_size[axis])
#define barrier(fences) wait_for_group()

#define BUILT_IN static __attribute__((overloadable, always_inline))

#define FOR_NUMBERS(T)                                   \
    BUILT_IN T min(T a, T b) { return b < a ? b : a; }   \
    BUILT_IN T max(T a, T b) { return a < b ? b : a; }

#define FOR_INTEGERS(T)                            \
    FOR_NUMBERS(T)                                 \
    BUILT_IN T mul24(T a, T b) { return a * b; }   \
    BUILT_IN T mad24(T a, T b, T c) { return a * b + c; }

#define THROUGH_DOUBLE(T, name) \
    BUILT_IN T name(T a) { return __builtin_##name((double)a); }

/* A GPU fuses mad's product and sum, and the rounding of MIOpen's variance depends on that. */
#define FOR_REALS(T)                                                        \
    FOR_NUMBERS(T)                                                          \
    BUILT_IN T fma(T a, T b, T c) { return (double)a * b + c; }             \
    BUILT_IN T mad(T a, T b, T c) { return (double)a * b + c; }             \
    BUILT_IN T fmin(T a, T b) { return __builtin_fmin((double)a, b); }      \
    BUILT_IN T fmax(T a, T b) { return __builtin_fmax((double)a, b); }      \
    BUILT_IN T pow(T a, T b) { return __builtin_pow((double)a, b); }        \
    BUILT_IN T rsqrt(T a) { return 1 / __builtin_sqrt((double)a); }         \
    THROUGH_DOUBLE(T, sqrt)                                                 \
    THROUGH_DOUBLE(T, fabs)                                                 \
    THROUGH_DOUBLE(T, exp)                                                  \
    THROUGH_DOUBLE(T, expm1)                                                \
    THROUGH_DOUBLE(T, log)                                                  \
    THROUGH_DOUBLE(T, tanh)

FOR_INTEGERS(int)
FOR_INTEGERS(uint)
FOR_INTEGERS(long)
FOR_INTEGERS(ulong)
FOR_REALS(half)
FOR_REALS(float)
FOR_REALS(double)
