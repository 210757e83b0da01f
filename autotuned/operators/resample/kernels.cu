// Each output is a weighted sum of inputs, by a table of taps for each axis. Gradients are sums of the same kind, so
// nothing is scattered. A tensor is images of depth x height rows, and a row is width x channels elements. With
// channels first, each plane is an image of one channel.
//
// Where a pixel's channels fill a vector, a thread does all of its sums directly. Otherwise the work is STAGED: a block
// sums whole rows along depth and height, which it can read as vectors, and then sums along them in shared memory.

#include "packed.cuh"
#include "quotient.cuh"

constexpr int THREADS = 256;
// A thread has so many taps in flight along each axis: DEEP, which is 0 for flat images, TALL and WIDE.
constexpr int LAYERS = DEEP ? DEEP : 1, ROWS = LAYERS * TALL;

struct alignas(8) Tap {
    int index;  // negative past an output's last tap
    float weight;
};

struct Axis {
    const Tap* taps;
    Divisor outputs;
    int inputs, count;

    INLINE Tap tap(int number, int output) const {
        if (number >= count) return {-1, 0};
        const int2 bits = __ldg((const int2*)taps + number * (int)outputs.value + output);
        return {bits.x, __int_as_float(bits.y)};
    }
};

struct Geometry {
    Axis depth, height, width;
    Divisor channels;
    Divisor reads, writes;  // the accesses that make up a row of the input, and of the output
    int rows, block_rows;   // of the output
};

// The sums for BATCH rows from `first_row` on, of WIDTH elements from `x` on. Unless STAGED, they are those of one
// column. Starting from -0 keeps the sign of a zero that is merely copied.
INLINE void gather(const T* __restrict__ x, const Geometry& g, int first_row, int column, float (&sums)[BATCH][WIDTH]) {
    const int row_length = g.reads.value * WIDTH, channels = g.channels.value;
    const T* images[BATCH];
    int layers[BATCH], lines[BATCH];
    UNROLLED(b, BATCH) {
        const int row = min(first_row + b, g.rows - 1), layer = quotient(row, g.height.outputs);
        const int image = DEEP ? quotient(layer, g.depth.outputs) : layer;
        lines[b] = row - layer * (int)g.height.outputs.value, layers[b] = layer - image * (int)g.depth.outputs.value;
        images[b] = x + (i64)image * (g.depth.inputs * g.height.inputs * row_length);
        UNROLLED(i, WIDTH) sums[b][i] = -0.0f;
    }
#pragma unroll 1
    for (int deep = 0; deep < (DEEP ? g.depth.count : 1); deep += LAYERS) {
#pragma unroll 1
        for (int down = 0; down < g.height.count; down += TALL) {
            Tap rows[BATCH][ROWS];
            UNROLLED(b, BATCH) UNROLLED(h, ROWS) {
                const Tap layer = DEEP ? g.depth.tap(deep + h / TALL, layers[b]) : Tap{0, 1};
                const Tap line = g.height.tap(down + h % TALL, lines[b]);
                const int start = (layer.index * g.height.inputs + line.index) * row_length;
                rows[b][h] = {(layer.index | line.index) < 0 ? -1 : start, layer.weight * line.weight};
            }
#pragma unroll 1
            for (int across = 0; across < (STAGED ? 1 : g.width.count); across += WIDE) {
                Tap pixels[WIDE];
                UNROLLED(w, WIDE) pixels[w] = STAGED ? Tap{0, 1} : g.width.tap(across + w, column);
                auto exists = [&](int b, int h, int w) { return (rows[b][h].index | pixels[w].index) >= 0; };
                Packed<T, WIDTH> read[BATCH][ROWS][WIDE] = {};
                UNROLLED(b, BATCH) UNROLLED(h, ROWS) UNROLLED(w, WIDE) if (exists(b, h, w))
                    read[b][h][w] = Packed<T, WIDTH>::read(images[b] + (rows[b][h].index + pixels[w].index * channels));
                UNROLLED(b, BATCH) UNROLLED(h, ROWS) UNROLLED(w, WIDE) {
                    const float weight = exists(b, h, w) ? rows[b][h].weight * pixels[w].weight : -0.0f;
                    UNROLLED(i, WIDTH) sums[b][i] += weight * read[b][h][w][i];
                }
            }
        }
    }
}

#if STAGED

extern __shared__ float4 staged[];

// A thread writes STORED neighbouring elements in each of BAND rows. The rows share their taps, and so do each
// TOGETHER elements, which are channels of one pixel. A PLANAR image has one channel.
extern "C" __global__ void __launch_bounds__(THREADS) resample(const T* __restrict__ x, T* __restrict__ y, Geometry g) {
    const int first_row = blockIdx.x * g.block_rows, reads = g.reads.value, writes = g.writes.value;
    const int row_length = reads * WIDTH, channels = PLANAR ? 1 : g.channels.value;
    for (int item = threadIdx.x; item < g.block_rows / BATCH * reads; item += THREADS) {
        const int batch = quotient(item, g.reads), element = (item - batch * reads) * WIDTH;
        float sums[BATCH][WIDTH];
        gather(x + element, g, first_row + batch * BATCH, 0, sums);
        UNROLLED(b, BATCH) {
            float* row = (float*)staged + (batch * BATCH + b) * row_length + element;
            UNROLLED(i, WIDTH % 4) row[i] = sums[b][i];
            UNROLLED(i, WIDTH / 4) {
                const float* four = sums[b] + 4 * i;
                ((float4*)row)[i] = make_float4(four[0], four[1], four[2], four[3]);
            }
        }
    }
    __syncthreads();
    for (int item = threadIdx.x; item < g.block_rows / BAND * writes; item += THREADS) {
        const int band = quotient(item, g.writes), element = (item - band * writes) * STORED;
        const float* rows = (const float*)staged + band * BAND * row_length;
        float sums[BAND][STORED];
        UNROLLED(group, STORED / TOGETHER) {
            const int first = element + group * TOGETHER, column = PLANAR ? first : quotient(first, g.channels);
            const int channel = PLANAR ? 0 : first - column * channels;
            UNROLLED(b, BAND) UNROLLED(i, TOGETHER) sums[b][group * TOGETHER + i] = -0.0f;
            for (int across = 0; across < (ALL_TAPS ? ALL_TAPS : g.width.count); ++across) {
                const Tap pixel = g.width.tap(across, column);
                if (pixel.index >= 0) UNROLLED(b, BAND) {
                        const auto read =
                            Packed<float, TOGETHER>::read(rows + b * row_length + pixel.index * channels + channel);
                        UNROLLED(i, TOGETHER) sums[b][group * TOGETHER + i] += pixel.weight * read[i];
                }
            }
        }
        const int row = first_row + band * BAND;
        T* target = y + (i64)row * (writes * STORED) + element;
        UNROLLED(b, BAND)
            if (row + b < g.rows) Packed<T, STORED>::rounded(sums[b]).write(target + b * (writes * STORED));
    }
}

#else

extern "C" __global__ void __launch_bounds__(THREADS) resample(const T* __restrict__ x, T* __restrict__ y, Geometry g) {
    const i64 thread = (i64)blockIdx.x * THREADS + threadIdx.x, batch = quotient(thread, g.writes);
    if (batch * BATCH >= g.rows) return;
    const int row = batch * BATCH, element = int(thread - batch * g.writes.value) * WIDTH,
              column = quotient(element, g.channels);
    float sums[BATCH][WIDTH];
    gather(x + (element - column * (int)g.channels.value), g, row, column, sums);
    UNROLLED(b, BATCH)
        if (row + b < g.rows)
            Packed<T, WIDTH>::rounded(sums[b]).write(y + (row + b) * g.writes.value * WIDTH + element);
}

#endif
