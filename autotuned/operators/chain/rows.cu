// Chains around a layer norm. A row of a block's threads holds a row of x, in UNITS runs a thread, so it is read once.

#include "total.cuh"
#include "links.cuh"

constexpr int WIDTH = RUN;
#include "../layer_norm/rows.cuh"

// A run of a vector, whose elements may be wider than those of the data.
template <class Element>
INLINE void read_or(const Element* vector, int column, float absent, Floats& values) {
    constexpr int PIECE = RUN * sizeof(Element) > 16 ? RUN / 2 : RUN;
    UNROLLED(i, RUN) values[i] = absent;
    if (vector) UNROLLED(piece, RUN / PIECE) {
        const auto run = Packed<Element, PIECE>::read(vector + column * RUN + piece * PIECE);
        UNROLLED(i, PIECE) values[piece * PIECE + i] = run[i];
    }
}

INLINE void keep_parameters(const Kept& kept, const PARAMETER* weight, const PARAMETER* bias) {
    if (blockIdx.x || !kept.values) return;
    for (int at = threadIdx.y * blockDim.x + threadIdx.x; at < kept.channels; at += blockDim.x * blockDim.y)
        kept.weight(at) = weight ? widen(weight[at]) : 1, kept.bias(at) = bias ? widen(bias[at]) : 0;
}

#if FORWARD

// With a residual, one launch sums and another applies.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) pass(
    OPERANDS, i64 rows, int columns, int sums, double eps, double leak) {
    const Kept copies{kept, columns * RUN, rows};
    const i64 row = (i64)blockIdx.x * blockDim.y + threadIdx.y;
    const int end = row < rows ? columns : 0;
    auto offset = [&](int u) { return (row * columns + column_of(u)) * RUN; };
    Run<X> held[UNITS] = {};
    UNROLLED(u, UNITS) if (column_of(u) < end) held[u] = Run<X>::read(x + offset(u));

    Floats values, scales, shifts;
    float centre = 0, inverse = 0;
    if (!ADDS || sums) {
        float sum[1] = {}, squares[1] = {};
        UNROLLED(u, UNITS) {
            cast(held[u], values);
            UNROLLED(i, RUN) sum[0] += values[i];
        }
        sum_along_row(sum);
        centre = sum[0] / (columns * RUN);
        UNROLLED(u, UNITS) if (column_of(u) < end) {
            cast(held[u], values);
            UNROLLED(i, RUN) squares[0] += (values[i] - centre) * (values[i] - centre);
        }
        sum_along_row(squares);
        inverse = rsqrt(squares[0] / (columns * RUN) + (float)eps);
        if (end && !threadIdx.x) mean[row] = copies.mean(row) = centre, inv_std[row] = copies.inv_std(row) = inverse;
        keep_parameters(copies, weight, bias);
        if (ADDS) return;
    } else if (end) {
        centre = copies.mean(row), inverse = copies.inv_std(row);
    }

    UNROLLED(u, UNITS) if (column_of(u) < end) {
        Run<T> residual;
        if (ADDS) {
            residual = Run<T>::read(other + offset(u));
            read_or(&copies.weight(0), column_of(u), 1, scales), read_or(&copies.bias(0), column_of(u), 0, shifts);
        } else {
            read_or(weight, column_of(u), 1, scales), read_or(bias, column_of(u), 0, shifts);
        }
        cast(held[u], values);
        UNROLLED(i, RUN) values[i] = Affine{centre, inverse * scales[i], shifts[i]}(values[i]);
        finish(values, residual, leak, y + offset(u));
    }
}

#else

// Each block leaves its part of the weight's gradient in `parts`, and then its part of the bias's.
extern "C" __global__ void __launch_bounds__(MOST_THREADS) pass(
    OPERANDS, float* parts, i64 rows, int columns, double leak) {
    const Operands o GATHERED;
    const Kept copies{kept, columns * RUN, rows}, forward{o.forward_kept, columns * RUN, rows};
    Floats weight_sums[UNITS] = {}, bias_sums[UNITS] = {};
    keep_parameters(copies, weight, nullptr);
    for (i64 first = (i64)blockIdx.x * blockDim.y; first < rows; first += (i64)gridDim.x * blockDim.y) {
        const i64 row = first + threadIdx.y;
        const int end = row < rows ? columns : 0;
        auto offset = [&](int u) { return (row * columns + column_of(u)) * RUN; };
        const float centre = end ? mean[row] : 0, inverse = end ? inv_std[row] : 0;
        if (kept && end && !threadIdx.x) copies.mean(row) = centre, copies.inv_std(row) = inverse;
        Incoming incoming[UNITS];
        Run<X> held[UNITS];
        UNROLLED(u, UNITS) if (column_of(u) < end)
            incoming[u].read(o, offset(u)), held[u] = Run<X>::read(x + offset(u));

        Floats gradients, values, scales, shifts;
        auto widened = [&](int u) {
            cast(held[u], values);
            if (RECOMPUTES) {
                read_or(&forward.weight(0), column_of(u), 1, scales);
                read_or(&forward.bias(0), column_of(u), 0, shifts);
            }
            auto norm = [&](int i) {
                return Affine{forward.mean(row), forward.inv_std(row) * scales[i], shifts[i]}(values[i]);
            };
            incoming[u].gradient(norm, leak, gradients);
            read_or(weight, column_of(u), 1, scales);
            UNROLLED(i, RUN) values[i] = (values[i] - centre) * inverse;
        };
        float sums[2] = {};
        UNROLLED(u, UNITS) if (column_of(u) < end) {
            widened(u);
            UNROLLED(i, RUN) {
                sums[0] += gradients[i] * scales[i], sums[1] += gradients[i] * scales[i] * values[i];
                bias_sums[u][i] += gradients[i], weight_sums[u][i] += gradients[i] * values[i];
            }
            if constexpr (WRITES_G) Run<T>::rounded(gradients).write(o.g + offset(u));
        }
        sum_along_row(sums);
        const float shift = sums[0] / (columns * RUN), slope = sums[1] / (columns * RUN);
        UNROLLED(u, UNITS) if (column_of(u) < end) {
            widened(u);
            UNROLLED(i, RUN) values[i] = (gradients[i] * scales[i] - shift - values[i] * slope) * inverse;
            finish(values, dx + offset(u));
        }
    }
    write_part(weight_sums, columns, parts + 2ll * blockIdx.x * columns * RUN);
    write_part(bias_sums, columns, parts + (2ll * blockIdx.x + 1) * columns * RUN);
}

#endif

extern "C" __global__ void __launch_bounds__(TOTAL_THREADS) total(
    const float* source, T* dweight, T* dbias, i64 parts, i64 size, i64 pitch) {
    if (T* out = blockIdx.y ? dbias : dweight) add_parts(source + blockIdx.y * size, out, parts, size, pitch);
}
