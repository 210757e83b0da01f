/* A stand-in for the matrix products that MIOpen's GEMM solvers ask of rocBLAS. Matrices are in column-major order. */
#include "../hip/stand_in.h"

#include <stdlib.h>

enum { PLAIN = 111, FLOAT16 = 150, FLOAT32 = 151, BFLOAT16 = 168, PRODUCT_US = 20 };

typedef struct {
    void *stream;
    int atomics_mode;
} Handle;

typedef union {
    float value;
    uint32_t bits;
} Float;

int rocblas_create_handle(Handle **handle) { return *handle = calloc(1, sizeof **handle), SUCCESS; }

int rocblas_destroy_handle(Handle *handle) { return free(handle), SUCCESS; }

int rocblas_set_stream(Handle *handle, void *stream) { return handle->stream = stream, SUCCESS; }

int rocblas_get_atomics_mode(Handle *handle, int *mode) { return *mode = handle->atomics_mode, SUCCESS; }

int rocblas_set_atomics_mode(Handle *handle, int mode) { return handle->atomics_mode = mode, SUCCESS; }

static bool is_known(int dtype) { return dtype == FLOAT16 || dtype == FLOAT32 || dtype == BFLOAT16; }

static float get(const void *data, int dtype, long at) {
    if (dtype == BFLOAT16) return (Float){.bits = (uint32_t)((const uint16_t *)data)[at] << 16}.value;
    return dtype == FLOAT16 ? ((const _Float16 *)data)[at] : ((const float *)data)[at];
}

static void put(void *data, int dtype, long at, float value) {
    uint32_t bits = (Float){value}.bits;
    if (dtype == BFLOAT16) /* to the nearest, and to the even one of two */
        ((uint16_t *)data)[at] = value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    else if (dtype == FLOAT16)
        ((_Float16 *)data)[at] = value;
    else
        ((float *)data)[at] = value;
}

#define MATRIX(name) void *name, int name##_dtype, int name##_pitch
#define BATCH(name) MATRIX(name), int64_t name##_step

/* d = alpha * a * b + beta * c, summed in float32. */
int rocblas_gemm_strided_batched_ex(Handle *handle, int a_form, int b_form, int m, int n, int k, const float *alpha,
                                    BATCH(a), BATCH(b), const float *beta, BATCH(c), BATCH(d), int batch,
                                    int sum_dtype) {
    REQUIRE_OR(INVALID_VALUE, is_known(a_dtype) && is_known(d_dtype) && sum_dtype == FLOAT32);
    long a_down = a_form == PLAIN ? 1 : a_pitch, a_across = a_form == PLAIN ? a_pitch : 1;
    long b_down = b_form == PLAIN ? 1 : b_pitch, b_across = b_form == PLAIN ? b_pitch : 1;
    for (long item = 0; item < batch; item++)
        for (long column = 0; column < n; column++)
            for (long row = 0; row < m; row++) {
                float sum = 0;
                for (long term = 0; term < k; term++)
                    sum += get(a, a_dtype, item * a_step + row * a_down + term * a_across) *
                           get(b, b_dtype, item * b_step + term * b_down + column * b_across);
                sum *= *alpha;
                if (*beta) sum += *beta * get(c, c_dtype, item * c_step + column * c_pitch + row);
                put(d, d_dtype, item * d_step + column * d_pitch + row, sum);
            }
    return launch(handle->stream, PRODUCT_US), SUCCESS;
}

#define ALONE(name) name, name##_dtype, name##_pitch, 0

int rocblas_gemm_ex(Handle *handle, int a_form, int b_form, int m, int n, int k, const float *alpha, MATRIX(a),
                    MATRIX(b), const float *beta, MATRIX(c), MATRIX(d), int sum_dtype) {
    return rocblas_gemm_strided_batched_ex(handle, a_form, b_form, m, n, k, alpha, ALONE(a), ALONE(b), beta, ALONE(c),
                                           ALONE(d), 1, sum_dtype);
}
