/* Tensor descriptors and the elementwise calls, which have no bfloat16 kernels. */
#include "double.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { OP_ADD = 0, OP_MUL = 1, RELU = 3, CLIPPED_RELU = 7, LEAKY_RELU = 8, ELU = 9 };

typedef struct {
    int mode;
    double alpha;
} Activation;

int miopenCreateTensorDescriptor(Tensor **tensor) {
    return *tensor = new_object("live descriptors", sizeof **tensor), SUCCESS;
}

int miopenDestroyTensorDescriptor(Tensor *tensor) { return free_object("live descriptors", tensor); }

int miopenSetTensorDescriptor(Tensor *tensor, int dtype, int ndim, const int *shape, const int *strides) {
    REQUIRE(dtype == HALF || dtype == FLOAT || dtype == BFLOAT16);
    REQUIRE(ndim >= 1 && ndim <= MOST_AXES);
    *tensor = (Tensor){dtype, ndim};
    for (int axis = 0; axis < ndim; axis++) {
        REQUIRE(shape[axis] > 0 && strides[axis] > 0);
        tensor->shape[axis] = shape[axis], tensor->strides[axis] = strides[axis];
    }
    return SUCCESS;
}

static size_t itemsize(const Tensor *tensor) { return tensor->dtype == FLOAT ? 4 : 2; }

size_t elements(const Tensor *tensor) {
    size_t total = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) total *= tensor->shape[axis];
    return total;
}

/* Where `tensor`, broadcast to the shape of `whole`, keeps element `index` of that shape's row-major order. */
size_t offset_of(const Tensor *tensor, const Tensor *whole, size_t index) {
    size_t offset = 0;
    for (int axis = whole->ndim; axis--; index /= whole->shape[axis])
        if (tensor->shape[axis] > 1) offset += index % whole->shape[axis] * tensor->strides[axis];
    return offset;
}

bool holds(const Tensor *tensor, const void *data) {
    return on_device(data, (offset_of(tensor, tensor, elements(tensor) - 1) + 1) * itemsize(tensor));
}

bool dense(const Tensor *tensor, bool channels_last) {
    size_t step = 1;
    for (int place = tensor->ndim - 1; place >= 0; place--) {
        int axis = !channels_last || !place ? place : place == tensor->ndim - 1 ? 1 : place + 1;
        if (tensor->shape[axis] > 1 && (size_t)tensor->strides[axis] != step) return false;
        step *= tensor->shape[axis];
    }
    return true;
}

bool same_shape(const Tensor *a, const Tensor *b) {
    return a->dtype == b->dtype && !memcmp(a->shape, b->shape, sizeof a->shape);
}

/* The nearest number with this many significant bits, and no last place below 2^least. */
static double rounded(double value, int bits, int least) {
    int exponent;
    frexp(value, &exponent);
    int last = exponent - bits > least ? exponent - bits : least;
    return ldexp(nearbyint(ldexp(value, -last)), last);
}

static double get(const Tensor *tensor, const void *data, size_t offset) {
    if (tensor->dtype == FLOAT) return ((const float *)data)[offset];
    uint32_t bits = ((const uint16_t *)data)[offset], exponent = bits >> 10 & 31, fraction = bits & 1023;
    if (tensor->dtype == BFLOAT16) return (union { uint32_t bits; float value; }){bits << 16}.value;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static uint16_t half_bits(double value) {
    double size = rounded(fabs(value), 11, -24);
    int exponent = size < 0x1p-14 ? -14 : ilogb(size), sign = signbit(value) ? 0x8000 : 0;
    if (!(size < 65536)) return isnan(value) ? 0x7E00 : sign | 0x7C00;
    return sign | (((exponent + 14) << 10) + (int)ldexp(size, 10 - exponent));
}

static void put(const Tensor *tensor, void *data, size_t offset, double value) {
    if (tensor->dtype == FLOAT)
        ((float *)data)[offset] = value;
    else if (tensor->dtype == HALF)
        ((uint16_t *)data)[offset] = half_bits(value);
    else
        ((uint16_t *)data)[offset] = (union { float value; uint32_t bits; }){rounded(value, 8, -133)}.bits >> 16;
}

/* The values in row-major order; zeros if `data` is null. */
double *load(const Tensor *tensor, const void *data) {
    size_t total = elements(tensor);
    double *values = calloc(total, sizeof *values);
    for (size_t at = 0; data && at < total; at++) values[at] = get(tensor, data, offset_of(tensor, tensor, at));
    return values;
}

/* Writes and frees what `load` gave. */
void store(const Tensor *tensor, void *data, double *values) {
    for (size_t at = 0, total = elements(tensor); at < total; at++)
        put(tensor, data, offset_of(tensor, tensor, at), values[at]);
    free(values);
}

int miopenOpTensor(Handle *handle, int operation, const float *a_scale, const Tensor *a, const void *a_data,
                   const float *b_scale, const Tensor *b, const void *b_data, const float *c_scale, const Tensor *c,
                   void *c_data) {
    ENTER(handle, __func__);
    REQUIRE(operation == OP_ADD || operation == OP_MUL);
    REQUIRE(same_shape(a, c) && b->dtype == c->dtype && b->ndim == c->ndim && dense(a, false) && dense(c, false));
    for (int axis = 0; axis < c->ndim; axis++) REQUIRE(b->shape[axis] == 1 || b->shape[axis] == c->shape[axis]);
    REQUIRE(holds(a, a_data) && holds(b, b_data) && holds(c, c_data));
    REQUIRE_OR(UNKNOWN_ERROR, c->dtype != BFLOAT16);
    for (size_t at = 0, total = elements(c); at < total; at++) {
        double left = *a_scale * get(a, a_data, at), right = *b_scale * get(b, b_data, offset_of(b, c, at));
        double kept = *c_scale ? *c_scale * get(c, c_data, at) : 0;
        put(c, c_data, at, (operation == OP_ADD ? left + right : left * right) + kept);
    }
    return launch(handle->stream, 20), SUCCESS;
}

/* The kernel reads both scales in the tensors' dtype. Only the shortcuts for 1 and 0, which OLD_RELEASE lacks, read
   them as floats. */
int miopenTransformTensor(Handle *handle, const float *x_scale, const Tensor *x, const char *x_data,
                          const float *y_scale, const Tensor *y, char *y_data) {
    ENTER(handle, __func__);
    REQUIRE(same_shape(x, y) && holds(x, x_data) && holds(y, y_data));
    REQUIRE_OR(UNKNOWN_ERROR, x->dtype != BFLOAT16);
    for (size_t at = 0, total = elements(x), size = itemsize(x); at < total; at++) {
        size_t from = offset_of(x, x, at), to = offset_of(y, y, at);
        bool scaled = OLD_RELEASE || *x_scale != 1, added = OLD_RELEASE || *y_scale != 0;
        double kept = added ? get(y, y_scale, 0) * get(y, y_data, to) : 0;
        if (scaled || added)
            put(y, y_data, to, (scaled ? get(x, x_scale, 0) : 1) * get(x, x_data, from) + kept);
        else
            memmove(y_data + to * size, x_data + from * size, size);
    }
    return launch(handle->stream, 20), SUCCESS;
}

int miopenCreateActivationDescriptor(Activation **activation) {
    return *activation = new_object("live descriptors", sizeof **activation), SUCCESS;
}

int miopenDestroyActivationDescriptor(Activation *activation) { return free_object("live descriptors", activation); }

int miopenSetActivationDescriptor(Activation *activation, int mode, double alpha, double beta, double gamma) {
    REQUIRE(mode == RELU || mode == CLIPPED_RELU || mode == LEAKY_RELU || mode == ELU);
    return *activation = (Activation){mode, alpha}, SUCCESS;
}

int miopenActivationForward(Handle *handle, const Activation *activation, const float *alpha, const Tensor *x,
                            const void *x_data, const float *beta, const Tensor *y, void *y_data) {
    ENTER(handle, __func__);
    REQUIRE(*alpha == 1 && *beta == 0 && x->ndim >= 2 && same_shape(x, y) && holds(x, x_data) && holds(y, y_data));
    REQUIRE_OR(UNKNOWN_ERROR, x->dtype != BFLOAT16);
    double *values = load(x, x_data), parameter = activation->alpha;
    for (double *value = values, *end = values + elements(x); value < end; value++) {
        if (activation->mode == CLIPPED_RELU)
            *value = fmin(fmax(*value, 0), parameter);
        else if (*value < 0)
            *value = activation->mode == RELU ? 0 : parameter * (activation->mode == ELU ? expm1(*value) : *value);
    }
    store(y, y_data, values);
    return launch(handle->stream, 20), SUCCESS;
}
