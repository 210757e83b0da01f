/* Convolutions: Find, the solutions and running them. The find database lasts as long as the process. */
#include "double.h"

#include <stdlib.h>
#include <string.h>

enum { GEMM = 0, DIRECT = 1, WINOGRAD = 3, IMPLICIT_GEMM = 5 };
enum { ATTRIBUTE_DETERMINISTIC = 1, ATTRIBUTE_MATH_TYPE = 3, FIND_NORMAL = 1 };

typedef struct {
    int padding[2], stride[2], dilation[2], groups;
} Geometry;

typedef struct {
    Geometry geometry;
    int deterministic, find_mode;
} Convolution;

typedef struct {
    const Tensor *w, *x;
    const Convolution *convolution;
    const Tensor *y;
} Problem;

typedef struct {
    float time;
    size_t workspace;
    uint64_t id;
    int algorithm;
} Solution;

/* The fastest first. Only a Find in the normal mode discovers Winograd. The implicit GEMM is not deterministic. */
static const struct {
    uint64_t id;
    int algorithm, microseconds, workspace_an_output;
} SOLVERS[] = {{53, WINOGRAD, 200, 16}, {107, IMPLICIT_GEMM, 400, 0}, {91, GEMM, 800, 4}, {85, DIRECT, 20000, 0}};

#define FOR_SOLVERS(solver, problem)                                          \
    for (int solver = 0; solver < sizeof SOLVERS / sizeof *SOLVERS; solver++) \
        if (SOLVERS[solver].algorithm != IMPLICIT_GEMM || !(problem).convolution->deterministic)

static Set find_db;

int miopenCreateConvolutionDescriptor(Convolution **convolution) {
    return *convolution = new_object("live descriptors", sizeof **convolution), SUCCESS;
}

int miopenDestroyConvolutionDescriptor(Convolution *convolution) {
    return free_object("live descriptors", convolution);
}

/* As the real one does, it resets the groups and the attributes. */
int miopenInitConvolutionNdDescriptor(Convolution *convolution, int rank, const int *padding, const int *stride,
                                      const int *dilation, int mode) {
    REQUIRE(rank == 2 && mode == 0);
    *convolution = (Convolution){{{padding[0], padding[1]}, {stride[0], stride[1]}, {dilation[0], dilation[1]}, 1}};
    return SUCCESS;
}

int miopenSetConvolutionGroupCount(Convolution *convolution, int groups) {
    return convolution->geometry.groups = groups, SUCCESS;
}

int miopenSetConvolutionAttribute(Convolution *convolution, int attribute, int value) {
    if (attribute == ATTRIBUTE_DETERMINISTIC) return convolution->deterministic = value, SUCCESS;
    REQUIRE(attribute == ATTRIBUTE_MATH_TYPE);
    count("math type %d", value);
    return OLD_RELEASE ? BAD_PARM : SUCCESS;
}

#if !OLD_RELEASE
int miopenSetConvolutionFindMode(Convolution *convolution, int mode) { return convolution->find_mode = mode, SUCCESS; }
#endif

static void convolve(Problem problem, const void *w_data, const void *x_data, void *y_data) {
    const Geometry *geometry = &problem.convolution->geometry;
    const int *xs = problem.x->shape, *ws = problem.w->shape, *ys = problem.y->shape;
    double *w = load(problem.w, w_data), *x = load(problem.x, x_data), *y = load(problem.y, NULL);
    for (int at = 0, taps = ws[1] * ws[2] * ws[3]; at < elements(problem.y); at++) {
        int filter = at / ys[3] / ys[2] % ys[1], image = at / ys[3] / ys[2] / ys[1];
        for (int tap = 0; tap < taps; tap++) {
            int channel = filter / (ws[0] / geometry->groups) * ws[1] + tap / ws[3] / ws[2];
            int row = at / ys[3] % ys[2] * geometry->stride[0] + tap / ws[3] % ws[2] * geometry->dilation[0];
            int column = at % ys[3] * geometry->stride[1] + tap % ws[3] * geometry->dilation[1];
            row -= geometry->padding[0], column -= geometry->padding[1];
            if (row >= 0 && row < xs[2] && column >= 0 && column < xs[3])
                y[at] += w[filter * taps + tap] * x[((image * xs[1] + channel) * xs[2] + row) * xs[3] + column];
        }
    }
    free(w), free(x), store(problem.y, y_data, y);
}

static uint64_t key(Problem problem, int solver) {
    uint64_t seed = hash(solver, &problem.convolution->geometry, sizeof(Geometry));
    return hash(hash(seed, problem.x, sizeof(Tensor)), problem.w, sizeof(Tensor));
}

static size_t workspace_of(Problem problem, int solver) {
    return SOLVERS[solver].workspace_an_output * elements(problem.y);
}

static int solver_of(Problem problem, uint64_t id) {
    FOR_SOLVERS(solver, problem) if (SOLVERS[solver].id == id) return solver;
    return -1;
}

static int best_stored(Problem problem) {
    FOR_SOLVERS(solver, problem) if (set_has(&find_db, key(problem, solver))) return solver;
    return -1;
}

static size_t most_workspace(Problem problem) {
    size_t most = 0;
    FOR_SOLVERS(solver, problem) if (workspace_of(problem, solver) > most) most = workspace_of(problem, solver);
    return most;
}

#define SHAPES Handle *handle, const Tensor *w, const Tensor *x, const Convolution *convolution, const Tensor *y
#define ENTER_PROBLEM \
    ENTER(handle);    \
    Problem problem = {w, x, convolution, y}
#define REQUIRE_MEMORY                                                   \
    REQUIRE(holds(w, w_data) && holds(x, x_data) && holds(y, y_data)); \
    REQUIRE(nbytes ? on_device(workspace, nbytes) : !workspace)

int miopenConvolutionForwardGetWorkSpaceSize(SHAPES, size_t *nbytes) {
    ENTER_PROBLEM;
    return *nbytes = most_workspace(problem), SUCCESS;
}

int miopenFindConvolutionForwardAlgorithm(Handle *handle, const Tensor *x, const void *x_data, const Tensor *w,
                                          const void *w_data, const Convolution *convolution, const Tensor *y,
                                          void *y_data, int most, int *returned, void *results, void *workspace,
                                          size_t nbytes, bool exhaustive) {
    ENTER_PROBLEM;
    REQUIRE_MEMORY;
    count("Find");
    if (exhaustive) count("exhaustive Find");
    /* A stored answer stands, unless the mode is normal and this handle has not prepared it. */
    bool normal = convolution->find_mode == FIND_NORMAL;
    int stored = best_stored(problem);
    if (stored >= 0 && (!normal || set_has(&handle->invokers, key(problem, stored)))) return SUCCESS;
    consult_solver(handle, "convolution", key(problem, 0), exhaustive);
    convolve(problem, w_data, x_data, y_data);
    FOR_SOLVERS(solver, problem) {
        if (workspace_of(problem, solver) > nbytes || (SOLVERS[solver].algorithm == WINOGRAD && !normal)) continue;
        if (nbytes >= most_workspace(problem)) set_add(&find_db, key(problem, solver));
        set_add(&handle->invokers, key(problem, solver));
    }
    return SUCCESS;
}

int miopenConvolutionForwardGetSolution(SHAPES, size_t most, size_t *returned, Solution *solutions) {
    ENTER_PROBLEM;
    *returned = 0;
    FOR_SOLVERS(solver, problem) {
        int algorithm = SOLVERS[solver].algorithm;
        if (best_stored(problem) >= 0 ? set_has(&find_db, key(problem, solver)) : algorithm != WINOGRAD)
            solutions[(*returned)++] = (Solution){0, workspace_of(problem, solver), SOLVERS[solver].id, algorithm};
    }
    return SUCCESS;
}

int miopenConvolutionForwardGetSolutionWorkspaceSize(SHAPES, uint64_t id, size_t *nbytes) {
    ENTER_PROBLEM;
    REQUIRE(solver_of(problem, id) >= 0);
    return *nbytes = workspace_of(problem, solver_of(problem, id)), SUCCESS;
}

int miopenConvolutionForwardCompileSolution(SHAPES, uint64_t id) {
    ENTER_PROBLEM;
    REQUIRE(solver_of(problem, id) >= 0);
    return set_add(&handle->invokers, key(problem, solver_of(problem, id))), SUCCESS;
}

int miopenConvolutionForwardImmediate(Handle *handle, const Tensor *w, const void *w_data, const Tensor *x,
                                      const void *x_data, const Convolution *convolution, const Tensor *y, void *y_data,
                                      void *workspace, size_t nbytes, uint64_t id) {
    ENTER_PROBLEM;
    REQUIRE_MEMORY;
    int solver = solver_of(problem, id);
    REQUIRE(solver >= 0 && nbytes >= workspace_of(problem, solver));
    if (!set_has(&handle->invokers, key(problem, solver))) count("compiled while running");
    set_add(&handle->invokers, key(problem, solver));
    count("solution %lu", id);
    if (handle->policy != POLICY_NONE) count("ran under a policy");
    if (workspace) memset(workspace, 0xEE, workspace_of(problem, solver));
    convolve(problem, w_data, x_data, y_data);
    return launch(handle->stream, SOLVERS[solver].microseconds), SUCCESS;
}
