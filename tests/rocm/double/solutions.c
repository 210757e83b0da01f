/* Find, the solutions and running them. The find database lasts as long as the process. */
#include "convolution.h"

#include <string.h>

enum { GEMM = 0, DIRECT = 1, WINOGRAD = 3, IMPLICIT_GEMM = 5, FIND_NORMAL = 1 };

typedef struct {
    float time;
    size_t workspace;
    uint64_t id;
    int algorithm;
} Solution;

typedef struct {
    int algorithm;
    float time;
    size_t workspace;
} Performance;

/* The fastest first. Only Find discovers Winograd, and the implicit GEMM's weight gradient adds atomically. */
static const struct {
    uint64_t ids[3];
    int algorithm;
    double microseconds;
} SOLVERS[] = {
    {{53, 53, 53}, WINOGRAD, 200},
    {{107, 108, 110}, IMPLICIT_GEMM, 400},
    {{91, 98, 102}, GEMM, 800},
    {{85, 86, 87}, DIRECT, 20000},
};
enum { SOLVER_COUNT = sizeof SOLVERS / sizeof *SOLVERS };

static Set find_db;

static uint64_t key(const Problem *problem, int solver) {
    uint64_t seed = hash(4 * solver + problem->direction, &problem->convolution->geometry, sizeof(Geometry));
    return hash(hash(seed, problem->x, sizeof(Tensor)), problem->w, sizeof(Tensor));
}

/* Under this key, a handle knows which solver Find chose for an algorithm. */
static uint64_t found_key(const Problem *problem, int solver) { return ~key(problem, solver); }

static bool applies(const Problem *problem, int solver) {
    const Geometry *geometry = &problem->convolution->geometry;
    switch (SOLVERS[solver].algorithm) {
    case WINOGRAD:
        return geometry->rank == 2 && geometry->stride[0] * geometry->stride[1] == 1 && problem->w->shape[3] == 3;
    case IMPLICIT_GEMM:
        return geometry->groups == 1 && !(problem->direction == BACKWARD_WEIGHTS && problem->convolution->deterministic);
    case GEMM:
        return dense(problem->x, false) && dense(problem->w, false) && dense(problem->y, false);
    }
    return true;
}

static size_t workspace_of(const Problem *problem, int solver) {
    int algorithm = SOLVERS[solver].algorithm;
    return algorithm == GEMM ? 4 * elements(problem->x) + 4 : algorithm == WINOGRAD ? 16 * elements(problem->y) : 0;
}

static int solver_of(const Problem *problem, uint64_t id) {
    for (int solver = 0; solver < SOLVER_COUNT; solver++)
        if (SOLVERS[solver].ids[problem->direction] == id && applies(problem, solver)) return solver;
    return -1;
}

static int best_stored(const Problem *problem) {
    for (int solver = 0; solver < SOLVER_COUNT; solver++)
        if (applies(problem, solver) && set_has(&find_db, key(problem, solver))) return solver;
    return -1;
}

static bool answers_from_store(const Problem *problem) {
    return problem->convolution->find_mode != FIND_NORMAL && best_stored(problem) >= 0;
}

static int check_memory(const Problem *problem, void *workspace, size_t nbytes) {
    REQUIRE(holds(problem->x, problem->x_data) && holds(problem->w, problem->w_data));
    REQUIRE(holds(problem->y, problem->y_data));
    REQUIRE(nbytes ? on_device(workspace, nbytes) : !workspace);
    return SUCCESS;
}

static int find_workspace(Handle *handle, const Problem *problem, size_t *nbytes) {
    *nbytes = 0;
    for (int solver = 0; solver < SOLVER_COUNT; solver++)
        if (applies(problem, solver) && workspace_of(problem, solver) > *nbytes) *nbytes = workspace_of(problem, solver);
    if (answers_from_store(problem)) *nbytes = workspace_of(problem, best_stored(problem));
    return SUCCESS;
}

static int find(Handle *handle, const Problem *problem, int most, int *returned, Performance *results, void *workspace,
                size_t nbytes, bool exhaustive) {
    REQUIRE(most > 0 && returned && results && !check_memory(problem, workspace, nbytes));
    count("Find");
    if (exhaustive) count("exhaustive Find");
    int stored = answers_from_store(problem) ? best_stored(problem) : -1;
    /* Nor does it measure what the handle has already prepared. */
    bool known = best_stored(problem) >= 0 && set_has(&handle->invokers, key(problem, best_stored(problem)));
    if (stored < 0 && !known) {
        count("Find measured");
        consult_solver(handle, "convolution", key(problem, 0), exhaustive);
        convolve(problem);
    }
    size_t wanted;
    find_workspace(handle, problem, &wanted);
    *returned = 0;
    for (int solver = 0; solver < SOLVER_COUNT; solver++) {
        size_t needed = workspace_of(problem, solver);
        if (stored >= 0 ? solver != stored : !applies(problem, solver) || needed > nbytes) continue;
        if (nbytes >= wanted) set_add(&find_db, key(problem, solver));
        set_add(&handle->invokers, key(problem, solver));
        set_add(&handle->invokers, found_key(problem, solver));
        if (*returned < most)
            results[(*returned)++] = (Performance){SOLVERS[solver].algorithm, SOLVERS[solver].microseconds / 1e3, needed};
    }
    return SUCCESS;
}

static int list(Handle *handle, const Problem *problem, size_t most, size_t *returned, Solution *solutions) {
    REQUIRE(most > 0 && returned && solutions);
    bool stored = best_stored(problem) >= 0;
    *returned = 0;
    for (int solver = 0; solver < SOLVER_COUNT && *returned < most; solver++) {
        int algorithm = SOLVERS[solver].algorithm;
        if (applies(problem, solver) && (stored ? set_has(&find_db, key(problem, solver)) : algorithm != WINOGRAD))
            solutions[(*returned)++] = (Solution){SOLVERS[solver].microseconds / 1e3, workspace_of(problem, solver),
                                                  SOLVERS[solver].ids[problem->direction], algorithm};
    }
    return SUCCESS;
}

static int solution_workspace(Handle *handle, const Problem *problem, uint64_t id, size_t *nbytes) {
    REQUIRE(solver_of(problem, id) >= 0);
    return *nbytes = workspace_of(problem, solver_of(problem, id)), SUCCESS;
}

static int compile(Handle *handle, const Problem *problem, uint64_t id) {
    REQUIRE(solver_of(problem, id) >= 0);
    return set_add(&handle->invokers, key(problem, solver_of(problem, id))), SUCCESS;
}

static int immediate(Handle *handle, const Problem *problem, void *workspace, size_t nbytes, uint64_t id) {
    int solver = solver_of(problem, id);
    REQUIRE(solver >= 0 && nbytes >= workspace_of(problem, solver) && !check_memory(problem, workspace, nbytes));
    if (!set_has(&handle->invokers, key(problem, solver))) count("compiled while running");
    set_add(&handle->invokers, key(problem, solver));
    count("solution %lu", id);
    if (handle->policy != POLICY_NONE) count("ran under a policy");
    if (workspace) memset(workspace, 0xEE, workspace_of(problem, solver));
    convolve(problem);
    return launch(handle->stream, SOLVERS[solver].microseconds), SUCCESS;
}

static int by_algorithm(Handle *handle, const Problem *problem, int algorithm, void *workspace, size_t nbytes) {
    int solver = 0;
    while (solver < SOLVER_COUNT && SOLVERS[solver].algorithm != algorithm) solver++;
    REQUIRE_OR(UNKNOWN_ERROR, solver < SOLVER_COUNT && set_has(&handle->invokers, found_key(problem, solver)));
    return immediate(handle, problem, workspace, nbytes, SOLVERS[solver].ids[problem->direction]);
}

/* The exported calls. Each names its tensors x, w and y, in the order that the header gives them. */
#define CALL(direction, function, ...)                                       \
    {                                                                        \
        ENTER(handle, __func__);                                             \
        Problem problem = {direction, convolution, x, w, y, x_data, w_data, y_data}; \
        return validate(&problem) ? BAD_PARM : function(handle, &problem, __VA_ARGS__); \
    }
#define SHAPES(a, b, out) Handle *handle, Tensor *a, Tensor *b, Convolution *convolution, Tensor *out
#define DATA(name) Tensor *name, void *name##_data
#define TENSORS(a, b, out) Handle *handle, DATA(a), DATA(b), Convolution *convolution, DATA(out)

/* For the calls that take no data. */
static void *const x_data, *const w_data, *const y_data;

#define EXPORT(Name, direction, first, second, a, b, out)                                                            \
    int miopenConvolution##Name##GetWorkSpaceSize(SHAPES(a, b, out), size_t *nbytes)                                 \
        CALL(direction, find_workspace, nbytes)                                                                      \
    int miopenFindConvolution##Name##Algorithm(TENSORS(first, second, out), int most, int *returned,                 \
                                               Performance *results, void *workspace, size_t nbytes, bool exhaustive) \
        CALL(direction, find, most, returned, results, workspace, nbytes, exhaustive)                                \
    int miopenConvolution##Name##GetSolution(SHAPES(a, b, out), size_t most, size_t *returned, Solution *solutions)  \
        CALL(direction, list, most, returned, solutions)                                                             \
    int miopenConvolution##Name##GetSolutionWorkspaceSize(SHAPES(a, b, out), uint64_t id, size_t *nbytes)            \
        CALL(direction, solution_workspace, id, nbytes)                                                              \
    int miopenConvolution##Name##CompileSolution(SHAPES(a, b, out), uint64_t id) CALL(direction, compile, id)        \
    int miopenConvolution##Name##Immediate(TENSORS(a, b, out), void *workspace, size_t nbytes, uint64_t id)          \
        CALL(direction, immediate, workspace, nbytes, id)                                                            \
    int miopenConvolution##Name(Handle *handle, float *alpha, DATA(first), DATA(second), Convolution *convolution,   \
                                int algorithm, float *beta, DATA(out), void *workspace, size_t nbytes)               \
        CALL(direction, by_algorithm, algorithm, workspace, nbytes)

EXPORT(Forward, FORWARD, x, w, w, x, y)
EXPORT(BackwardData, BACKWARD_DATA, y, w, y, w, x)
EXPORT(BackwardWeights, BACKWARD_WEIGHTS, y, x, y, x, w)
