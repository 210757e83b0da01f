/* Two devices of different models. Work finishes at once, and a simulated clock makes every timing repeatable. */
#include "stand_in.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_DEVICE = 101, ILLEGAL_ADDRESS = 700 };
enum { CAPTURE_UNSUPPORTED = 900, CAPTURE_IMPLICIT = 906, CAPTURE_RELAXED = 2, DEVICE_TO_DEVICE = 3 };
enum { DEVICES = 2, MEMORY_BYTES = 1 << 30 };

typedef struct Block {
    char *start;
    size_t nbytes;
    int device;
    struct Block *next;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block *blocks;
static atomic_size_t used[DEVICES];
static atomic_long clock_ns;
static void *captured_stream;
static bool lost;
static _Thread_local int device, last_error, capture_mode;

static int fail(int error) { return last_error = error; }

int current_device(void) { return device; }

bool on_device(const void *address, size_t nbytes) {
    const char *start = address;
    pthread_mutex_lock(&lock);
    Block *block = blocks;
    while (block && !(block->start <= start && start + nbytes <= block->start + block->nbytes)) block = block->next;
    bool found = block && block->device == device;
    pthread_mutex_unlock(&lock);
    return found;
}

void launch(void *stream, double microseconds) {
    count("launches");
    count("launches on stream %lu", (uintptr_t)stream);
    clock_ns += (long)(1000 * microseconds);
}

void stand_in_lose_device(bool value) { lost = value; }

const char *hipGetErrorString(int error) {
    return error == OUT_OF_MEMORY ? "out of memory" : error == ILLEGAL_ADDRESS ? "illegal memory access" : "refused";
}

int hipGetLastError(void) {
    int error = last_error;
    last_error = SUCCESS;
    return error;
}

int hipRuntimeGetVersion(int *version) { return *version = 60400000, SUCCESS; }

int hipGetDeviceCount(int *devices) {
    const char *visible = getenv("HIP_VISIBLE_DEVICES");
    *devices = visible && !strcmp(visible, "-1") ? 0 : DEVICES;
    return *devices ? SUCCESS : fail(NO_DEVICE);
}

int hipGetDevice(int *ordinal) { return *ordinal = device, SUCCESS; }

int hipSetDevice(int ordinal) {
    if (ordinal < 0 || ordinal >= DEVICES) return fail(INVALID_DEVICE);
    return device = ordinal, SUCCESS;
}

/* The offsets are those of hipDeviceProp_tR0600's name, warpSize, multiProcessorCount and gcnArchName. */
int hipGetDevicePropertiesR0600(char *properties, int ordinal) {
    memset(properties, 0, 1472);
    strcpy(properties, "Stand-in");
    *(int *)(properties + 316) = 64;
    *(int *)(properties + 388) = ordinal ? 104 : 304;
    strcpy(properties + 1160, ordinal ? "gfx90a:sramecc+:xnack-" : "gfx942:sramecc+:xnack-");
    return SUCCESS;
}

int hipDeviceGetPCIBusId(char *text, int length, int ordinal) {
    snprintf(text, length, "0000:%02x:00.0", 5 + ordinal);
    return SUCCESS;
}

int hipDeviceSynchronize(void) {
    return lost ? fail(ILLEGAL_ADDRESS) : captured_stream ? fail(CAPTURE_UNSUPPORTED) : SUCCESS;
}

int hipStreamSynchronize(void *stream) { return lost ? fail(ILLEGAL_ADDRESS) : SUCCESS; }

int hipMemGetInfo(size_t *free, size_t *total) {
    *total = MEMORY_BYTES;
    *free = MEMORY_BYTES - used[device];
    return SUCCESS;
}

int hipMalloc(void **address, size_t nbytes) {
    if (captured_stream && capture_mode != CAPTURE_RELAXED) return fail(CAPTURE_UNSUPPORTED);
    if (nbytes > MEMORY_BYTES - used[device] || posix_memalign(address, 256, nbytes)) return fail(OUT_OF_MEMORY);
    memset(*address, 0xFF, nbytes);
    Block *block = new_object("live allocations", sizeof *block);
    pthread_mutex_lock(&lock);
    *block = (Block){*address, nbytes, device, blocks};
    blocks = block;
    pthread_mutex_unlock(&lock);
    used[device] += nbytes;
    return SUCCESS;
}

int hipFree(void *address) {
    pthread_mutex_lock(&lock);
    Block **link = &blocks;
    while (*link && (*link)->start != address) link = &(*link)->next;
    Block *block = *link;
    if (block) *link = block->next;
    pthread_mutex_unlock(&lock);
    REQUIRE_OR(INVALID_VALUE, block);
    used[block->device] -= block->nbytes;
    free(address);
    return free_object("live allocations", block);
}

int hipMemcpy(void *destination, const void *source, size_t nbytes, int kind) {
    if (captured_stream) return fail(CAPTURE_IMPLICIT);
    memmove(destination, source, nbytes);
    return SUCCESS;
}

int hipMemcpyAsync(void *destination, const void *source, size_t nbytes, int kind, void *stream) {
    REQUIRE_OR(INVALID_VALUE, kind == DEVICE_TO_DEVICE && on_device(destination, nbytes) && on_device(source, nbytes));
    memmove(destination, source, nbytes);
    return launch(stream, 2), SUCCESS;
}

int hipMemsetAsync(void *address, int byte, size_t nbytes, void *stream) {
    REQUIRE_OR(INVALID_VALUE, !nbytes || on_device(address, nbytes));
    memset(address, byte, nbytes);
    return launch(stream, 2), SUCCESS;
}

/* Any address serves as a stream. */
int hipStreamBeginCapture(void *stream, int mode) { return captured_stream = stream, SUCCESS; }

int hipStreamEndCapture(void *stream, void **graph) { return captured_stream = NULL, SUCCESS; }

int hipStreamIsCapturing(void *stream, int *status) {
    if (captured_stream && !stream) return fail(CAPTURE_IMPLICIT);
    return *status = stream && stream == captured_stream, SUCCESS;
}

int hipThreadExchangeStreamCaptureMode(int *mode) {
    int previous = capture_mode;
    capture_mode = *mode;
    return *mode = previous, SUCCESS;
}

int hipLaunchHostFunc(void *stream, void (*function)(void *), void *argument) { return function(argument), SUCCESS; }

int hipEventCreate(long **event) { return *event = new_object("live events", sizeof **event), SUCCESS; }

int hipEventDestroy(long *event) { return free_object("live events", event); }

int hipEventRecord(long *event, void *stream) { return *event = clock_ns, SUCCESS; }

int hipEventElapsedTime(float *milliseconds, long *start, long *stop) {
    return *milliseconds = (*stop - *start) / 1e6, SUCCESS;
}
