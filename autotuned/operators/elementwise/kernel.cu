// out = OPERATION(a, b), in the order of out's memory. A thread takes DEPTH runs of WIDTH elements.
//
// Each tensor turns a position into an offset by axes of its own, so one that is dense needs no division. Its ACCESS
// says how a run lies in it. `a` may be `out`.

#include "packed.cuh"
#include "quotient.cuh"

constexpr int THREADS = 256, MOST_AXES = 6;
enum Access { adjacent, repeated, scattered };

struct Axes {
    Divisor sizes[MOST_AXES];  // the innermost first
    i64 strides[MOST_AXES];

    template <int RANK>
    INLINE INDEX offset(INDEX position) const {
        INDEX offset = 0;
        UNROLLED(axis, RANK - 1) {
            const INDEX rest = quotient(position, sizes[axis]);
            offset += (position - rest * (INDEX)sizes[axis].value) * (INDEX)strides[axis], position = rest;
        }
        return offset + position * (INDEX)strides[RANK - 1];
    }
};

template <Access ACCESS, int RANK, class Element>
INLINE Packed<Element, WIDTH> fetch(const Element* tensor, const Axes& axes, INDEX first) {
    using Run = Packed<Element, WIDTH>;
    if constexpr (ACCESS == adjacent) return Run::read(tensor + axes.offset<RANK>(first));
    else return Run::collect([&](int i) { return tensor + axes.offset<RANK>(first + (ACCESS == scattered) * i); });
}

INLINE float copy(float a, float) { return a; }
INLINE float add(float a, float b) { return a + b; }
INLINE float sub(float a, float b) { return a - b; }
INLINE float mul(float a, float b) { return a * b; }
INLINE float div(float a, float b) { return a / b; }

// A copy within one dtype keeps even the bits of a NaN.
template <class Element>
INLINE Packed<T, WIDTH> converted(const Packed<Element, WIDTH>&, const float (&values)[WIDTH]) {
    return Packed<T, WIDTH>::rounded(values);
}
#if !BINARY
INLINE Packed<T, WIDTH> converted(const Packed<T, WIDTH>& run, const float (&)[WIDTH]) { return run; }
#endif

extern "C" __global__ void __launch_bounds__(THREADS) elementwise(
    const A* a, const B* b, T* out, Axes a_axes, Axes b_axes, Axes out_axes, i64 count) {
    const INDEX first = ((INDEX)blockIdx.x * (DEPTH * THREADS) + (INDEX)threadIdx.x) * WIDTH, end = count;
    Packed<A, WIDTH> from_a[DEPTH];
    Packed<B, WIDTH> from_b[DEPTH] = {};
    // Reading the last run again, rather than branching around a load, keeps them all in flight together.
    UNROLLED(run, DEPTH) {
        const INDEX position = min(first + run * THREADS * WIDTH, end - WIDTH);
        from_a[run] = fetch<A_ACCESS, A_RANK>(a, a_axes, position);
        if (BINARY) from_b[run] = fetch<B_ACCESS, B_RANK>(b, b_axes, position);
    }
    UNROLLED(run, DEPTH) {
        const INDEX position = first + run * THREADS * WIDTH;
        float values[WIDTH];
        UNROLLED(i, WIDTH) values[i] = OPERATION(from_a[run][i], from_b[run][i]);
        if (position < end) converted(from_a[run], values).write(out + out_axes.offset<OUT_RANK>(position));
    }
}
