// A copy that permutes, pads and crops. Its loops form a matrix, whose columns are the destination's innermost axes.
// An element's addresses are its row's plus its column's, so a block divides only along its tile's two edges.
//
// A thread loads UNITS vectors, each of ROWS units that are adjacent in the source, transposes them in its registers,
// and stores ROWS vectors of UNITS units. It has DEPTH such squares in flight. A unit has UNIT bytes.

constexpr int THREADS = 128, MOST_AXES = 10, MOST_WINDOWS = 3;
// Left to aim at full occupancy, the compiler saves registers by waiting for each load before it starts the next.
constexpr int RESIDENT_BLOCKS = 6;
// Puts an address beyond 2^60, whether it is added once or twice.
constexpr i64 NOWHERE = 1ll << 61;

struct Axis {
    i64 source, destination;  // in bytes
    unsigned size, multiplier, shift, filled;
    int steps[MOST_WINDOWS];
};

struct Edge {
    unsigned count, tile, scale;  // entries in all and in a block, and the positions from one to the next
    int rank;
    Axis axes[MOST_AXES];  // the innermost first
};

struct Geometry {
    Edge rows, columns;
    i64 source_start, destination_start;
    int window_starts[MOST_WINDOWS];
    unsigned window_sizes[MOST_WINDOWS];
    unsigned tiles_across;
};

struct alignas(16) Entry {
    i64 source, destination;
    int at[MOST_WINDOWS];
};

// Two bytes travel in the low half of a word.
template <int BYTES>
struct Vector {
    static constexpr int WORDS = (BYTES + 3) / 4;
    unsigned words[WORDS];
};
using Loaded = Vector<ROWS * UNIT>;
using Stored = Vector<UNITS * UNIT>;

INLINE Entry locate(const Edge& edge, unsigned index, Entry entry) {
    if (index >= edge.count) return {NOWHERE, NOWHERE};
    index *= edge.scale;
    bool filled = true;
#pragma unroll
    for (int a = 0; a < MOST_AXES; ++a) {
        if (a == edge.rank) break;
        const Axis& axis = edge.axes[a];
        unsigned rest = __umulhi(2 * index, axis.multiplier) >> axis.shift, own = index - rest * axis.size;
        entry.source += own * axis.source, entry.destination += own * axis.destination;
#pragma unroll
        for (int w = 0; w < WINDOWS; ++w) entry.at[w] += (int)own * axis.steps[w];
        filled &= own < axis.filled;
        index = rest;
    }
    if (!filled) entry.source = NOWHERE;
    return entry;
}

// Whether there is anything at `address`. It has no branch, so that loads can follow each other.
template <bool WINDOWED>
INLINE bool exists(i64 address, const Geometry& geometry, const Entry& row, const Entry& column) {
    bool all = (unsigned)(address >> 32) < 1u << 28;
#pragma unroll
    for (int w = 0; w < WINDOWED * WINDOWS; ++w) all &= (unsigned)(row.at[w] + column.at[w]) < geometry.window_sizes[w];
    return all;
}

template <int BYTES>
INLINE Vector<BYTES> load(const char* address) {
    if constexpr (BYTES == 2) {
        return {__ldg((const unsigned short*)address)};
    } else if constexpr (BYTES == 4) {
        return {__ldg((const unsigned*)address)};
    } else if constexpr (BYTES == 8) {
        const uint2 bits = __ldg((const uint2*)address);
        return {bits.x, bits.y};
    } else {
        const uint4 bits = __ldg((const uint4*)address);
        return {bits.x, bits.y, bits.z, bits.w};
    }
}

template <int BYTES>
INLINE void store(char* address, const Vector<BYTES>& vector) {
    const unsigned* words = vector.words;
    if constexpr (BYTES == 2) __stwb((unsigned short*)address, (unsigned short)words[0]);
    else if constexpr (BYTES == 4) __stwb((unsigned*)address, words[0]);
    else if constexpr (BYTES == 8) __stwb((uint2*)address, make_uint2(words[0], words[1]));
    else __stwb((uint4*)address, make_uint4(words[0], words[1], words[2], words[3]));
}

INLINE Stored row_of(const Loaded (&square)[UNITS], int row) {
    constexpr int WORDS = Vector<UNIT>::WORDS;
    Stored vector;
#pragma unroll
    for (int i = 0; i < Stored::WORDS; ++i) {
        if constexpr (UNIT == 2) {
            unsigned low = square[2 * i].words[row / 2], high = square[(2 * i + 1) % UNITS].words[row / 2];
            vector.words[i] = __byte_perm(low, high, row % 2 ? 0x7632 : 0x5410);
        } else {
            vector.words[i] = square[i / WORDS].words[row * WORDS + i % WORDS];
        }
    }
    return vector;
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS) rearrange(
    const char* source, char* destination, Geometry geometry) {
    extern __shared__ Entry tables[];
    const unsigned width = geometry.columns.tile, height = geometry.rows.tile;
    Entry *columns = tables, *rows = tables + width;
    const unsigned down = blockIdx.x / geometry.tiles_across, across = blockIdx.x - down * geometry.tiles_across;

    for (unsigned i = threadIdx.y * blockDim.x + threadIdx.x; i < width + height; i += blockDim.x * blockDim.y) {
        if (i < width) {
            // Threads that are neighbours find their entries side by side.
            columns[i % UNITS * blockDim.x + i / UNITS] = locate(geometry.columns, across * width + i, {});
        } else {
            Entry origin{(i64)source + geometry.source_start, (i64)destination + geometry.destination_start};
#pragma unroll
            for (int w = 0; w < WINDOWS; ++w) origin.at[w] = geometry.window_starts[w];
            rows[i - width] = locate(geometry.rows, down * height + i - width, origin);
        }
    }
    __syncthreads();

    Entry own[UNITS];
#pragma unroll
    for (int u = 0; u < UNITS; ++u) own[u] = columns[u * blockDim.x + threadIdx.x];
    if (own[0].destination == NOWHERE) return;

    const unsigned band = blockDim.y * ROWS;
#pragma unroll 1
    for (unsigned first = threadIdx.y * ROWS; first < height; first += DEPTH * band) {
        Loaded squares[DEPTH][UNITS];
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
            const Entry row = rows[first + d * band];
#pragma unroll
            for (int u = 0; u < UNITS; ++u) {
                const i64 address = row.source + own[u].source;
                squares[d][u] = {};
                if (exists<!CROPS>(address, geometry, row, own[u]))
                    squares[d][u] = load<ROWS * UNIT>((const char*)address);
            }
        }
#pragma unroll
        for (int d = 0; d < DEPTH; ++d) {
#pragma unroll
            for (int r = 0; r < ROWS; ++r) {
                const Entry row = rows[first + d * band + r];
                const i64 address = row.destination + own[0].destination;
                if (exists<CROPS>(address, geometry, row, own[0])) store((char*)address, row_of(squares[d], r));
            }
        }
    }
}
