// The part of CUDA C++ that our portable kernels use. Blocks run one after another, and their threads take turns.

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __forceinline__ inline
#define __global__
#define __launch_bounds__(...)
#define __shared__ static
#define div divide  // the C library has one

struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) int2 { int x, y; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(16) float4 { float x, y, z, w; };
inline uint2 make_uint2(unsigned x, unsigned y) { return {x, y}; }
inline uint4 make_uint4(unsigned x, unsigned y, unsigned z, unsigned w) { return {x, y, z, w}; }
inline float4 make_float4(float x, float y, float z, float w) { return {x, y, z, w}; }

template <class Value> Value min(Value a, Value b) { return b < a ? b : a; }
template <class Value> Value max(Value a, Value b) { return a < b ? b : a; }
template <class Value> Value sqrt(Value value) { return __builtin_sqrt(value); }
template <class Value> Value rsqrt(Value value) { return 1 / sqrt(value); }
template <class Value> Value __ldg(const Value* address) { return *address; }
template <class Value> void __stwb(Value* address, Value value) { *address = value; }
inline float fmaxf(float a, float b) { return __builtin_fmaxf(a, b); }
#define fmaf __builtin_fmaf
#define erff __builtin_erff
#define logf __builtin_logf
#define expf __builtin_expf
#define __expf __builtin_expf
inline float __fdividef(float a, float b) { return a / b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
double __hiloint2double(int, int);
int __double2hiint(double), __double2loint(double);
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned long long bytes = (unsigned long long)high << 32 | low, word = 0;
    for (int i = 0; i < 4; ++i) word |= (bytes >> 8 * (selectors >> 4 * i & 7) & 255) << 8 * i;
    return word;
}

static struct { unsigned x, y, z; } threadIdx, blockIdx, blockDim, gridDim;
static void* dynamic_shared;

namespace emulation {

enum State { READY, AT_BARRIER, DONE };
static struct { ucontext_t context; State state; float offered; } threads[1024];
static ucontext_t scheduler;
static unsigned current;
static void (*body)();

static void pause(State state) { threads[current].state = state, swapcontext(&threads[current].context, &scheduler); }

// Each warp runs on, a lane at a time between its shuffles, until it is at the block's barrier.
static void run_block() {
    constexpr int STACK = 64 << 10;
    static char* stacks = (char*)malloc(1024 * STACK);
    const unsigned count = blockDim.x * blockDim.y;
    for (unsigned i = 0; i < count; ++i) {
        if (!threads[i].context.uc_stack.ss_sp) getcontext(&threads[i].context);
        threads[i].context.uc_stack = {stacks + i * STACK, 0, STACK}, threads[i].state = AT_BARRIER;
        makecontext(&threads[i].context, [] { body(), pause(DONE); }, 0);
    }
    for (bool alive = true; std::exchange(alive, false);) {
        for (unsigned i = 0; i < count; ++i)
            if (threads[i].state == AT_BARRIER) threads[i].state = READY, alive = true;
        for (unsigned first = 0; first < count; first += 32)
            for (bool moved = true; std::exchange(moved, false);)
                for (current = first; current < min(first + 32, count); ++current) {
                    if (threads[current].state != READY) continue;
                    threadIdx = {current % blockDim.x, current / blockDim.x}, moved = true;
                    swapcontext(&scheduler, &threads[current].context);
                }
    }
}

template <auto kernel, class... Args>
void launch(void (*)(Args...), const unsigned* grid, const unsigned* block, unsigned shared_bytes, void** given) {
    static void** arguments;
    arguments = given, gridDim = {grid[0], grid[1]}, blockDim = {block[0], block[1]},
    dynamic_shared = malloc(shared_bytes);
    body = [] {
        []<size_t... i>(std::index_sequence<i...>) {
            kernel(*(Args*)arguments[i]...);
        }(std::index_sequence_for<Args...>());
    };
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x)
            memset(dynamic_shared, 255, shared_bytes), run_block();
    free(dynamic_shared);
}

}  // namespace emulation

inline void __syncthreads() { emulation::pause(emulation::AT_BARRIER); }

inline float __shfl_xor_sync(unsigned, float value, int distance) {
    using namespace emulation;
    threads[current].offered = value, pause(READY);
    value = threads[current ^ distance].offered, pause(READY);
    return value;
}

#define LAUNCHER(kernel)                                                                                \
    extern "C" void launch_##kernel(const unsigned* grid, const unsigned* block, unsigned shared_bytes, \
                                    void** given) {                                                     \
        emulation::launch<kernel>(kernel, grid, block, shared_bytes, given);                            \
    }
