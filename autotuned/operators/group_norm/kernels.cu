// Group norm in three launches, with batch norm's arithmetic for the sums.
//
// Each channel's plane is cut into chunks, and a warp takes one. `sums` leaves each chunk's sums in the workspace,
// `conclude` merges them in a fixed order, and `apply` goes back to front, so that it starts on what is still in L2.

#include "../batch_norm/schedule.cuh"
#include "../batch_norm/passes.cuh"
#include "../batch_norm/merging.cuh"

constexpr int THREADS = 128, WARP = 32, INPUTS = PASS::INPUTS, DEPTH = 8 / INPUTS;
using Sums = PASS::Sums;
#if VECTORS
using Unit = uint4;
#else
using Unit = T;
#endif

struct Geometry {
    Divisor chunks, channels, group_channels;  // of a plane, of a sample, and of a group
    i64 samples, groups, all_chunks;           // the groups of all samples
    i64 plane, chunk;                          // in units
};

INLINE i64 warp_number() { return (i64)blockIdx.x * (THREADS / WARP) + threadIdx.x / WARP; }
INLINE int lane() { return threadIdx.x % WARP; }
INLINE Acc read_or(const T* vector, i64 index, Acc absent) { return vector ? widen(vector[index]) : absent; }

struct Chunk {
    i64 channel, group, start;
    int length;

    INLINE Chunk(const Geometry& g, i64 number) {
        const i64 plane = g.chunks.quotient(number), within = (number - plane * g.chunks.value) * g.chunk;
        channel = g.channels.remainder(plane), group = g.group_channels.quotient(plane);
        start = plane * g.plane + within, length = min(g.chunk, g.plane - within);
    }

    // Calls `visit` with each batch of the lane's units, their count, and the offset of the first.
    template <class Visit>
    INLINE void for_batches(const Unit* first, const Unit* x, Visit visit) const {
#pragma unroll 1
        for (int unit = lane(); unit < length; unit += DEPTH * WARP) {
            const int items = min(DEPTH, (length - unit + WARP - 1) / WARP);
            Unit batch[DEPTH][INPUTS];
            UNROLLED(item, DEPTH)
                UNROLLED(i, INPUTS) batch[item][i] = (i ? x : first)[start + unit + min(item, items - 1) * WARP];
            visit(batch, items, start + unit);
        }
    }
};

// `first` is x forward, and dy backward.
extern "C" __global__ void __launch_bounds__(THREADS) sums(
    const Unit* __restrict__ first, const Unit* __restrict__ x, const T* means, Sums* partial, Geometry g) {
    if (warp_number() >= g.all_chunks) return;
    const Chunk chunk(g, warp_number());
    Sums own[1] = {};
    if (INPUTS == 2) own[0].mean = widen(means[chunk.group]);
    chunk.for_batches(first, x,
                      [&](const Unit(&batch)[DEPTH][INPUTS], int items, i64) { PASS::add(own, batch, items); });
    const Sums all = merge_in_warp<Sums>(WARP, [&](i64) { return own[0]; });
    if (lane() == 0) partial[warp_number()] = all;
}

#if FORWARD

extern "C" __global__ void __launch_bounds__(THREADS) conclude(
    const Sums* partial, Line* lines, T* means, T* inv_stds, Geometry g, double eps) {
    const i64 group = warp_number(), count = g.group_channels.value * g.chunks.value;
    if (group >= g.groups) return;
    const Sums all = merge_in_warp<Sums>(count, [&](i64 index) { return partial[group * count + index]; });
    if (lane()) return;
    const Acc inv_std = 1 / sqrt((all.squares < 0 ? 0 : all.squares) / all.count + (Acc)eps);
    lines[group] = {all.mean, inv_std, 0, 0};
    narrow(means[group], all.mean), narrow(inv_stds[group], inv_std);
}

#else

// A warp for each group, and after those one for each channel.
extern "C" __global__ void __launch_bounds__(THREADS)
    conclude(const Sums* partial, Line* lines, const T* means, const T* inv_stds, const T* weight, T* dweight, T* dbias,
             Geometry g) {
    const i64 group = warp_number(), channel = group - g.groups, count = g.group_channels.value * g.chunks.value;
    if (channel < 0) {
        const i64 first_channel = g.channels.remainder(group * g.group_channels.value);
        const Sums all = merge_in_warp<Sums>(count, [&](i64 index) {
            const Acc scale = read_or(weight, first_channel + g.chunks.quotient(index), 1);
            return Sums{partial[group * count + index].dy * scale, partial[group * count + index].products * scale};
        });
        const Acc inv_std = widen(inv_stds[group]), each = -inv_std / (g.group_channels.value * g.plane * WIDTH<Unit>);
        if (lane() == 0)
            lines[group] = {widen(means[group]), inv_std, all.dy * each, all.products * inv_std * each * inv_std};
    } else if (channel < g.channels.value) {
        const Sums all = merge_in_warp<Sums>(g.samples * g.chunks.value, [&](i64 index) {
            const i64 plane = g.chunks.quotient(index) * g.channels.value + channel;
            const Sums part = partial[plane * g.chunks.value + g.chunks.remainder(index)];
            return Sums{part.dy, part.products * widen(inv_stds[g.group_channels.quotient(plane)])};
        });
        if (lane() == 0) narrow(dweight[channel], all.products), narrow(dbias[channel], all.dy);
    }
}

#endif

extern "C" __global__ void __launch_bounds__(THREADS) apply(
    const Unit* __restrict__ first, const Unit* __restrict__ x, const T* weight, const T* bias, const Line* lines,
    Unit* __restrict__ out, Geometry g) {
    if (warp_number() >= g.all_chunks) return;
    const Chunk chunk(g, g.all_chunks - 1 - warp_number());
    Line line = lines[chunk.group];
    line.scale *= read_or(weight, chunk.channel, 1), line.shift += read_or(bias, chunk.channel, 0);
    Schedule schedule = {};
    schedule.training = true;
    chunk.for_batches(first, x, [&](const Unit (&batch)[DEPTH][INPUTS], int items, i64 offset) {
        UNROLLED(item, DEPTH) if (item < items) {
            Acc firsts[WIDTH<Unit>], values[WIDTH<Unit>];
            unpack(batch[item][0], firsts), unpack(batch[item][INPUTS - 1], values);
            UNROLLED(i, WIDTH<Unit>) values[i] = PASS::result(schedule, line, firsts[i], values[i]);
            Unit bits;
            pack(bits, values);
            write(out + offset + item * WARP, bits);
        }
    });
}
