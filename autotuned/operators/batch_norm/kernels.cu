// Batch norm. A block takes a tile of whole channels, or one of gridDim.y interleaved parts of a tile.
//
// It sums its elements front to back and writes their results back to front, so that the second pass starts on what
// is nearest: registers, then L2, and at the far end what it held in shared memory. A tile of one part needs one
// launch. Otherwise each part leaves its sums in the workspace, and every block merges its tile's, always in the same
// order, in a second launch. No block waits for another, so the kernels run well beside a collective.

#include "schedule.cuh"
#include "passes.cuh"
#include "walks.cuh"
#include "merging.cuh"

constexpr int MOST_THREADS = 512;
constexpr int LOADS_IN_FLIGHT = 8;

// Frees the line in L2 for data that is yet to be read again. A lone element's sector may be another warp's too.
INLINE uint4 read_last(const uint4* address) { return __ldcs(address); }
INLINE T read_last(const T* address) { return *address; }

extern __shared__ uint4 shared[];

template <class Walk, class Pass>
INLINE void run_tile(const Pass& pass, const Schedule& s, typename Pass::Sums* partial_sums, i64 tile, int part) {
    using Bits = typename Walk::Bits;
    using Sums = typename Pass::Sums;
    constexpr int LANES = Walk::LANES, INPUTS = Pass::INPUTS, DEPTH = LOADS_IN_FLIGHT / INPUTS;
    Bits* held = (Bits*)shared + threadIdx.x;
    Sums* scratch = (Sums*)((Bits*)shared + s.held * LOADS_IN_FLIGHT * blockDim.x);

    i64 first_channel = tile * s.tile_channels;
    int present = min((i64)s.tile_channels, s.channels - first_channel);
    Walk walk(s, tile, part);
    int last = (walk.items + DEPTH - 1) / DEPTH - 1, channels[LANES];
    typename Pass::Given given = {};
    if (threadIdx.x < present && s.writes) given = pass.given(first_channel + threadIdx.x);

    Bits batch[DEPTH][INPUTS] = {};
    auto source = [&](int input, int item) { return (const Bits*)(pass.inputs[input] + walk.offset(s, item)); };
    auto held_at = [&](int index, int item, int input) {
        return held + ((index * DEPTH + item) * INPUTS + input) * blockDim.x;
    };
    if (s.sums) {
        Sums sums[LANES];
        walk.lane_channels(s, channels);
        UNROLLED(lane, LANES) sums[lane] = pass.empty(first_channel + min(channels[lane], present - 1));
#pragma unroll 1
        for (int index = 0; index <= last; ++index) {
            int items = min(DEPTH, walk.items - index * DEPTH);
            // Reading the last item again, rather than branching around a load, keeps them all in flight together.
            auto place = [&](int item, int input) { return source(input, index * DEPTH + min(item, items - 1)); };
            UNROLLED(item, DEPTH) UNROLLED(i, INPUTS) batch[item][i] = *place(item, i);
            Pass::add(sums, batch, items);
            if (index < s.held) UNROLLED(item, DEPTH) UNROLLED(i, INPUTS) *held_at(index, item, i) = batch[item][i];
        }
        walk.visit_edges(s, [&](i64 offset) {
            T elements[1][INPUTS];
            UNROLLED(i, INPUTS) elements[0][i] = pass.inputs[i][offset];
            if constexpr (LANES == 1) Pass::add(sums, elements, 1);
        });
        UNROLLED(lane, LANES) scratch[threadIdx.x * LANES + lane] = sums[lane];
        __syncthreads();
    } else if (last >= 0) {
        UNROLLED(item, DEPTH) UNROLLED(i, INPUTS)
            batch[item][i] = read_last(source(i, min(last * DEPTH + item, walk.items - 1)));
    }

    Sums total = {};
    if (s.sums || partial_sums) {
        // The launch that sums merges the block's lanes, and a second launch merges the tile's parts.
        int length = s.sums ? Walk::lane_count(s) / s.tile_channels : gridDim.y, run = s.sums ? Walk::lane_run(s) : 1;
        int pitch = s.sums ? s.tile_channels * run : s.channels;
        total = merge_by_channel(s.sums ? scratch : partial_sums + first_channel, length, pitch, run, present, scratch);
    }
    if (!s.writes) {
        if (threadIdx.x < present) partial_sums[part * s.channels + first_channel + threadIdx.x] = total;
        return;
    }

    Line *tile_lines = (Line*)scratch, lines[LANES];
    if (threadIdx.x < present)
        tile_lines[threadIdx.x] = pass.conclude(s, first_channel + threadIdx.x, given, total, part == 0);
    __syncthreads();
    walk.lane_channels(s, channels);
    UNROLLED(lane, LANES) lines[lane] = tile_lines[min(channels[lane], present - 1)];
#pragma unroll 1
    for (int index = last; index >= 0;) {
        UNROLLED(item, DEPTH) if (index * DEPTH + item < walk.items) {
            Acc first[WIDTH<Bits>], x[WIDTH<Bits>];
            unpack(batch[item][0], first), unpack(batch[item][INPUTS - 1], x);
            UNROLLED(i, WIDTH<Bits>) x[i] = Pass::result(s, lines[i * LANES / WIDTH<Bits>], first[i], x[i]);
            Bits bits, *target = (Bits*)(pass.output + walk.offset(s, index * DEPTH + item));
            pack(bits, x);
            write(target, bits);
        }
        if (--index >= s.held) {
            UNROLLED(item, DEPTH) UNROLLED(i, INPUTS) batch[item][i] = read_last(source(i, index * DEPTH + item));
        } else if (index >= 0) {
            UNROLLED(item, DEPTH) UNROLLED(i, INPUTS) batch[item][i] = *held_at(index, item, i);
        }
    }
    walk.visit_edges(s, [&](i64 offset) {
        Acc first = widen(pass.inputs[0][offset]), x = widen(pass.inputs[INPUTS - 1][offset]);
        narrow(pass.output[offset], Pass::result(s, lines[0], first, x));
    });
}

// A second launch takes the blocks in reverse, so that it starts on what the first left in L2.
template <class Walk, class Pass>
INLINE void run(const Pass& pass, const Schedule& s, typename Pass::Sums* partial_sums) {
    unsigned tile = s.sums ? blockIdx.x : gridDim.x - 1 - blockIdx.x;
    run_tile<Walk>(pass, s, partial_sums, tile, s.sums ? blockIdx.y : gridDim.y - 1 - blockIdx.y);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1) forward(
    const T* x, Acc* running_mean, Acc* running_var, const Acc* weight, const Acc* bias, T* y, Acc* mean, Acc* inv_std,
    Forward::Sums* partial_sums, Schedule schedule, double momentum, double eps) {
    Forward pass{{x}, y, running_mean, running_var, weight, bias, mean, inv_std, Acc(momentum), eps};
    run<WALK>(pass, schedule, partial_sums);
}

extern "C" __global__ void __launch_bounds__(MOST_THREADS, 1) backward(
    const T* dy, const T* x, const Acc* weight, const Acc* mean, const Acc* inv_std, T* dx, Acc* dweight, Acc* dbias,
    Backward::Sums* partial_sums, Schedule schedule) {
    run<WALK>(Backward{{dy, x}, dx, weight, mean, inv_std, dweight, dbias}, schedule, partial_sums);
}
