// Chains around a batch norm or a group norm. A line is a channel, of all samples in a batch norm and of one in a group
// norm, and a statistic covers neighbouring lines. A block takes a tile of lines, or one of gridDim.y parts of a tile.
//
// `pass` sums front to back, `conclude` merges the parts, and `pass` again applies the results back to front, so that
// it starts on what is still in L2. A block that has whole statistics does all three in one launch.

#include "../batch_norm/schedule.cuh"
#include "../batch_norm/passes.cuh"
#include "../batch_norm/merging.cuh"
#include "quotient.cuh"
#include "links.cuh"

// With COLUMNS, which is for channels last, each element of a run is of another line.
constexpr int THREADS = 256, WARP = 32, LANES = COLUMNS ? RUN : 1, LOADS_IN_FLIGHT = 8;

struct Geometry {
    i64 lines, statistics, count;  // the last is of a statistic's elements
    i64 pitch;                     // from a row to the next with COLUMNS, else from a sample to the next
    Divisor channels, statistic_lines;
    Divisor plane;                 // in runs
    int items;                     // the runs that have a part in a line
    int tile_lines, line_threads, parts;
    int training, sums, concludes, applies;
};

// A thread's runs.
struct Walk {
    const Geometry& g;
    i64 line;
    int first, stride, items;

    INLINE Walk(const Geometry& g, i64 tile, int part) : g(g) {
        const int across = COLUMNS ? g.tile_lines / RUN : g.line_threads;
        const int fast = threadIdx.x % across, slow = threadIdx.x / across, helper = COLUMNS ? slow : fast;
        line = tile * g.tile_lines + (COLUMNS ? fast * RUN : slow);
        first = part * g.line_threads + helper, stride = g.parts * g.line_threads;
        items = line < g.lines && helper < g.line_threads ? (g.items - first + stride - 1) / stride : 0;
    }

    INLINE i64 offset(int item) const {
        const int index = first + item * stride;
        if (COLUMNS) return index * g.pitch + line;
        const int sample = quotient(index, g.plane);
        return sample * g.pitch + (line * g.plane.value + (index - sample * (int)g.plane.value)) * RUN;
    }
    INLINE i64 channel(int lane) const { return COLUMNS ? line + lane : g.channels.remainder(line); }
    INLINE i64 statistic(int lane) const { return COLUMNS ? line + lane : g.statistic_lines.quotient(line); }

    // Has `read` load DEPTH items before `use` gets any. Reading the last again, rather than branching around a load,
    // keeps them all in flight together.
    template <class Item, int DEPTH, bool BACKWARDS, class Read, class Use>
    INLINE void visit(Read read, Use use) const {
#pragma unroll 1
        for (int done = 0; done < items; done += DEPTH) {
            auto place = [&](int step) { return offset(BACKWARDS ? items - 1 - step : step); };
            Item batch[DEPTH];
            UNROLLED(i, DEPTH) read(batch[i], place(min(done + i, items - 1)));
            UNROLLED(i, DEPTH) if (done + i < items) use(batch[i], place(done + i));
        }
    }

    INLINE Affine affine(float* values, int lane) const {
        const Kept kept{values, g.channels.value, g.statistics};
        const i64 c = channel(lane), s = statistic(lane);
        return {kept.mean(s), kept.inv_std(s) * kept.weight(c), kept.bias(c)};
    }
};

INLINE float read_or(const PARAMETER* vector, i64 index, float absent) {
    return vector ? widen(vector[index]) : absent;
}

struct Slopes { float shift, slope; };  // of a statistic's dx, which is g * scale + (x - mean) * slope + shift
struct Scalars { float momentum; double eps; float leak; };

#if FORWARD

using Sums = Forward::Sums;

// Distances are from the thread's first element, so that nothing large is squared where the mean is large.
INLINE void sum(const Operands& o, const Walk& walk, float, Sums (&sums)[LANES]) {
    Floats pivots, x;
    float linear[LANES] = {}, squares[LANES] = {};
    cast(Run<X>::read(o.x + walk.offset(0)), pivots);
    walk.visit<Run<X>, LOADS_IN_FLIGHT, false>(
        [&](Run<X>& run, i64 offset) { run = Run<X>::read(o.x + offset); },
        [&](const Run<X>& run, i64) {
            cast(run, x);
            UNROLLED(i, RUN) {
                const float distance = x[i] - pivots[i % LANES];
                linear[i % LANES] += distance, squares[i % LANES] += distance * distance;
            }
        });
    const float count = walk.items * (RUN / LANES);
    UNROLLED(lane, LANES) {
        const float move = linear[lane] / count;
        sums[lane] = {count, pivots[lane] + move, squares[lane] - move * linear[lane]};
    }
}

INLINE Sums weighted(const Operands&, const Geometry&, const Sums& sums, i64) { return sums; }

INLINE void conclude_statistic(const Operands& o, const Geometry& g, const Scalars& s, i64 at, Sums sums, Slopes*) {
    const Kept kept{o.kept, g.channels.value, g.statistics};
    const float squares = sums.squares < 0 ? 0 : sums.squares;
    const float mean = g.training ? sums.mean : o.running_mean[at];
    const float variance = g.training ? squares / g.count : o.running_var[at];
    const float inv_std = 1 / sqrt(variance + (float)s.eps);
    kept.mean(at) = mean, kept.inv_std(at) = inv_std;
    if (o.mean) narrow(o.mean[at], mean), narrow(o.inv_std[at], inv_std);
    if (!g.training) {
        kept.variance(at) = variance;
    } else if (o.running_mean) {
        o.running_mean[at] = (1 - s.momentum) * o.running_mean[at] + s.momentum * mean;
        o.running_var[at] = (1 - s.momentum) * o.running_var[at] + s.momentum * (squares / (g.count - 1));
    }
}

INLINE void conclude_channel(const Operands& o, const Geometry& g, i64 channel, Sums) {
    const Kept kept{o.kept, g.channels.value, g.statistics};
    kept.weight(channel) = read_or(o.weight, channel, 1), kept.bias(channel) = read_or(o.bias, channel, 0);
}

INLINE void apply(const Operands& o, const Walk& walk, float leak, const Slopes*) {
    struct Item { Run<X> x; Run<T> other; };
    Affine affines[LANES];
    UNROLLED(lane, LANES) affines[lane] = walk.affine(o.kept, lane);
    walk.visit<Item, LOADS_IN_FLIGHT / (1 + ADDS), true>(
        [&](Item& item, i64 offset) {
            item.x = Run<X>::read(o.x + offset);
            if (ADDS) item.other = Run<T>::read(o.other + offset);
        },
        [&](const Item& item, i64 offset) {
            Floats z;
            cast(item.x, z);
            UNROLLED(i, RUN) z[i] = affines[i % LANES](z[i]);
            finish(z, item.other, leak, o.y + offset);
        });
}

#else

using Sums = Backward::Sums;

// Calls `use` with g, x and their offset. Once g is in memory, it is read from there.
template <bool IS_SECOND_PASS, class Use>
INLINE void visit_gradients(const Operands& o, const Walk& walk, float leak, Use use) {
    constexpr bool READS_G = IS_SECOND_PASS && WRITES_G;
    struct Item { Incoming incoming; Run<X> x; };
    Affine affines[LANES];
    if (RECOMPUTES && !READS_G) UNROLLED(lane, LANES) affines[lane] = walk.affine(o.forward_kept, lane);
    walk.visit<Item, LOADS_IN_FLIGHT / (READS_G ? 2 : 2 + ADDS + READS_SAVED), IS_SECOND_PASS>(
        [&](Item& item, i64 offset) {
            if (READS_G) item.incoming.saved = Run<T>::read(o.g + offset);
            else item.incoming.read(o, offset);
            item.x = Run<X>::read(o.x + offset);
        },
        [&](const Item& item, i64 offset) {
            Floats g, x;
            cast(item.x, x);
            if (READS_G) cast(item.incoming.saved, g);
            else item.incoming.gradient([&](int i) { return affines[i % LANES](x[i]); }, leak, g);
            use(g, x, offset);
        });
}

INLINE void sum(const Operands& o, const Walk& walk, float leak, Sums (&sums)[LANES]) {
    UNROLLED(lane, LANES) sums[lane].mean = widen(o.mean[walk.statistic(lane)]);
    visit_gradients<false>(o, walk, leak, [&](const Floats& g, const Floats& x, i64 offset) {
        UNROLLED(i, RUN) sums[i % LANES].merge({g[i], g[i] * (x[i] - sums[i % LANES].mean)});
        if constexpr (WRITES_G) Run<T>::rounded(g).write(o.g + offset);
    });
}

INLINE Sums weighted(const Operands& o, const Geometry& g, const Sums& sums, i64 line) {
    const float weight = read_or(o.weight, g.channels.remainder(line), 1);
    return {sums.dy * weight, sums.products * weight};
}

INLINE void conclude_statistic(const Operands& o, const Geometry& g, const Scalars&, i64 at, Sums sums,
                               Slopes* slopes) {
    const Kept kept{o.kept, g.channels.value, g.statistics};
    const float inv_std = widen(o.inv_std[at]), each = -inv_std / g.count;
    slopes[at] = {sums.dy * each, sums.products * inv_std * each * inv_std};
    if (o.kept) kept.mean(at) = widen(o.mean[at]), kept.inv_std(at) = inv_std;
}

// The products have been normalized.
INLINE void conclude_channel(const Operands& o, const Geometry& g, i64 channel, Sums sums) {
    const Kept kept{o.kept, g.channels.value, g.statistics};
    if (o.dweight) narrow(o.dweight[channel], sums.products);
    if (o.dbias) narrow(o.dbias[channel], sums.dy);
    if (o.kept) kept.weight(channel) = read_or(o.weight, channel, 1), kept.bias(channel) = 0;
}

INLINE void apply(const Operands& o, const Walk& walk, float leak, const Slopes* slopes) {
    Line lines[LANES];
    UNROLLED(lane, LANES) {
        const i64 at = walk.statistic(lane);
        const float scale = widen(o.inv_std[at]) * read_or(o.weight, walk.channel(lane), 1);
        lines[lane] = {widen(o.mean[at]), scale, slopes[at].shift, slopes[at].slope};
    }
    visit_gradients<true>(o, walk, leak, [&](Floats& g, const Floats& x, i64 offset) {
        UNROLLED(i, RUN) {
            const Line& line = lines[i % LANES];
            g[i] = g[i] * line.scale + ((x[i] - line.mean) * line.slope + line.shift);
        }
        finish(g, o.dx + offset);
    });
}

#endif

INLINE Sums normalized(const Operands& o, const Geometry& g, Sums sums, i64 line) {
#if !FORWARD
    sums.products *= widen(o.inv_std[g.statistic_lines.quotient(line)]);
#endif
    return sums;
}

// `partial` has the sums of each line's parts.
extern "C" __global__ void __launch_bounds__(THREADS, 2) pass(
    OPERANDS, Sums* partial, Slopes* slopes, const Geometry g, double momentum, double eps, double leak) {
    __shared__ Sums scratch[THREADS * LANES];
    const Operands o GATHERED;
    const i64 tile = g.sums ? blockIdx.x : gridDim.x - 1 - blockIdx.x, line = tile * g.tile_lines + threadIdx.x;
    const int part = g.sums ? blockIdx.y : gridDim.y - 1 - blockIdx.y;
    const int present = min((i64)g.tile_lines, g.lines - tile * g.tile_lines);
    const Walk walk(g, tile, part);
    Sums total = {};
    if (g.sums) {
        Sums sums[LANES] = {};
        if (walk.items > 0) sum(o, walk, leak, sums);
        UNROLLED(lane, LANES) scratch[threadIdx.x * LANES + lane] = sums[lane];
        __syncthreads();
        total = merge_by_channel(scratch, g.line_threads, COLUMNS ? g.tile_lines : g.line_threads,
                                 COLUMNS ? 1 : g.line_threads, present, scratch);
        if (!g.concludes && threadIdx.x < present) partial[line * g.parts + part] = total;
    }
    if (g.concludes) {
        if (threadIdx.x < present) {
            conclude_statistic(o, g, {(float)momentum, eps}, line, weighted(o, g, total, line), slopes);
            conclude_channel(o, g, line, normalized(o, g, total, line));
        }
        __syncthreads();
    }
    if (g.applies && walk.items > 0) apply(o, walk, leak, slopes);
}

// A warp for each statistic, and after those one for each channel.
extern "C" __global__ void __launch_bounds__(THREADS) conclude(
    OPERANDS, const Sums* partial, Slopes* slopes, const Geometry g, double momentum, double eps) {
    const Operands o GATHERED;
    const i64 statistic = (i64)blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP, channel = statistic - g.statistics;
    if (channel < 0) {
        const i64 first = statistic * g.statistic_lines.value;
        const Sums all = merge_in_warp<Sums>(g.statistic_lines.value * g.parts, [&](int index) {
            return weighted(o, g, partial[first * g.parts + index], first + index / g.parts);
        });
        if (threadIdx.x % WARP == 0) conclude_statistic(o, g, {(float)momentum, eps}, statistic, all, slopes);
    } else if (channel < g.channels.value) {
        const Sums all = merge_in_warp<Sums>(FORWARD ? 0 : g.channels.quotient(g.lines) * g.parts, [&](int index) {
            const i64 line = index / g.parts * g.channels.value + channel;
            return normalized(o, g, partial[line * g.parts + index % g.parts], line);
        });
        if (threadIdx.x % WARP == 0) conclude_channel(o, g, channel, all);
    }
}
