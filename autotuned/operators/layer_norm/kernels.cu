// Layer norm, which reads each row once. A row of a block's threads holds it, in UNITS units a thread.
// Those threads are a power of two up to a warp, or whole warps. A unit is 16 bytes if VECTORS, else an element.
// Unless CENTRED, the mean is taken to be 0 and there is no bias, which makes it RMS norm.

#include "vectors.cuh"
#include "total.cuh"

constexpr int WIDTH = VECTORS ? VECTOR : 1;
#if VECTORS
using Unit = uint4;
#else
using Unit = T;
#endif

#include "rows.cuh"

INLINE void read_or(const Unit* vector, int column, Acc absent, Values& values) {
    if (vector) return unpack(vector[column], values);
    UNROLLED(i, WIDTH) values[i] = absent;
}

#if FORWARD

extern "C" __global__ void __launch_bounds__(MOST_THREADS) layer_norm(
    const Unit* __restrict__ x, const Unit* __restrict__ weight, const Unit* __restrict__ bias, Unit* __restrict__ y,
    Acc* means, Acc* inv_stds, i64 rows, int columns, double eps) {
    const i64 row = (i64)blockIdx.x * blockDim.y + threadIdx.y;
    const int end = row < rows ? columns : 0;
    Unit held[UNITS] = {};
    UNROLLED(u, UNITS) if (column_of(u) < end) held[u] = x[row * columns + column_of(u)];

    Values values, scales, shifts;
    Acc sum[1] = {}, squares[1] = {};
    UNROLLED(u, UNITS) {
        unpack(held[u], values);
        UNROLLED(i, WIDTH) sum[0] += values[i];
    }
    if (CENTRED) sum_along_row(sum);
    const Acc mean = CENTRED ? sum[0] / (columns * WIDTH) : 0;
    UNROLLED(u, UNITS) if (column_of(u) < end) {
        unpack(held[u], values);
        UNROLLED(i, WIDTH) squares[0] += (values[i] - mean) * (values[i] - mean);
    }
    sum_along_row(squares);
    const Acc inv_std = rsqrt(squares[0] / (columns * WIDTH) + (Acc)eps);

    UNROLLED(u, UNITS) if (column_of(u) < end) {
        unpack(held[u], values);
        read_or(weight, column_of(u), 1, scales), read_or(bias, column_of(u), 0, shifts);
        UNROLLED(i, WIDTH) values[i] = (values[i] - mean) * inv_std * scales[i] + shifts[i];
        pack(held[u], values);
        write(y + row * columns + column_of(u), held[u]);
    }
    if (!end || threadIdx.x) return;
    inv_stds[row] = inv_std;
    if (CENTRED) means[row] = mean;
}

#else

// With SUMS, each block leaves its part of the weight's gradient in `parts`, and then its part of the bias's.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) layer_norm(
    const Unit* __restrict__ dy, const Unit* __restrict__ x, const Acc* __restrict__ means,
    const Acc* __restrict__ inv_stds, const Unit* __restrict__ weight, Unit* __restrict__ dx, Acc* parts, i64 rows,
    int columns) {
    Values dweight[UNITS] = {}, dbias[UNITS] = {};
    for (i64 first = (i64)blockIdx.x * blockDim.y; first < rows; first += (i64)gridDim.x * blockDim.y) {
        const i64 row = first + threadIdx.y;
        const int end = row < rows ? columns : 0;
        const Acc mean = CENTRED && end ? means[row] : 0, inv_std = end ? inv_stds[row] : 0;
        Unit held_dy[UNITS] = {}, held_x[UNITS] = {};
        UNROLLED(u, UNITS) if (column_of(u) < end) {
            held_dy[u] = dy[row * columns + column_of(u)], held_x[u] = x[row * columns + column_of(u)];
        }

        Values gradients, values, scales;
        auto widened = [&](int u) {
            unpack(held_dy[u], gradients), unpack(held_x[u], values), read_or(weight, column_of(u), 1, scales);
            UNROLLED(i, WIDTH) values[i] = (values[i] - mean) * inv_std;
        };
        Acc sums[2] = {};
        UNROLLED(u, UNITS) if (column_of(u) < end) {
            widened(u);
            UNROLLED(i, WIDTH) {
                sums[0] += gradients[i] * scales[i], sums[1] += gradients[i] * scales[i] * values[i];
                dbias[u][i] += gradients[i], dweight[u][i] += gradients[i] * values[i];
            }
        }
        sum_along_row(sums);
        const Acc offset = CENTRED ? sums[0] / (columns * WIDTH) : 0, slope = sums[1] / (columns * WIDTH);
        UNROLLED(u, UNITS) if (column_of(u) < end) {
            widened(u);
            UNROLLED(i, WIDTH) values[i] = (gradients[i] * scales[i] - offset - values[i] * slope) * inv_std;
            pack(held_x[u], values);
            write(dx + row * columns + column_of(u), held_x[u]);
        }
    }
    if (!SUMS) return;
    write_part(dweight, columns, parts + 2ll * blockIdx.x * columns * WIDTH);
    if (CENTRED) write_part(dbias, columns, parts + (2ll * blockIdx.x + 1) * columns * WIDTH);
}

extern "C" __global__ void __launch_bounds__(TOTAL_THREADS) total(
#if CENTRED
    const Acc* source, T* dweight, T* dbias, i64 parts, i64 size, i64 pitch) {
    add_parts(source + blockIdx.y * size, blockIdx.y ? dbias : dweight, parts, size, pitch);
#else
    const Acc* source, T* dweight, i64 parts, i64 size, i64 pitch) {
    add_parts(source, dweight, parts, size, pitch);
#endif
}

#endif
