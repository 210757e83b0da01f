/* Tensor descriptors and the elementwise calls. */
#include "double.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { OP_ADD = 0, ELU = 9 };

typedef struct {
    double alpha;
} Activation;

int miopenCreateTensorDescriptor(Tensor **tensor) {
    return *tensor = new_object("live descriptors", sizeof **tensor), SUCCESS;
}

int miopenDestroyTensorDescriptor(Tensor *tensor) { return free_object("live descriptors", tensor); }

int miopenSetTensorDescriptor(Tensor *tensor, int dtype, int ndim, const int *shape, const int *strides) {
    REQUIRE(dtype == HALF || dtype == FLOAT);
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
static size_t offset_of(const Tensor *tensor, const Tensor *whole, size_t index) {
    size_t offset = 0;
    for (int axis = whole->ndim; axis--; index /= whole->shape[axis])
        if (tensor->shape[axis] > 1) offset += index % whole->shape[axis] * tensor->strides[axis];
    return offset;
}

bool holds(const Tensor *tensor, const void *data) {
    return on_device(data, (offset_of(tensor, tensor, elements(tensor) - 1) + 1) * itemsize(tensor));
}

bool same_shape(const Tensor *a, const Tensor *b) {
    return a->dtype == b->dtype && !memcmp(a->shape, b->shape, sizeof a->shape);
}

static double get(const Tensor *tensor, const void *data, size_t offset) {
    return tensor->dtype == FLOAT ? ((const float *)data)[offset] : ((const _Float16 *)data)[offset];
}

static void put(const Tensor *tensor, void *data, size_t offset, double value) {
    if (tensor->dtype == FLOAT)
        ((float *)data)[offset] = value;
    else
        ((_Float16 *)data)[offset] = value;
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
    ENTER(handle);
    REQUIRE(operation == OP_ADD);
    REQUIRE(same_shape(a, c) && b->dtype == c->dtype && b->ndim == c->ndim);
    for (int axis = 0; axis < c->ndim; axis++) REQUIRE(b->shape[axis] == 1 || b->shape[axis] == c->shape[axis]);
    REQUIRE(holds(a, a_data) && holds(b, b_data) && holds(c, c_data));
    for (size_t at = 0, total = elements(c); at < total; at++) {
        double left = *a_scale * get(a, a_data, at), right = *b_scale * get(b, b_data, offset_of(b, c, at));
        double kept = *c_scale ? *c_scale * get(c, c_data, at) : 0;
        put(c, c_data, at, left + right + kept);
    }
    return launch(handle->stream, 20), SUCCESS;
}

/* The kernel reads both scales in the tensors' dtype. Only the shortcuts for 1 and 0, which OLD_RELEASE lacks, read
   them as floats. */
int miopenTransformTensor(Handle *handle, const float *x_scale, const Tensor *x, const char *x_data,
                          const float *y_scale, const Tensor *y, char *y_data) {
    ENTER(handle);
    REQUIRE(same_shape(x, y) && holds(x, x_data) && holds(y, y_data));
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
    REQUIRE(mode == ELU);
    return *activation = (Activation){alpha}, SUCCESS;
}

int miopenActivationForward(Handle *handle, const Activation *activation, const float *alpha, const Tensor *x,
                            const void *x_data, const float *beta, const Tensor *y, void *y_data) {
    ENTER(handle);
    REQUIRE(*alpha == 1 && *beta == 0 && x->ndim >= 2 && same_shape(x, y) && holds(x, x_data) && holds(y, y_data));
    double *values = load(x, x_data), parameter = activation->alpha;
    for (double *value = values, *end = values + elements(x); value < end; value++)
        if (*value < 0) *value = parameter * expm1(*value);
    store(y, y_data, values);
    return launch(handle->stream, 20), SUCCESS;
}
