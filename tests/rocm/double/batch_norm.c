/* Spatial batch norm. Like the real one, it takes the variance in one pass, in float. */
#include "double.h"

#include <math.h>

enum { SPATIAL = 1 };

/* Each element's place in the order of `load`, for one channel. */
#define FOR_CHANNEL(at, x, channel)                                                                  \
    for (size_t area = (size_t)x->shape[2] * x->shape[3], nth = 0, at = channel * area;              \
         nth < x->shape[0] * area; nth++, at = (nth / area * x->shape[1] + channel) * area + nth % area)

int miopenBatchNormalizationForwardTraining(Handle *handle, int mode, const float *alpha, const float *beta,
                                            const Tensor *x, const void *x_data, const Tensor *y, void *y_data,
                                            const Tensor *vector, const float *weight, const float *bias,
                                            double momentum, float *running_mean, float *running_var, double eps,
                                            float *saved_mean, float *saved_inv_std) {
    ENTER(handle);
    REQUIRE(mode == SPATIAL && *alpha == 1 && *beta == 0 && x->ndim == 4 && same_shape(x, y));
    REQUIRE(holds(x, x_data) && holds(y, y_data) && holds(vector, weight) && holds(vector, bias));
    REQUIRE((!running_mean && !running_var) || (holds(vector, running_mean) && holds(vector, running_var)));
    REQUIRE(holds(vector, saved_mean) && holds(vector, saved_inv_std));
    if (OLD_RELEASE && x->strides[1] < x->strides[3]) return NOT_IMPLEMENTED; /* It has no kernel for channels last. */
    /* Only a problem that is new to the handle meets the policy. */
    uint64_t problem = hash(0, x, sizeof *x);
    if (!set_has(&handle->invokers, problem)) consult_solver(handle, "batch norm", problem, false);
    set_add(&handle->invokers, problem);
    double *values = load(x, x_data), total = elements(x) / x->shape[1];
    for (int channel = 0; channel < x->shape[1]; channel++) {
        double mean = 0, square = 0;
        FOR_CHANNEL(at, x, channel) mean += values[at] / total, square += values[at] * values[at] / total;
        float variance = (float)square - (float)mean * (float)mean;
        if (variance < 0) variance = 0;
        double inv_std = 1 / sqrt(variance + eps);
        FOR_CHANNEL(at, x, channel) values[at] = (values[at] - mean) * inv_std * weight[channel] + bias[channel];
        saved_mean[channel] = mean, saved_inv_std[channel] = inv_std;
        if (running_mean) {
            running_mean[channel] += momentum * (mean - running_mean[channel]);
            running_var[channel] += momentum * (variance * total / (total - 1) - running_var[channel]);
        }
    }
    store(y, y_data, values);
    return launch(handle->stream, 200), SUCCESS;
}
