// Sums over a tensor of IN that is three loops: see Nest in problem.py. A thread reads WIDTH elements at a time.
//
// A long sum is split into parts. Each leaves its result in `partial`, and `total` adds them up in a fixed order.

#include "packed.cuh"
#include "quotient.cuh"
#include "total.cuh"

constexpr int THREADS = 256, DEPTH = 8;
using Run = Packed<IN, WIDTH>;

struct Nest {
    i64 inner, middle_stride, outer_stride, outputs;
    Divisor middle;
    Divisor pieces;  // into which the inner loop is cut
    i64 piece;       // the elements of each
    i64 count;       // of all the pieces
    float scale;
};

// Adds up `runs` runs that lie `step` elements apart, element by element.
INLINE void add_runs(const IN* first, i64 step, int runs, float (&sums)[WIDTH]) {
#pragma unroll 1
    for (; runs > 0; runs -= DEPTH, first += DEPTH * step) {
        Run read[DEPTH] = {};
        UNROLLED(run, DEPTH) if (run < runs) read[run] = Run::read(first + run * step);
        UNROLLED(i, WIDTH) {
            float batch = 0;
            UNROLLED(run, DEPTH) batch += read[run][i];
            sums[i] += batch;
        }
    }
}

INLINE void hand_in(float sum, i64 part, i64 output, const Nest& nest, T* out, float* partial) {
    if (partial) partial[part * nest.outputs + output] = sum * nest.scale;
    else narrow(out[output], sum * nest.scale);
}

#if SUMS_INNER

// A row of the block's threads, which is a power of two up to a warp, takes one piece.
extern "C" __global__ void __launch_bounds__(THREADS) sum(const IN* __restrict__ x, T* out, float* partial, Nest nest) {
    const i64 number = (i64)blockIdx.x * blockDim.y + threadIdx.y;
    const i64 row = quotient(number, nest.pieces), piece = number - row * nest.pieces.value;
    const i64 outer = quotient(row, nest.middle), output = row - outer * nest.middle.value;
    const i64 start = piece * nest.piece + threadIdx.x * WIDTH;
    const int step = blockDim.x * WIDTH, left = min((piece + 1) * nest.piece, nest.inner) - start;
    float sums[WIDTH] = {}, sum = 0;
    if (number < nest.count && left > 0)
        add_runs(x + outer * nest.outer_stride + output * nest.middle_stride + start, step, (left + step - 1) / step,
                 sums);
    UNROLLED(i, WIDTH) sum += sums[i];
    for (int distance = blockDim.x / 2; distance; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (number < nest.count && threadIdx.x == 0)
        hand_in(sum, outer * nest.pieces.value + piece, output, nest, out, partial);
}

#else

// A block takes one piece, and its rows of threads share one of gridDim.y interleaved parts of the middle loop.
extern "C" __global__ void __launch_bounds__(THREADS) sum(const IN* __restrict__ x, T* out, float* partial, Nest nest) {
    __shared__ float of_threads[THREADS * WIDTH];
    const i64 outer = quotient((i64)blockIdx.x, nest.pieces),
              start = (blockIdx.x - outer * nest.pieces.value) * nest.piece;
    const int first = blockIdx.y * blockDim.y + threadIdx.y, rows = gridDim.y * blockDim.y;
    const int piece = nest.piece, left = nest.middle.value - first;
    float sums[WIDTH] = {};
    if (start + threadIdx.x * WIDTH < nest.inner && left > 0) {
        const IN* own = x + outer * nest.outer_stride + first * nest.middle_stride + start + threadIdx.x * WIDTH;
        add_runs(own, rows * nest.middle_stride, (left + rows - 1) / rows, sums);
    }
    UNROLLED(i, WIDTH) of_threads[threadIdx.y * piece + threadIdx.x * WIDTH + i] = sums[i];
    __syncthreads();
    const int column = threadIdx.y * blockDim.x + threadIdx.x;
    if (column >= piece || start + column >= nest.inner) return;
    float sum = 0;
    for (int row = 0; row < blockDim.y; ++row) sum += of_threads[row * piece + column];
    hand_in(sum, blockIdx.y, outer * nest.inner + start + column, nest, out, partial);
}

#endif

extern "C" __global__ void __launch_bounds__(TOTAL_THREADS)
    total(const float* partial, T* out, i64 parts, i64 size, i64 pitch) {
    add_parts(partial, out, parts, size, pitch);
}
