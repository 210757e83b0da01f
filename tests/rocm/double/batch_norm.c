/* Spatial batch norm. With OLD_RELEASE it has no NHWC kernels, and takes the variance in one pass, in float. */
#include "double.h"

#include <math.h>
#include <stdlib.h>

enum { SPATIAL = 1 };

/* Each element's place in the order of `load`, for one channel. */
#define FOR_CHANNEL(at, x, channel)                                                                  \
    for (size_t area = (size_t)x->shape[2] * x->shape[3], nth = 0, at = channel * area;              \
         nth < x->shape[0] * area; nth++, at = (nth / area * x->shape[1] + channel) * area + nth % area)

/* Checks the call and finds its kernel. Only a problem that is new to the handle meets the policy. */
static int prepare(Handle *handle, char pass, int mode, const float *alpha, const float *beta, const Tensor *x,
                   const Tensor *y, const Tensor *vector) {
    REQUIRE(mode == SPATIAL && *alpha == 1 && *beta == 0);
    REQUIRE(x->ndim == 4 && same_shape(x, y) && (dense(x, false) || dense(x, true)));
    REQUIRE(same_shape(vector, &(Tensor){FLOAT, 4, {1, x->shape[1], 1, 1}}));
    if (OLD_RELEASE && !dense(x, false)) return NOT_IMPLEMENTED;
    uint64_t problem = hash(pass, x, sizeof *x);
    if (!set_has(&handle->invokers, problem)) consult_solver(handle, "batch norm", problem, false);
    set_add(&handle->invokers, problem);
    return launch(handle->stream, 200), SUCCESS;
}

int miopenBatchNormalizationForwardTraining(Handle *handle, int mode, const float *alpha, const float *beta,
                                            const Tensor *x, const void *x_data, const Tensor *y, void *y_data,
                                            const Tensor *vector, const float *weight, const float *bias,
                                            double momentum, float *running_mean, float *running_var, double eps,
                                            float *saved_mean, float *saved_inv_std) {
    ENTER(handle, __func__);
    REQUIRE(holds(x, x_data) && holds(y, y_data) && holds(vector, weight) && holds(vector, bias));
    REQUIRE((!running_mean && !running_var) || (holds(vector, running_mean) && holds(vector, running_var)));
    REQUIRE(holds(vector, saved_mean) && holds(vector, saved_inv_std));
    int status = prepare(handle, 't', mode, alpha, beta, x, y, vector);
    if (status) return status;
    double *values = load(x, x_data), total = elements(x) / x->shape[1];
    for (int channel = 0; channel < x->shape[1]; channel++) {
        double mean = 0, square = 0, variance = 0;
        FOR_CHANNEL(at, x, channel) mean += values[at] / total, square += values[at] * values[at] / total;
        FOR_CHANNEL(at, x, channel) variance += (values[at] - mean) * (values[at] - mean) / total;
        if (OLD_RELEASE) variance = fmaxf((float)square - (float)mean * (float)mean, 0);
        double inv_std = 1 / sqrt(variance + eps);
        FOR_CHANNEL(at, x, channel) values[at] = (values[at] - mean) * inv_std * weight[channel] + bias[channel];
        saved_mean[channel] = mean, saved_inv_std[channel] = inv_std;
        if (running_mean) {
            running_mean[channel] += momentum * (mean - running_mean[channel]);
            running_var[channel] += momentum * (variance * total / (total - 1) - running_var[channel]);
        }
    }
    return store(y, y_data, values), SUCCESS;
}

int miopenBatchNormalizationForwardInference(Handle *handle, int mode, const float *alpha, const float *beta,
                                             const Tensor *x, const void *x_data, const Tensor *y, void *y_data,
                                             const Tensor *vector, const float *weight, const float *bias,
                                             const float *mean, const float *variance, double eps) {
    ENTER(handle, __func__);
    REQUIRE(holds(x, x_data) && holds(y, y_data) && holds(vector, weight) && holds(vector, bias));
    REQUIRE(holds(vector, mean) && holds(vector, variance));
    int status = prepare(handle, 'i', mode, alpha, beta, x, y, vector);
    if (status) return status;
    double *values = load(x, x_data);
    for (int channel = 0; channel < x->shape[1]; channel++) {
        double factor = weight[channel] / sqrt(variance[channel] + eps);
        FOR_CHANNEL(at, x, channel) values[at] = (values[at] - mean[channel]) * factor + bias[channel];
    }
    return store(y, y_data, values), SUCCESS;
}

int miopenBatchNormalizationBackward(Handle *handle, int mode, const float *alpha, const float *beta,
                                     const float *vector_alpha, const float *vector_beta, const Tensor *x,
                                     const void *x_data, const Tensor *dy, const void *dy_data, const Tensor *dx,
                                     void *dx_data, const Tensor *vector, const float *weight, float *dweight,
                                     float *dbias, double eps, const float *mean, const float *inv_std) {
    ENTER(handle, __func__);
    REQUIRE(*vector_alpha == 1 && *vector_beta == 0 && same_shape(x, dy));
    REQUIRE(holds(x, x_data) && holds(dy, dy_data) && holds(dx, dx_data) && holds(vector, weight));
    REQUIRE(holds(vector, dweight) && holds(vector, dbias) && holds(vector, mean) && holds(vector, inv_std));
    int status = prepare(handle, 'b', mode, alpha, beta, x, dx, vector);
    if (status) return status;
    double *normalized = load(x, x_data), *gradient = load(dy, dy_data), total = elements(x) / x->shape[1];
    for (int channel = 0; channel < x->shape[1]; channel++) {
        double sum = 0, moment = 0, factor = (double)weight[channel] * inv_std[channel];
        FOR_CHANNEL(at, x, channel) normalized[at] = (normalized[at] - mean[channel]) * inv_std[channel];
        FOR_CHANNEL(at, x, channel) sum += gradient[at], moment += gradient[at] * normalized[at];
        FOR_CHANNEL(at, x, channel) gradient[at] = (gradient[at] - (sum + normalized[at] * moment) / total) * factor;
        dweight[channel] = moment, dbias[channel] = sum;
    }
    free(normalized);
    return store(dx, dx_data, gradient), SUCCESS;
}
