/* A stand-in for the HIP runtime, on host memory. It serves both the MIOpen double and the real MIOpen.
 * Where the real runtime would fault or silently go wrong, it refuses, and says why on stderr. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SUCCESS = 0, INVALID_VALUE = 1 };

/* A set of hashes. */
typedef struct {
    uint64_t *items;
    size_t count;
} Set;

/* ledger.c */
void count(const char *format, ...);
void *new_object(const char *kind, size_t nbytes);
int free_object(const char *kind, void *object);
int refuse(int status, const char *function, const char *reason);
bool set_has(const Set *set, uint64_t item);
void set_add(Set *set, uint64_t item);
void set_remove(Set *set, uint64_t item);

#define REQUIRE_OR(status, condition) \
    if (!(condition)) return refuse(status, __func__, #condition)

/* runtime.c */
int current_device(void);
bool on_device(const void *address, size_t nbytes);
void launch(void *stream, double microseconds);
