// Merging sums within a block or a warp, always in the same order.

// Thread c, for each c below `present`, gets the merger of the `length` entries[any * pitch + c * run + (0 to run)].
// `scratch` may be where the entries are, and is free on return.
template <class Sums>
INLINE Sums merge_by_channel(const Sums* entries, int length, int pitch, int run, int present, Sums* scratch) {
    constexpr int AT_ONCE = 8, FAN_IN = 4;
    int channel = threadIdx.x % present, helper = threadIdx.x / present;
    int helpers = min((int)blockDim.x / present, (length + FAN_IN - 1) / FAN_IN);
    unsigned inverse = 0x80000000u / run + 1;  // divides exactly, for as many entries as a block can have
    entries += channel * run;
    Sums own = {};
#pragma unroll 1
    for (int first = helper < helpers ? helper : length; first < length; first += AT_ONCE * helpers) {
        Sums read[AT_ONCE] = {};
        UNROLLED(i, AT_ONCE) {
            int entry = first + i * helpers;
            if (entry < length) read[i] = entries[entry + (int)__umulhi(2 * entry, inverse) * (pitch - run)];
        }
        UNROLLED(i, AT_ONCE) own.merge(read[i]);
    }
    __syncthreads();
    while (helpers > 1) {
        int kept = (helpers + FAN_IN - 1) / FAN_IN;
        if (helper >= kept && helper < helpers) scratch[threadIdx.x] = own;
        __syncthreads();
        UNROLLED(i, FAN_IN - 1) {
            int other = helper + (i + 1) * kept;
            if (helper < kept && other < helpers) own.merge(scratch[other * present + channel]);
        }
        helpers = kept;
    }
    __syncthreads();
    return own;
}

// The first lane gets the merger of `count` entries.
template <class Sums, class Entry>
INLINE Sums merge_in_warp(i64 count, Entry entry) {
    Sums own = {};
#pragma unroll 4
    for (i64 index = threadIdx.x % 32; index < count; index += 32) own.merge(entry(index));
    UNROLLED(level, 5) {
        const auto [a, b, c] = own;
        auto others = [&](Acc value) { return __shfl_xor_sync(~0u, value, 1 << level); };
        own.merge({others(a), others(b), others(c)});
    }
    return own;
}
