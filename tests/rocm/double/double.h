/* A stand-in for libamdhip64 and libMIOpen that computes on host memory and refuses what they would refuse.
 * Where the real libraries would fault or silently go wrong, it refuses too, and says why on stderr. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SUCCESS = 0, BAD_PARM = 3, NOT_IMPLEMENTED = 6, UNKNOWN_ERROR = 7 };
enum { HALF = 0, FLOAT = 1, BFLOAT16 = 5 };
enum { POLICY_NONE = 1, DB_UPDATE, SEARCH, SEARCH_DB_UPDATE, DB_CLEAN };
enum { MOST_AXES = 5 };

typedef struct {
    int dtype, ndim, shape[MOST_AXES], strides[MOST_AXES];
} Tensor;

/* A set of hashes. */
typedef struct {
    uint64_t *items;
    size_t count;
} Set;

typedef struct {
    int device, policy;
    void *stream;
    atomic_flag busy;
    Set invokers; /* the kernels that this handle has prepared */
} Handle;

/* ledger.c */
void count(const char *format, ...);
void *new_object(const char *kind, size_t nbytes);
int free_object(const char *kind, void *object);
int refuse(int status, const char *function, const char *reason);
uint64_t hash(uint64_t seed, const void *bytes, size_t nbytes);
bool set_has(const Set *set, uint64_t item);
void set_add(Set *set, uint64_t item);
void set_remove(Set *set, uint64_t item);

#define REQUIRE_OR(status, condition) \
    if (!(condition)) return refuse(status, __func__, #condition)
#define REQUIRE(condition) REQUIRE_OR(BAD_PARM, condition)

/* hip.c */
int current_device(void);
bool on_device(const void *address, size_t nbytes);
void launch(void *stream, double microseconds);

/* handle.c */
bool enter(Handle *handle);
void leave(Handle **handle);
void consult_solver(Handle *handle, const char *kind, uint64_t problem, bool asked);

/* Opens a call that takes a handle. The handle is released at any return. */
#define ENTER(handle, name)                  \
    count("%s", name);                       \
    REQUIRE(handle && enter(handle));        \
    Handle *entered __attribute__((cleanup(leave))) = handle; \
    REQUIRE(entered->device == current_device())

/* tensor.c */
size_t elements(const Tensor *tensor);
size_t offset_of(const Tensor *tensor, const Tensor *whole, size_t index);
bool holds(const Tensor *tensor, const void *data);
bool dense(const Tensor *tensor, bool channels_last);
bool same_shape(const Tensor *a, const Tensor *b);
double *load(const Tensor *tensor, const void *data);
void store(const Tensor *tensor, void *data, double *values);
