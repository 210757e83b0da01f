// What the hook shares with autotuned's extension modules. native_run.pxd and sightings.pxi declare the same structs.
#pragma once

#include <cstdint>

namespace autotuned {

constexpr int MOST_POINTERS = 12, MOST_SCALARS = 4;

struct Arguments {
    uintptr_t pointers[MOST_POINTERS];
    uintptr_t workspace, stream;
    double scalars[MOST_SCALARS];
    int pointer_count, scalar_count;
};

struct Outcome {
    void* failed;
    int status;
};

using Launcher = Outcome (*)(void* plan, const Arguments*);

struct Sighted {
    void* sighting;
    double began;
    int wakes, is_new;
};

// bridge.py fills this in. None of the functions needs the GIL.
struct Shared {
    void* sightings;
    Sighted (*sight)(void* sightings, const int64_t* words, int length, int has_route);
    void (*note_stock_call)(Sighted, double least_seconds, void* counters, int problems);
    void (*count_call)(void* slot, void* running, int hit);
    const volatile int64_t *epoch, *step;
    int* forward_has_run;
    int32_t (*current_stream)(int32_t device, void** stream);
    int64_t large_bytes;
};

inline Shared shared;

// Of one operator on one platform. bridge.py fills it in, and translation.py explains it.
struct Traits {
    int64_t number, place, gpu, is_forward, stock_may_be_wrong, masked_parts, has_stand_in;
    int64_t is_light, least_bytes, skips_uniform, skips_varying;
};

}  // namespace autotuned
