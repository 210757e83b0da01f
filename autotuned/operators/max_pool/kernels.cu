// Max pooling of images with channels last. A thread takes WIDTH channels of ROWS cells, one below the other.
// Forward, a cell is an output. Backward, it is a stride's worth of the padded input, so that no two threads
// write the same gradient and each reads a window once. A volume is DEEP, and its layers are taken one after another.

#include "divisor.cuh"

constexpr int THREADS = 256;

struct Geometry {
    i64 threads;
    Divisor vectors, columns, bands, layers;  // of channels; of cells; of ROWS cells; of cells
    int channels, depth, height, width, out_depth, out_height, out_width, pad_d, pad_h, pad_w;
};

template <class Element>
struct alignas(sizeof(Element) * WIDTH < 16 ? sizeof(Element) * WIDTH : 16) Channels {
    Element of[WIDTH];
};

// A thread's first cell, and where its channels start in the image's first input and output pixel.
struct Place {
    int layer, row, column;
    i64 input, output;

    INLINE Place(const Geometry& g, i64 thread) {
        i64 cell = CHANNELS_LAST ? g.vectors.quotient(thread) : thread;
        i64 band = g.columns.quotient(cell), slab = g.bands.quotient(band);
        i64 image = DEEP ? g.layers.quotient(slab) : slab;
        int channel = CHANNELS_LAST ? int(thread - cell * g.vectors.value) * WIDTH : 0;
        column = cell - band * g.columns.value, row = int(band - slab * g.bands.value) * ROWS;
        layer = DEEP ? slab - image * g.layers.value : 0;
        input = image * (g.depth * g.height * g.width * g.channels) + channel;
        output = image * (g.out_depth * g.out_height * g.out_width * g.channels) + channel;
    }
};

template <class Element>
INLINE Channels<Element> load(const Element* image, int pixel, const Geometry& g) {
    return *(const Channels<Element>*)(image + (CHANNELS_LAST ? pixel * g.channels : pixel));
}

template <class Element>
INLINE void store(Element* image, int pixel, const Geometry& g, const Channels<Element>& values) {
    *(Channels<Element>*)(image + (CHANNELS_LAST ? pixel * g.channels : pixel)) = values;
}

INLINE int clamp(int index, int size) { return max(0, min(index, size - 1)); }
INLINE bool is_inside(int index, int size) { return (unsigned)index < (unsigned)size; }

#if FORWARD

extern "C" __global__ void __launch_bounds__(THREADS) max_pool(
    const T* __restrict__ x, T* __restrict__ y, i64* __restrict__ indices, Geometry g) {
    i64 thread = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (thread >= g.threads) return;
    Place place(g, thread);
    // A tap in the padding reads the edge instead. That is in the same window, and keeps the taps' order.
    constexpr int SPAN = (ROWS - 1) * STRIDE_H + WINDOW_H;
    Acc best[ROWS][WIDTH];
    int best_pixels[ROWS][WIDTH];
    UNROLLED(d, WINDOW_D) {
        const int first_line = DEEP ? clamp(place.layer * STRIDE_D - g.pad_d + d, g.depth) * g.height : 0;
        int pixels[SPAN][WINDOW_W];
        Channels<T> taps[SPAN][WINDOW_W];
        UNROLLED(h, SPAN) UNROLLED(w, WINDOW_W) {
            pixels[h][w] = (first_line + clamp(place.row * STRIDE_H - g.pad_h + h, g.height)) * g.width +
                           clamp(place.column * STRIDE_W - g.pad_w + w, g.width);
            taps[h][w] = load(x + place.input, pixels[h][w], g);
        }
        UNROLLED(row, ROWS) UNROLLED(i, WIDTH) UNROLLED(tap, WINDOW_H * WINDOW_W) {
            int h = row * STRIDE_H + tap / WINDOW_W, w = tap % WINDOW_W;
            Acc value = widen(taps[h][w].of[i]);
            if (d + tap == 0 || value > best[row][i] || value != value)
                best[row][i] = value, best_pixels[row][i] = pixels[h][w];
        }
    }
    UNROLLED(row, ROWS) if (place.row + row < g.out_height) {
        Channels<T> maxima;
        Channels<i64> chosen;
        UNROLLED(i, WIDTH) narrow(maxima.of[i], best[row][i]), chosen.of[i] = (unsigned)best_pixels[row][i];
        int pixel = (place.layer * g.out_height + place.row + row) * g.out_width + place.column;
        store(y + place.output, pixel, g, maxima), store(indices + place.output, pixel, g, chosen);
    }
}

#else

extern "C" __global__ void __launch_bounds__(THREADS) max_pool(
    const T* __restrict__ dy, const i64* __restrict__ indices, T* __restrict__ dx, Geometry g) {
    i64 thread = (i64)blockIdx.x * THREADS + threadIdx.x;
    if (thread >= g.threads) return;
    Place place(g, thread);
    int top = place.row * STRIDE_H - g.pad_h, left = place.column * STRIDE_W - g.pad_w;
    UNROLLED(d, STRIDE_D) {
        const int layer = DEEP ? place.layer * STRIDE_D - g.pad_d + d : 0, first_line = layer * g.height + top;
        if (DEEP && !is_inside(layer, g.depth)) continue;
        Acc sums[ROWS * STRIDE_H][STRIDE_W][WIDTH] = {};
        // The windows that reach these cells, counted back from the one that starts with the first.
        UNROLLED(back, (WINDOW_D - 1 - d + STRIDE_D) / STRIDE_D) {
#pragma unroll
            for (int down = -((WINDOW_H - 1) / STRIDE_H); down < ROWS; ++down) {
#pragma unroll
                for (int across = -((WINDOW_W - 1) / STRIDE_W); across <= 0; ++across) {
                    int line = (DEEP ? clamp(place.layer - back, g.out_depth) * g.out_height : 0) +
                               clamp(place.row + down, g.out_height);
                    int pixel = line * g.out_width + clamp(place.column + across, g.out_width);
                    // CUDA 13.0 compiles a comparison of an index with its clamped self wrongly for Hopper.
                    bool exists = is_inside(place.row + down, g.out_height) &&
                                  is_inside(place.column + across, g.out_width) &&
                                  (!DEEP || is_inside(place.layer - back, g.out_depth));
                    Channels<T> gradient = load(dy + place.output, pixel, g);
                    Channels<i64> chosen = load(indices + place.output, pixel, g);
                    UNROLLED(tap, WINDOW_H * WINDOW_W) {
                        int h = down * STRIDE_H + tap / WINDOW_W, w = across * STRIDE_W + tap % WINDOW_W;
                        if (h < 0 || h >= ROWS * STRIDE_H || w < 0 || w >= STRIDE_W) continue;
                        UNROLLED(i, WIDTH) {
                            Acc term = widen(gradient.of[i]);
                            sums[h][w][i] +=
                                exists & (chosen.of[i] == (first_line + h) * g.width + left + w) ? term : 0;
                        }
                    }
                }
            }
        }
        UNROLLED(h, ROWS * STRIDE_H) UNROLLED(w, STRIDE_W) {
            Channels<T> gradient;
            UNROLLED(i, WIDTH) narrow(gradient.of[i], sums[h][w][i]);
            if (is_inside(top + h, g.height) && is_inside(left + w, g.width))
                store(dx + place.input, (first_line + h) * g.width + left + w, g, gradient);
        }
    }
}

#endif
