// Convolution from its definition, for problems that nothing else takes. Every problem is given three spatial axes.
// With `flags`, the kernels are repair.py's second pass, and compute only the results that are not finite.

#include "vectors.cuh"

constexpr int THREADS = 256, RANK = 3;

struct Tensor {
    i64 sizes[2 + RANK], strides[2 + RANK];

    __device__ i64 size() const { return sizes[0] * sizes[1] * plane(); }
    __device__ i64 plane() const { return sizes[2] * sizes[3] * sizes[4]; }
    __device__ i64 coordinate(i64 offset, int axis) const { return offset / strides[axis] % sizes[axis]; }
    __device__ i64 offset(i64 a, i64 b, const i64 (&position)[RANK]) const {
        i64 within = position[0] * strides[2] + position[1] * strides[3] + position[2] * strides[4];
        return a * strides[0] + b * strides[1] + within;
    }
    __device__ bool holds(const i64 (&position)[RANK]) const {
        bool inside = true;
        for (int axis = 0; axis < RANK; ++axis) inside &= position[axis] >= 0 && position[axis] < sizes[2 + axis];
        return inside;
    }
    __device__ void locate(i64 offset, i64 (&position)[RANK]) const {
        for (int axis = 0; axis < RANK; ++axis) position[axis] = coordinate(offset, 2 + axis);
    }
    // The position that comes `index` places into a plane.
    __device__ void unravel(i64 index, i64 (&position)[RANK]) const {
        for (int axis = RANK - 1; axis >= 0; --axis) position[axis] = index % sizes[2 + axis], index /= sizes[2 + axis];
    }
};

struct Geometry {
    Tensor x, w, y;
    i64 stride[RANK], padding[RANK], dilation[RANK];
    i64 filters;  // in each group

    // Where in x a tap falls for an output position, and whether that is inside.
    __device__ bool reads(const i64 (&position)[RANK], const i64 (&tap)[RANK], i64 (&input)[RANK]) const {
        for (int a = 0; a < RANK; ++a) input[a] = position[a] * stride[a] + tap[a] * dilation[a] - padding[a];
        return x.holds(input);
    }
};

__device__ Acc dot(const T* a, i64 a_step, const T* b, i64 b_step, i64 length) {
    Acc sum = 0;
#pragma unroll 4
    for (i64 i = 0; i < length; ++i) sum += widen(a[i * a_step]) * widen(b[i * b_step]);
    return sum;
}

// Each of the FLAGS blocks writes one flag.
extern "C" __global__ void __launch_bounds__(2 * THREADS) notice(const T* values, float* flags, i64 size) {
    const i64 first = (i64)blockIdx.x * blockDim.x + threadIdx.x, vectors = size / VECTOR;
    Acc zero = 0, unpacked[VECTOR];  // it stays 0 unless it meets an infinity or a NaN
#pragma unroll 4
    for (i64 vector = first; vector < vectors; vector += FLAGS * 2 * THREADS) {
        unpack(((const uint4*)values)[vector], unpacked);
        UNROLLED(i, VECTOR) zero += 0 * unpacked[i];
    }
    if (vectors * VECTOR + first < size) zero += 0 * widen(values[vectors * VECTOR + first]);
    const bool found = __syncthreads_or(zero != 0);
    if (threadIdx.x == 0) flags[blockIdx.x] = found;
}

INLINE bool has_work(const float* flags) {
    bool found = !flags;
    if (flags) UNROLLED(i, FLAGS / THREADS) found |= flags[i * THREADS + threadIdx.x] != 0;
    return __syncthreads_or(found);
}

INLINE bool is_right_already(const float* flags, const T* result) { return flags && isfinite(widen(*result)); }

extern "C" __global__ void __launch_bounds__(THREADS) forward(
    const T* x, const T* w, T* y, const float* flags, Geometry g) {
    if (!has_work(flags)) return;
    for (i64 at = (i64)blockIdx.x * THREADS + threadIdx.x; at < g.y.size(); at += (i64)gridDim.x * THREADS) {
        if (is_right_already(flags, y + at)) continue;
        i64 n = g.y.coordinate(at, 0), k = g.y.coordinate(at, 1), first = k / g.filters * g.w.sizes[1];
        i64 position[RANK], tap[RANK], input[RANK];
        g.y.locate(at, position);
        Acc sum = 0;
        for (i64 index = 0; index < g.w.plane(); ++index) {
            g.w.unravel(index, tap);
            if (!g.reads(position, tap, input)) continue;
            const T *xs = x + g.x.offset(n, first, input), *ws = w + g.w.offset(k, 0, tap);
            sum += dot(xs, g.x.strides[1], ws, g.w.strides[1], g.w.sizes[1]);
        }
        narrow(y[at], sum);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) backward_data(
    const T* dy, const T* w, T* dx, const float* flags, Geometry g) {
    if (!has_work(flags)) return;
    for (i64 at = (i64)blockIdx.x * THREADS + threadIdx.x; at < g.x.size(); at += (i64)gridDim.x * THREADS) {
        if (is_right_already(flags, dx + at)) continue;
        i64 n = g.x.coordinate(at, 0), c = g.x.coordinate(at, 1);
        i64 first = c / g.w.sizes[1] * g.filters, inner = c % g.w.sizes[1];
        i64 position[RANK], tap[RANK], input[RANK];
        g.x.locate(at, input);
        Acc sum = 0;
        for (i64 index = 0; index < g.w.plane(); ++index) {
            g.w.unravel(index, tap);
            bool on_grid = true;
            for (int a = 0; a < RANK; ++a) {
                i64 scaled = input[a] + g.padding[a] - tap[a] * g.dilation[a];
                position[a] = scaled / g.stride[a], on_grid &= scaled % g.stride[a] == 0;
            }
            if (!on_grid || !g.y.holds(position)) continue;
            const T *dys = dy + g.y.offset(n, first, position), *ws = w + g.w.offset(first, inner, tap);
            sum += dot(dys, g.y.strides[1], ws, g.w.strides[0], g.filters);
        }
        narrow(dx[at], sum);
    }
}

// A block for each weight. Its sums can be millions of terms long, so they are doubles.
extern "C" __global__ void __launch_bounds__(THREADS) backward_weight(
    const T* dy, const T* x, T* dw, const float* flags, Geometry g) {
    if (!has_work(flags)) return;
    __shared__ double sums[THREADS];
    for (i64 at = blockIdx.x; at < g.w.size(); at += gridDim.x) {
        if (is_right_already(flags, dw + at)) continue;
        i64 k = g.w.coordinate(at, 0), c = k / g.filters * g.w.sizes[1] + g.w.coordinate(at, 1);
        i64 position[RANK], tap[RANK], input[RANK];
        g.w.locate(at, tap);
        double sum = 0;
        for (i64 index = threadIdx.x; index < g.y.plane(); index += THREADS) {
            g.y.unravel(index, position);
            if (!g.reads(position, tap, input)) continue;
            const T *dys = dy + g.y.offset(0, k, position), *xs = x + g.x.offset(0, c, input);
            sum += dot(dys, g.y.strides[0], xs, g.x.strides[0], g.y.sizes[0]);
        }
        for (int half = THREADS / 2; half > 0; half /= 2) {
            if (threadIdx.x >= half && threadIdx.x < 2 * half) sums[threadIdx.x] = sum;
            __syncthreads();
            if (threadIdx.x < half) sum += sums[threadIdx.x + half];
        }
        if (threadIdx.x == 0) narrow(dw[at], Acc(sum));
        __syncthreads();
    }
}
