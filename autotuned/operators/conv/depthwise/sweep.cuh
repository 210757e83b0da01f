// A thread slides down a strip of COLUMNS outputs, and reads each input once, with all else in registers.
//
// On each axis, output o meets input i through the tap i * UP + padding - o * DOWN. DOWN is the stride of a forward
// pass and UP that of a data gradient, which also flips the filter. For a weight gradient, dy is the output.
// A step takes DOWN_H rows of input and finishes UP_H rows of output. PHASE is the left padding modulo UP_W.

#include "strip.cuh"

constexpr int TAPS = TAPS_H * TAPS_W;
constexpr int SPAN = ((COLUMNS - 1) * DOWN_W + TAPS_W - 1 - PHASE) / UP_W + 1;  // the inputs under a strip
constexpr int LIVE = (TAPS_H + DOWN_H - 1) / DOWN_H;                            // the output rows that a step touches
// Skipping the rows outside a segment takes a branch for each, which pays only for a tall filter.
constexpr bool SKIPS_ROWS = TAPS_H > 3;

struct Geometry {
    int images, channels;
    int in_height, in_width, out_height, out_width;
    int top, left;
    int flipped;
    int strips;
    int rows;                           // of output in a segment, which is what a thread sweeps
    int first_row, first_input, steps;  // of a sweep, with rows counted from those of the top segment
};

// The input rows that output rows from `row` up to `end` depend on.
struct InputRows {
    int low, high;

    INLINE InputRows(const Geometry& g, int row, int end) {
        low = min(max(row * DOWN_H - g.top + UP_H - 1, 0) / UP_H, g.in_height);
        high = min(max((end - 1) * DOWN_H + TAPS_H - 1 - g.top + UP_H, 0) / UP_H, g.in_height);
        if (end <= row) high = low;
    }
};

// A thread's part of one image: output rows from `top` up to `end`, which are none for an idle thread.
struct Segment {
    int strip, top, end;

    INLINE Segment(const Geometry& g, int strip, int segment, bool idle)
        : strip(strip), top(segment * g.rows), end(idle ? 0 : min(top + g.rows, g.out_height)) {}

    INLINE Strip<SPAN> inputs(const Geometry& g, const T* image, int pixel) const {
        InputRows rows(g, top, end);
        int column = strip * (COLUMNS * DOWN_W / UP_W) - (g.left - PHASE) / UP_W;
        return {image, g.in_width, pixel, column, rows.low, rows.high};
    }

    INLINE Strip<COLUMNS> outputs(const Geometry& g, const T* image, int pixel) const {
        return {image, g.out_width, pixel, strip * COLUMNS, top, end};
    }

    INLINE int first_input(const Geometry& g) const { return g.first_input + top * DOWN_H / UP_H; }
};

using Taps = float[TAPS_H][TAPS_W][VECTOR];
using OutputRow = float[COLUMNS][VECTOR];

// Calls product(tap row, tap column, output column, input column, channel) for a step's input row `s` and live row `a`.
template <class Product>
INLINE void for_each_product(int s, int a, Product product) {
    int r = TAPS_H - DOWN_H * (a + 1) + s;
#pragma unroll
    for (int j = 0; j < SPAN; j++)
#pragma unroll
        for (int v = 0; v < VECTOR; v++)
#pragma unroll
            for (int u = 0; u < COLUMNS; u++) {
                int c = j * UP_W + PHASE - u * DOWN_W;
                if (r >= 0 && c >= 0 && c < TAPS_W) product(r, c, u, j, v);
            }
}

INLINE bool is_worked_on(const Geometry& g, int row) {
    return !SKIPS_ROWS || (unsigned)row < (unsigned)g.rows;
}

// Moves live row `a` on by a step. The next multiply-add writes to the new register, so the move costs nothing.
INLINE void advance(OutputRow (&rows)[LIVE], int a, const float (&fresh)[VECTOR]) {
#pragma unroll
    for (int u = 0; u < COLUMNS; u++)
#pragma unroll
        for (int v = 0; v < VECTOR; v++) rows[a][u][v] = a + UP_H < LIVE ? rows[a + UP_H][u][v] : fresh[v];
}

INLINE void filter_segment(
    const Geometry& g, const Segment& segment, const T* in_image, T* out_image, int pixel, const Taps& weights,
    const float (&bias)[VECTOR]
) {
    Strip<SPAN> in = segment.inputs(g, in_image, pixel);
    Strip<COLUMNS> out = segment.outputs(g, out_image, pixel);
    RowReader<SPAN> reader(in, segment.first_input(g));
    OutputRow sums[LIVE];
#pragma unroll
    for (int i = 0; i < LIVE * COLUMNS * VECTOR; i++)
        sums[i / VECTOR / COLUMNS][i / VECTOR % COLUMNS][i % VECTOR] = bias[i % VECTOR];

    int row = g.first_row;
#pragma unroll 1
    for (int step = 0; step < g.steps; step++, row += UP_H) {
#pragma unroll
        for (int s = 0; s < DOWN_H; s++) {
            float x[SPAN][VECTOR];
            reader.next(x);
#pragma unroll
            for (int a = 0; a < LIVE; a++) {
                if (!is_worked_on(g, row + a)) continue;
                if (s == 0) advance(sums, a, bias);
                for_each_product(s, a, [&](int r, int c, int u, int j, int v) {
                    sums[a][u][v] = fmaf(x[j][v], weights[r][c][v], sums[a][u][v]);
                });
                if (s == DOWN_H - 1 && a < UP_H) out.store(segment.top + row + a, sums[a]);
            }
        }
    }
    // Only padding is left.
#pragma unroll 1
    for (; row < g.rows; row += UP_H) {
#pragma unroll
        for (int a = 0; a < LIVE; a++) {
            advance(sums, a, bias);
            if (a < UP_H) out.store(segment.top + row + a, sums[a]);
        }
    }
}

// Adds a segment's part of the weight gradient to `sums`.
INLINE void correlate_segment(
    const Geometry& g, const Segment& segment, const T* x_image, const T* dy_image, int pixel, Taps& sums
) {
    Strip<SPAN> in = segment.inputs(g, x_image, pixel);
    Strip<COLUMNS> out = segment.outputs(g, dy_image, pixel);
    int row = g.first_row;
    RowReader<SPAN> x_reader(in, segment.first_input(g));
    RowReader<COLUMNS> dy_reader(out, segment.top + row + LIVE - 1);
    OutputRow dy[LIVE];
#pragma unroll
    for (int a = 1; a < LIVE; a++) {
        Pack packs[COLUMNS] = {};
        if (row + a > 0) out.load(segment.top + row + a - 1, packs);
        unpack_row(packs, dy[a]);
    }

#pragma unroll 1
    for (int step = 0; step < g.steps; step++, row++) {
#pragma unroll
        for (int s = 0; s < DOWN_H; s++) {
            float x[SPAN][VECTOR];
            x_reader.next(x);
            // Keeps the compiler from putting those loads off until the step's last branch.
            if (DIRECT && SKIPS_ROWS) __syncwarp();
#pragma unroll
            for (int a = 0; a < LIVE; a++) {
                if (s == 0 && a == LIVE - 1) dy_reader.next(dy[a]);
                if (!is_worked_on(g, row + a)) continue;
                if (s == 0 && a < LIVE - 1) advance(dy, a, {});
                for_each_product(s, a, [&](int r, int c, int u, int j, int v) {
                    sums[r][c][v] = fmaf(x[j][v], dy[a][u][v], sums[r][c][v]);
                });
            }
        }
    }
}
