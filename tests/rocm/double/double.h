/* A stand-in for libMIOpen, for what the real one in ../real can't show: the tuning policy, an older release (built
 * with OLD_RELEASE), and mistakes with handles and memory, which the real library lets pass until they do harm.
 * It has the forward pass of 2D convolutions and of batch norm in training, and what an epilogue needs. */
#pragma once

#include <stdatomic.h>

#include "../hip/stand_in.h"

enum { BAD_PARM = 3, NOT_IMPLEMENTED = 6 };
enum { HALF = 0, FLOAT = 1 };
enum { POLICY_NONE = 1, DB_UPDATE, SEARCH, SEARCH_DB_UPDATE, DB_CLEAN };
enum { MOST_AXES = 4 };

typedef struct {
    int dtype, ndim, shape[MOST_AXES], strides[MOST_AXES];
} Tensor;

typedef struct {
    int device, policy;
    void *stream;
    atomic_flag busy;
    Set invokers; /* the kernels that this handle has prepared */
} Handle;

#define REQUIRE(condition) REQUIRE_OR(BAD_PARM, condition)

/* handle.c */
bool enter(Handle *handle);
void leave(Handle **handle);
uint64_t hash(uint64_t seed, const void *bytes, size_t nbytes);
void consult_solver(Handle *handle, const char *kind, uint64_t problem, bool asked);

/* Opens a call that takes a handle. The handle is released at any return. */
#define ENTER(handle)                                         \
    count("%s", __func__);                                    \
    REQUIRE(handle && enter(handle));                         \
    Handle *entered __attribute__((cleanup(leave))) = handle; \
    REQUIRE(entered->device == current_device())

/* tensor.c */
size_t elements(const Tensor *tensor);
bool holds(const Tensor *tensor, const void *data);
bool same_shape(const Tensor *a, const Tensor *b);
double *load(const Tensor *tensor, const void *data);
void store(const Tensor *tensor, void *data, double *values);
