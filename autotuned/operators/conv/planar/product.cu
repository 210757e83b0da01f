// A 1x1 convolution with channels first, as one product over all images, whatever the alignment of their planes.
//
//   forward          y  = w    times x        The weights are planes too: one image, with a row for each filter.
//   data gradient    dx = w.T  times dy
//   weight gradient  dw = dy   times x.T
//
// A block makes a tile of TILE_ROWS by TILE_COLUMNS, and four warps 64 rows of it. A weight gradient's grid may have
// several rows of blocks, each of which sums a part of the terms.

constexpr int THREADS = 2 * TILE_ROWS, TERMS = 64, SLAB_BYTES = 64 * 128;

#include "divisor.cuh"
#include "total.cuh"
#include "hopper.cuh"
#include "tiles.cuh"

constexpr bool OF_DATA = DIRECTION == 1, OF_WEIGHTS = DIRECTION == 2;
// The tensor cores call a factor transposed if its terms run down the rows.
constexpr bool LEFT_TRANSPOSED = OF_DATA, RIGHT_TRANSPOSED = !OF_WEIGHTS;
constexpr int LEFT_WIDTH = OF_WEIGHTS ? PLANE_WIDTH : 8, OUT_WIDTH = OF_WEIGHTS ? 8 : PLANE_WIDTH;
using Left = Tile<LEFT_TRANSPOSED ? TERMS : TILE_ROWS, LEFT_TRANSPOSED ? TILE_ROWS : TERMS, LEFT_WIDTH>;
using Right = Tile<RIGHT_TRANSPOSED ? TERMS : TILE_COLUMNS, RIGHT_TRANSPOSED ? TILE_COLUMNS : TERMS, PLANE_WIDTH>;
using Out = Tile<TILE_ROWS, TILE_COLUMNS, OUT_WIDTH>;
using Sums = float[TILE_COLUMNS / 2];

struct Geometry {
    Planes left, right, out;
    unsigned tiles_down, steps;  // of TERMS terms, in one part
};

// A thread has two neighbouring sums in every eighth column of two rows. Calls `visit(row, column, the two)`.
template <class Visit>
INLINE void each_pair(const Sums& sums, Visit visit) {
    const unsigned row = threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, column = threadIdx.x % 4 * 2;
#pragma unroll
    for (int pair = 0; pair < TILE_COLUMNS / 4; ++pair)
        visit(row + pair % 2 * 8, column + pair / 2 * 8, sums[2 * pair], sums[2 * pair + 1]);
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) product(
    const T* left, const T* right, T* out, float* parts, Geometry geometry) {
    extern __shared__ __align__(1024) char stages[];
    const i64 top = blockIdx.x % geometry.tiles_down * TILE_ROWS;
    const i64 first = (i64)(blockIdx.x / geometry.tiles_down) * TILE_COLUMNS;

    auto stage_of = [&](unsigned step) { return stages + step % STAGES * (Left::BYTES + Right::BYTES); };
    Left lefts;
    Right rights;
    // Lone elements wait in registers until the next call, so odd planes need three stages.
    auto load = [&](unsigned step) {
        if (step > 0 && step <= geometry.steps)
            lefts.end_load(stage_of(step - 1)), rights.end_load(stage_of(step - 1) + Left::BYTES);
        if (step < geometry.steps) {
            const i64 term = ((i64)blockIdx.y * geometry.steps + step) * TERMS;
            char *left_tile = stage_of(step), *right_tile = left_tile + Left::BYTES;
            lefts.begin_load(
                left_tile, left, geometry.left, LEFT_TRANSPOSED ? term : top, LEFT_TRANSPOSED ? top : term);
            rights.begin_load(
                right_tile, right, geometry.right, RIGHT_TRANSPOSED ? term : first, RIGHT_TRANSPOSED ? first : term);
        }
        end_group_of_copies();
    };

    Sums sums = {};
#pragma unroll 1
    for (unsigned step = 0; step < STAGES - 1; ++step) load(step);
#pragma unroll 1
    for (unsigned step = 0; step < geometry.steps; ++step) {
        await_copies<STAGES - 2>();
        const char* own_left = stage_of(step) + threadIdx.x / 128 * SLAB_BYTES;
        const char* all_right = stage_of(step) + Left::BYTES;
        if (PLANE_WIDTH > 1) load(step + STAGES - 1);
        pin(sums), begin_products();
#pragma unroll
        for (int term = 0; term < TERMS; term += 16) {
            multiply<LEFT_TRANSPOSED, RIGHT_TRANSPOSED>(
                sums, own_left + term * (LEFT_TRANSPOSED ? 128 : 2), all_right + term * (RIGHT_TRANSPOSED ? 128 : 2));
        }
        end_products();
        if (PLANE_WIDTH == 1) load(step + STAGES - 1);  // so many instructions that they would hold the products up
        await_products(), pin(sums);
    }

    const Planes& planes = geometry.out;
    if (OF_WEIGHTS && gridDim.y > 1) {
        float* part = parts + (blockIdx.y * planes.rows + top) * planes.columns + first;
        return each_pair(sums, [&](unsigned row, unsigned column, float one, float other) {
            if (top + row < planes.rows && first + column < planes.columns)
                __stwb((float2*)(part + row * planes.columns + column), make_float2(one, other));
        });
    }
    __syncthreads();
    each_pair(sums, [&](unsigned row, unsigned column, float one, float other) {
        *(unsigned*)(stages + Out::place(row, column)) = narrow_pair(T(), one, other);
    });
    __syncthreads();
    Out::store(stages, out, planes, top, first);
}

extern "C" __global__ void __launch_bounds__(TOTAL_THREADS) total(
    const float* source, T* out, i64 parts, i64 size, i64 pitch) {
    add_parts(source, out, parts, size, pitch);
}
