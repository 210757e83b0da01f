// Log-softmax and its gradient. A block sums a row front to back, and writes its results back to front. So the second
// pass starts on what is still in L2, and ends on the `held` runs that the first left in shared memory.

#include "packed.cuh"

constexpr int MOST_THREADS = 1024, WARP = 32, DEPTH = WIDTH == 1 ? 8 : 4;
using Run = Packed<T, WIDTH>;

INLINE float lowest() { return __uint_as_float(0xff800000); }

// Forward, it sums exp(x - most). Backward it sums dy, and `most` stays 0.
struct Sum {
    float most, total;

    // A row may begin with nothing but -inf, and taking that from itself would give NaN.
    INLINE float base() const { return most == lowest() ? 0 : most; }

    INLINE void raise_to(float other) {
        const float before = most;
        most = fmaxf(most, other), total *= __expf(before - base());
    }

    INLINE void merge(Sum other) {
        if (FORWARD) raise_to(other.most), other.raise_to(most);
        total += other.total;
    }

    INLINE void merge_across_warp() {
        UNROLLED(level, 5) merge({__shfl_xor_sync(~0u, most, 1 << level), __shfl_xor_sync(~0u, total, 1 << level)});
    }

    INLINE void add(const Run& run) {
        if (FORWARD) {
            float largest = run[0];
            UNROLLED(i, WIDTH) largest = fmaxf(largest, run[i]);
            raise_to(largest);
        }
        UNROLLED(i, WIDTH) total += FORWARD ? __expf(run[i] - base()) : run[i];
    }
};

extern __shared__ uint4 shared[];

// `first` is x forward, and dy backward.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) log_softmax(
    const T* __restrict__ first, const T* __restrict__ y, T* __restrict__ out, int runs, int held) {
    __shared__ Sum of_warps[MOST_THREADS / WARP];
    const i64 row = (i64)blockIdx.x * runs * WIDTH;
    const int threads = blockDim.x, own = threadIdx.x;
    Sum sum = {FORWARD ? lowest() : 0, 0};
    for (int start = own; start < runs; start += DEPTH * threads) {
        Run read[DEPTH];
        UNROLLED(d, DEPTH) read[d] = Run::read(first + row + min(start + d * threads, runs - 1) * WIDTH);
        UNROLLED(d, DEPTH) if (const int run = start + d * threads; run < runs) {
            sum.add(read[d]);
            if (run < held) ((Run*)shared)[run] = read[d];
        }
    }
    sum.merge_across_warp();
    if (own % WARP == 0) of_warps[own / WARP] = sum;
    __syncthreads();
    sum = own % WARP < threads / WARP ? of_warps[own % WARP] : Sum{FORWARD ? lowest() : 0, 0};
    sum.merge_across_warp();
    const float log_total = FORWARD ? logf(sum.total) : 0;

    for (int start = own + (runs - 1) / threads * threads; start >= 0; start -= DEPTH * threads) {
        Run read[DEPTH] = {}, results[DEPTH] = {};
        UNROLLED(d, DEPTH) if (const int run = start - d * threads; run >= 0 && run < runs) {
            read[d] = run < held ? ((const Run*)shared)[run] : Run::read(first + row + run * WIDTH);
            if (!FORWARD) results[d] = Run::read(y + row + run * WIDTH);
        }
        UNROLLED(d, DEPTH) if (const int run = start - d * threads; run >= 0 && run < runs) {
            float values[WIDTH];
            UNROLLED(i, WIDTH)
                values[i] = FORWARD ? read[d][i] - sum.most - log_total : read[d][i] - expf(results[d][i]) * sum.total;
            Run::rounded(values).write(out + row + run * WIDTH);
        }
    }
}
