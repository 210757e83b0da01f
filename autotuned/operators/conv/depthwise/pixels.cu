// Channels last. Neighbouring threads take neighbouring channels, so they read and write device memory directly.
// A block is `workers` groups of `lanes` threads; blockIdx.x picks its channels, and workers take segments in turn.

constexpr bool DIRECT = true;
#include "sweep.cuh"
#include "filters.cuh"

struct Tiling {
    int lanes, workers, segments;
};

extern __shared__ float staged[];

struct Channels {
    int first, count, own;  // the block's, and the thread's place among them

    INLINE Channels(const Geometry& g, const Tiling& t)
        : first(blockIdx.x * t.lanes * VECTOR),
          count(min(t.lanes * VECTOR, g.channels - first)),
          own(threadIdx.x % t.lanes * VECTOR) {}
};

// Calls work(segment, offset of the input image, offset of the output image). Idle threads go through the motions.
template <class Work>
INLINE void for_each_segment(
    const Geometry& g, const Tiling& t, const Channels& channels, Work work
) {
    unsigned worker = threadIdx.x / t.lanes, items = g.images * t.segments * g.strips;
    bool idle = worker >= t.workers || channels.own >= channels.count;
#pragma unroll 1
    for (unsigned first = blockIdx.y * t.workers; first < items; first += gridDim.y * t.workers) {
        unsigned item = first + worker, band = item / g.strips, image = band / t.segments;
        Segment segment(g, item - band * g.strips, band - image * t.segments, idle || item >= items);
        i64 channel = channels.first + channels.own;
        work(
            segment, (i64)image * (g.in_height * g.in_width * g.channels) + channel,
            (i64)image * (g.out_height * g.out_width * g.channels) + channel
        );
    }
}

#if WEIGHT_GRADIENT
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
depthwise(const T* __restrict__ dy, const T* __restrict__ x, float* __restrict__ parts, Geometry g, Tiling t) {
    Channels channels(g, t);
    Taps sums = {};
    for_each_segment(g, t, channels, [&](const Segment& segment, i64 x_offset, i64 dy_offset) {
        correlate_segment(g, segment, x + x_offset, dy + dy_offset, g.channels, sums);
    });
    float* part = parts + ((i64)blockIdx.y * g.channels + channels.first) * TAPS;
    store_sums<false>(sums, t.lanes, t.workers, channels.count / VECTOR, staged, part);
}
#else
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) depthwise(
    const T* __restrict__ in, const T* __restrict__ w, T* __restrict__ out, const T* __restrict__ biases, Geometry g,
    Tiling t
) {
    Channels channels(g, t);
    int own = min(channels.own, channels.count - VECTOR);
    float bias[VECTOR];
#pragma unroll
    for (int v = 0; v < VECTOR; v++) bias[v] = biases ? widen(biases[channels.first + own + v]) : 0;
    Taps weights;
    load_filters(g, w, channels.first, channels.count, own, staged, weights);
    for_each_segment(g, t, channels, [&](const Segment& segment, i64 in_offset, i64 out_offset) {
        filter_segment(g, segment, in + in_offset, out + out_offset, g.channels, weights, bias);
    });
}
#endif
