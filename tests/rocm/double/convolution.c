/* Convolution descriptors and the arithmetic. With OLD_RELEASE there is no find mode and no TF32 attribute. */
#include "convolution.h"

#include <stdlib.h>

enum { ATTRIBUTE_DETERMINISTIC = 1, ATTRIBUTE_MATH_TYPE = 3 };

int miopenCreateConvolutionDescriptor(Convolution **convolution) {
    return *convolution = new_object("live descriptors", sizeof **convolution), SUCCESS;
}

int miopenDestroyConvolutionDescriptor(Convolution *convolution) {
    return free_object("live descriptors", convolution);
}

/* As the real one does, it resets the groups and the attributes. */
int miopenInitConvolutionNdDescriptor(Convolution *convolution, int rank, const int *padding, const int *stride,
                                      const int *dilation, int mode) {
    REQUIRE((rank == 2 || rank == 3) && mode == 0);
    *convolution = (Convolution){{.rank = rank, .groups = 1}};
    Geometry *geometry = &convolution->geometry;
    for (int axis = 0; axis < rank; axis++) {
        REQUIRE(padding[axis] >= 0 && stride[axis] > 0 && dilation[axis] > 0);
        geometry->padding[axis] = padding[axis];
        geometry->stride[axis] = stride[axis];
        geometry->dilation[axis] = dilation[axis];
    }
    return SUCCESS;
}

int miopenSetConvolutionGroupCount(Convolution *convolution, int groups) {
    REQUIRE(groups > 0);
    return convolution->geometry.groups = groups, SUCCESS;
}

int miopenSetConvolutionAttribute(Convolution *convolution, int attribute, int value) {
    REQUIRE(value == 0 || value == 1);
    if (attribute == ATTRIBUTE_DETERMINISTIC) return convolution->deterministic = value, SUCCESS;
    REQUIRE(attribute == ATTRIBUTE_MATH_TYPE);
    count("math type %d", value);
    return OLD_RELEASE ? BAD_PARM : SUCCESS;
}

#if !OLD_RELEASE
int miopenSetConvolutionFindMode(Convolution *convolution, int mode) {
    REQUIRE(mode >= 1 && mode <= 7);
    return convolution->find_mode = mode, SUCCESS;
}
#endif

int validate(const Problem *problem) {
    const Geometry *geometry = &problem->convolution->geometry;
    const Tensor *x = problem->x, *w = problem->w, *y = problem->y;
    REQUIRE(x->ndim == geometry->rank + 2 && w->ndim == x->ndim && y->ndim == x->ndim);
    REQUIRE(w->dtype == x->dtype && y->dtype == x->dtype);
    REQUIRE(x->shape[0] == y->shape[0] && x->shape[1] == w->shape[1] * geometry->groups);
    REQUIRE(y->shape[1] == w->shape[0] && w->shape[0] % geometry->groups == 0);
    bool first = dense(x, false) && dense(w, false) && dense(y, false);
    REQUIRE(first || (dense(x, true) && dense(w, true) && dense(y, true)));
    for (int axis = 0; axis < geometry->rank; axis++) {
        int reach = (w->shape[2 + axis] - 1) * geometry->dilation[axis];
        int room = x->shape[2 + axis] + 2 * geometry->padding[axis] - reach - 1;
        REQUIRE(room >= 0 && y->shape[2 + axis] == room / geometry->stride[axis] + 1);
    }
    return SUCCESS;
}

static size_t area(const Tensor *tensor) { return elements(tensor) / tensor->shape[0] / tensor->shape[1]; }

/* The position of x that a position of y reads through a tap, or -1 in the padding. */
static long source(const Problem *problem, size_t position, size_t tap) {
    const Geometry *geometry = &problem->convolution->geometry;
    long found = 0, step = 1;
    for (int axis = geometry->rank; axis--;) {
        long positions = problem->y->shape[2 + axis], taps = problem->w->shape[2 + axis];
        long at = position % positions * geometry->stride[axis] + tap % taps * geometry->dilation[axis];
        at -= geometry->padding[axis];
        if (at < 0 || at >= problem->x->shape[2 + axis]) return -1;
        found += at * step, step *= problem->x->shape[2 + axis];
        position /= positions, tap /= taps;
    }
    return found;
}

void convolve(const Problem *problem) {
    const int direction = problem->direction, inner = problem->w->shape[1], filters = problem->w->shape[0];
    const int channels = problem->x->shape[1], group_filters = filters / problem->convolution->geometry.groups;
    const size_t x_area = area(problem->x), w_area = area(problem->w), y_area = area(problem->y);
    const Tensor *tensors[] = {problem->y, problem->x, problem->w}; /* each direction's output */
    void *data[] = {problem->y_data, problem->x_data, problem->w_data};
    double *values[3];
    for (int at = 0; at < 3; at++) values[at] = load(tensors[at], at == direction ? NULL : data[at]);

    for (size_t position = 0; position < y_area; position++)
        for (size_t tap = 0; tap < w_area; tap++) {
            long read = source(problem, position, tap);
            for (size_t n = 0; read >= 0 && n < (size_t)problem->x->shape[0]; n++)
                for (int k = 0; k < filters; k++) {
                    double *y = values[FORWARD] + (n * filters + k) * y_area + position;
                    double *x = values[BACKWARD_DATA] + (n * channels + k / group_filters * inner) * x_area + read;
                    double *w = values[BACKWARD_WEIGHTS] + k * inner * w_area + tap;
                    for (int c = 0; c < inner; c++, x += x_area, w += w_area) {
                        if (direction == FORWARD)
                            *y += *x * *w;
                        else if (direction == BACKWARD_DATA)
                            *x += *y * *w;
                        else
                            *w += *y * *x;
                    }
                }
        }
    for (int at = 0; at < 3; at++) at == direction ? store(tensors[at], data[at], values[at]) : free(values[at]);
}
