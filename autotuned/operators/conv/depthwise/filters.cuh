// Moves whole filters between memory and the threads' registers, by way of shared memory so that accesses coalesce.

// The block stages `count` filters from channel `first` on, wrapping around; a thread takes VECTOR from `own` on.
INLINE void load_filters(
    const Geometry& g, const T* __restrict__ w, int first, int count, int own, float* staged, Taps& weights
) {
    constexpr int BATCH = TAPS < 13 ? TAPS : 13;
    unsigned total = g.channels * TAPS, source = (first * TAPS + threadIdx.x) % total, step = blockDim.x % total;
#pragma unroll 1
    for (int start = threadIdx.x; start < count * TAPS; start += BATCH * blockDim.x) {
        T batch[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++) {
            batch[i] = w[source];
            source = min(source + step, source + step - total);
        }
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (start + i * blockDim.x < count * TAPS) {
                int index = start + i * blockDim.x;
                staged[g.flipped ? count * TAPS - 1 - index : index] = widen(batch[i]);
            }
    }
    __syncthreads();
    // Staging backwards has flipped each filter, and also the order of the channels.
#pragma unroll
    for (int v = 0; v < VECTOR; v++) {
        const float* filter = staged + (g.flipped ? count - 1 - own - v : own + v) * TAPS;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) weights[tap / TAPS_W][tap % TAPS_W][v] = filter[tap];
    }
}

// Thread member * groups + group, or group * members + member if ADJACENT, holds a part of a group's sums.
// Writes the whole sums of the first `kept` groups, as filters.
template <bool ADJACENT>
INLINE void store_sums(
    const Taps& sums, int groups, int members, int kept, float* staged, float* __restrict__ out
) {
#pragma unroll
    for (int v = 0; v < VECTOR; v++) {
        __syncthreads();
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) staged[threadIdx.x * TAPS + tap] = sums[tap / TAPS_W][tap % TAPS_W][v];
        __syncthreads();
#pragma unroll 1
        for (int i = threadIdx.x; i < kept * TAPS; i += blockDim.x) {
            int group = i / TAPS, tap = i % TAPS;
            const float* parts = staged + group * (ADJACENT ? members : 1) * TAPS + tap;
            float sum = 0;
#pragma unroll 4
            for (int member = 0; member < members; member++) sum += parts[member * (ADJACENT ? 1 : groups) * TAPS];
            out[(group * VECTOR + v) * TAPS + tap] = sum;
        }
    }
}

#if WEIGHT_GRADIENT
#include "total.cuh"

extern "C" __global__ void __launch_bounds__(TOTAL_THREADS) total(
    const float* source, T* dw, i64 parts, i64 size, i64 pitch) {
    add_parts(source, dw, parts, size, pitch);
}
#endif
