#pragma once

#include "double.h"

enum { FORWARD, BACKWARD_DATA, BACKWARD_WEIGHTS };

typedef struct {
    int rank, padding[3], stride[3], dilation[3], groups;
} Geometry;

typedef struct {
    Geometry geometry;
    int deterministic, find_mode;
} Convolution;

typedef struct {
    int direction;
    const Convolution *convolution;
    const Tensor *x, *w, *y;
    void *x_data, *w_data, *y_data;
} Problem;

int validate(const Problem *problem);
void convolve(const Problem *problem);
