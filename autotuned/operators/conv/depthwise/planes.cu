// Channels first. A tile is several whole planes or a band of one plane's rows. Either is one range of memory, which
// moves through shared memory 16 bytes at a time however small or odd the rows are.
// A block's tiles lie a multiple of the channel count apart, so that each thread keeps to one filter.

constexpr bool DIRECT = false;
#include "sweep.cuh"
#include "filters.cuh"

struct Tiling {
    int planes, segments;  // in a tile; blockIdx.y picks the band
    int out_buffer;        // its offset in shared memory, in elements
};

extern __shared__ __align__(16) T buffers[];

constexpr int CHUNK = 16 / sizeof(T);

INLINE void start_chunk_fetch(T* shared, const T* global) {
#if __CUDA_ARCH__ >= 800
    unsigned address = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" : : "r"(address), "l"(global) : "memory");
#else
    *(uint4*)shared = *(const uint4*)global;
#endif
}

INLINE void finish_fetches() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" : : : "memory");
#endif
    __syncthreads();
}

// Rows from `low` up to `high` of some planes, which a buffer holds at the alignment that they have in the tensor.
struct Range {
    i64 base;        // the element of the tensor at the buffer's start
    int begin, end;  // in the buffer
    int origin;      // where the first plane's row 0 would be in the buffer

    INLINE Range(int plane, int planes, int height, int width, int low, int high) {
        i64 start = ((i64)plane * height + low) * width;
        begin = start & (CHUNK - 1);
        base = start - begin;
        end = begin + ((planes - 1) * height + high - low) * width;
        origin = begin - low * width;
    }

    INLINE void fetch(T* buffer, const T* __restrict__ tensor) const {
        const T* source = tensor + base;
        cover([&](int i) { start_chunk_fetch(buffer + i, source + i); }, [&](int i) { buffer[i] = source[i]; });
    }

    INLINE void write(const T* buffer, T* __restrict__ tensor) const {
        T* target = tensor + base;
        cover(
            [&](int i) { *(uint4*)(target + i) = *(const uint4*)(buffer + i); },
            [&](int i) { target[i] = buffer[i]; }
        );
    }

  private:
    template <class Chunk, class Element>
    INLINE void cover(Chunk chunk, Element element) const {
        int head_end = min(begin ? CHUNK : 0, end), tail = max(end & -CHUNK, head_end), thread = threadIdx.x;
#pragma unroll 2
        for (int i = head_end + thread * CHUNK; i < tail; i += blockDim.x * CHUNK) chunk(i);
        int i = thread < CHUNK ? begin + thread : tail + thread - CHUNK;
        if (i < (thread < CHUNK ? head_end : end)) element(i);
    }
};

// The tile that starts at a plane, and the thread's place in it.
struct Tile {
    const Geometry& g;
    const Tiling& t;
    int first;

    INLINE bool exists() const { return first < g.images * g.channels; }
    INLINE Tile next() const { return {g, t, first + (int)gridDim.x * t.planes}; }
    INLINE int planes() const { return min(t.planes, g.images * g.channels - first); }
    INLINE int top() const { return blockIdx.y * t.segments * g.rows; }
    INLINE int end() const { return min(top() + t.segments * g.rows, g.out_height); }
    INLINE int own_plane() const { return threadIdx.x / g.strips / t.segments; }

    INLINE Range inputs() const {
        InputRows rows(g, top(), end());
        return {first, planes(), g.in_height, g.in_width, rows.low, rows.high};
    }
    INLINE Range outputs() const {
        return {first, planes(), g.out_height, g.out_width, top(), end()};
    }
    INLINE Segment own_segment() const {
        int segment = blockIdx.y * t.segments + threadIdx.x / g.strips % t.segments;
        return Segment(g, threadIdx.x % g.strips, segment, own_plane() >= planes());
    }
    INLINE T* own_inputs() const {
        return buffers + (inputs().origin + own_plane() * g.in_height * g.in_width);
    }
    INLINE T* own_outputs() const {
        return buffers + (t.out_buffer + outputs().origin + own_plane() * g.out_height * g.out_width);
    }
};

#if WEIGHT_GRADIENT
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS)
depthwise(const T* __restrict__ dy, const T* __restrict__ x, float* __restrict__ parts, Geometry g, Tiling t) {
    const Tile first{g, t, (int)blockIdx.x * t.planes};
    Taps sums = {};
#pragma unroll 1
    for (Tile tile = first; tile.exists(); tile.first = tile.next().first) {
        __syncthreads();
        tile.inputs().fetch(buffers, x);
        tile.outputs().fetch(buffers + t.out_buffer, dy);
        finish_fetches();
        correlate_segment(g, tile.own_segment(), tile.own_inputs(), tile.own_outputs(), 1, sums);
    }
    i64 band_planes = min((int)gridDim.x * t.planes, g.images * g.channels);
    float* part = parts + (blockIdx.y * band_planes + first.first) * TAPS;
    store_sums<true>(sums, t.planes, t.segments * g.strips, first.planes(), (float*)buffers, part);
}
#else
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS) depthwise(
    const T* __restrict__ in, const T* __restrict__ w, T* __restrict__ out, const T* __restrict__ biases, Geometry g,
    Tiling t
) {
    Tile tile{g, t, (int)blockIdx.x * t.planes};
    tile.inputs().fetch(buffers, in);
    unsigned channel = (unsigned)tile.first % g.channels, own = min(tile.own_plane(), t.planes - 1);
    float bias[] = {biases ? widen(biases[(channel + own) % g.channels]) : 0};
    Taps weights;
    load_filters(g, w, channel, t.planes, own, (float*)(buffers + t.out_buffer), weights);
#pragma unroll 1
    for (; tile.exists(); tile.first = tile.next().first) {
        finish_fetches();
        filter_segment(g, tile.own_segment(), tile.own_inputs(), tile.own_outputs(), 1, weights, bias);
        __syncthreads();
        if (tile.next().exists()) tile.next().inputs().fetch(buffers, in);
        tile.outputs().write(buffers + t.out_buffer, out);
    }
}
#endif
