// Which elements a thread takes, as `items` accesses of type Bits.

// A thread keeps to the same columns of a matrix whose rows are pixels (channels last) or images (small planes).
// Each element of its vector is a lane, with a channel and sums of its own.
template <class Access>
struct Matrix {
    using Bits = Access;
    static constexpr int LANES = WIDTH<Bits>;
    i64 start, step;
    int items, column;

    INLINE Matrix(const Schedule& s, i64 tile, int part) {
        int tile_rows = blockDim.x / s.tile_columns, row = threadIdx.x / s.tile_columns;
        column = threadIdx.x % s.tile_columns * LANES;
        i64 first = part * tile_rows + row, left = tile * s.tile_columns * LANES + column;
        start = first * s.row_length + left, step = s.stride * s.row_length;
        items = row < tile_rows && left < s.row_length ? s.rounds + (first < s.remainder) : 0;
    }
    INLINE i64 offset(const Schedule&, int item) const { return start + item * step; }
    INLINE void lane_channels(const Schedule& s, int (&channels)[LANES]) const {
        int plane = s.plane, channel = column / plane % s.tile_channels, position = column % plane;
        UNROLLED(lane, LANES) {
            channels[lane] = channel;
            if (++position == plane) position = 0, channel = channel + 1 == s.tile_channels ? 0 : channel + 1;
        }
    }
    // The block's lanes form an array [any][tile_channels][lane_run] of `lane_count` in all.
    static INLINE int lane_run(const Schedule& s) { return s.plane; }
    static INLINE int lane_count(const Schedule& s) { return blockDim.x / s.tile_columns * s.tile_columns * LANES; }
    template <class Visit>
    INLINE void visit_edges(const Schedule&, Visit) const {}
};
using Columns = Matrix<uint4>;
using Elements = Matrix<T>;

// A tile is one channel. The elements before and after a plane's aligned vectors go one at a time.
struct Planes {
    using Bits = uint4;
    static constexpr int LANES = 1;
    i64 start, first;
    int items;

    INLINE Planes(const Schedule& s, i64 tile, int part) {
        start = tile * s.plane, first = part * blockDim.x + threadIdx.x;
        items = s.rounds + (first < s.remainder);
    }
    INLINE i64 offset(const Schedule& s, int item) const {
        i64 vector = first + item * s.stride, gap = s.row_length - s.body.value * VECTOR;
        return (start + VECTOR - 1 + vector * VECTOR + s.body.quotient(vector) * gap) & -VECTOR;
    }
    INLINE void lane_channels(const Schedule&, int (&channels)[1]) const { channels[0] = 0; }
    static INLINE int lane_run(const Schedule&) { return 1; }
    static INLINE int lane_count(const Schedule&) { return blockDim.x; }
    template <class Visit>
    INLINE void visit_edges(const Schedule& s, Visit visit) const {
#pragma unroll 1
        for (i64 i = first; i < s.rows * s.edge; i += s.stride) {
            i64 plane = start + i / s.edge * s.row_length, position = i % s.edge;
            visit(plane + position + (position < (-plane & (VECTOR - 1)) ? 0 : s.plane - s.edge));
        }
    }
};
