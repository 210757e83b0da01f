/* Handles and the tuning policy. Built with OLD_RELEASE, the library lacks the policy. */
#include "double.h"

#include <stdlib.h>
#include <strings.h>

static Set perf_db; /* the problems whose kernel parameters are tuned */

const char *miopenGetErrorString(int status) {
    return status == NOT_IMPLEMENTED ? "miopenStatusNotImplemented" : "miopenStatusBadParm";
}

int miopenGetVersion(size_t *major, size_t *minor, size_t *patch) {
    *major = 3, *minor = OLD_RELEASE ? 1 : 5, *patch = 0;
    return SUCCESS;
}

/* A handle is not thread-safe. */
bool enter(Handle *handle) { return !atomic_flag_test_and_set(&handle->busy); }

void leave(Handle **handle) { atomic_flag_clear(&(*handle)->busy); }

int miopenCreateWithStream(Handle **handle, void *stream) {
    count(__func__);
    *handle = new_object("live handles", sizeof **handle);
    **handle = (Handle){.device = current_device(), .policy = POLICY_NONE, .stream = stream};
    return SUCCESS;
}

int miopenDestroy(Handle *handle) {
    REQUIRE(handle && enter(handle));
    free(handle->invokers.items);
    return free_object("live handles", handle);
}

int miopenSetStream(Handle *handle, void *stream) {
    ENTER(handle);
    handle->stream = stream;
    return SUCCESS;
}

#if !OLD_RELEASE
int miopenGetTuningPolicy(Handle *handle, int *policy) {
    ENTER(handle);
    REQUIRE(policy);
    *policy = handle->policy;
    return SUCCESS;
}

int miopenSetTuningPolicy(Handle *handle, int policy) {
    ENTER(handle);
    REQUIRE(policy >= POLICY_NONE && policy <= DB_CLEAN);
    count("policy set to %d", policy);
    handle->policy = policy;
    return SUCCESS;
}
#endif

uint64_t hash(uint64_t seed, const void *bytes, size_t nbytes) {
    for (size_t at = 0; at < nbytes; at++) seed = (seed ^ ((const uint8_t *)bytes)[at]) * 0x100000001B3 + 1;
    return seed;
}

static int enforced_policy(void) {
    const char *names[] = {"NONE", "DB_UPDATE", "SEARCH", "SEARCH_DB_UPDATE", "DB_CLEAN"};
    const char *value = getenv("MIOPEN_FIND_ENFORCE");
    for (int policy = POLICY_NONE; value && policy <= DB_CLEAN; policy++)
        if (atoi(value) == policy || !strcasecmp(value, names[policy - 1])) return policy;
    return POLICY_NONE;
}

/* What the policy does when a kernel is prepared. `asked` is Find's exhaustiveSearch. */
void consult_solver(Handle *handle, const char *kind, uint64_t problem, bool asked) {
    int policy = handle->policy == POLICY_NONE ? enforced_policy() : handle->policy;
    bool again = policy == SEARCH_DB_UPDATE || (policy == DB_UPDATE && asked);
    if (policy == DB_CLEAN) {
        count("%s cleaned", kind);
        set_remove(&perf_db, problem);
    } else if (again || ((asked || policy == SEARCH) && !set_has(&perf_db, problem))) {
        count("%s tuned", kind);
        set_add(&perf_db, problem);
    }
}
