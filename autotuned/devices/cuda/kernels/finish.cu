// An epilogue in place. The tensor is flat, and element i belongs to channel i / plane % channels.

#include "divisor.cuh"
#include "vectors.cuh"

constexpr int THREADS = 256, VECTORS_A_THREAD = 4;
enum Activation { NONE, RELU, RELU6, LEAKY_RELU, ELU };

struct Layout {
    i64 size;
    Divisor plane, channels;
};

template <int WIDTH>
INLINE void read_bias(const T* bias, const Layout& layout, i64 offset, Acc (&values)[WIDTH]) {
    i64 planes = layout.plane.quotient(offset), channel = layout.channels.remainder(planes);
    i64 left = (planes + 1) * layout.plane.value - offset;
    if constexpr (WIDTH == VECTOR) {
        if (layout.plane.value == 1 && layout.channels.value % VECTOR == 0)
            return unpack(*(const uint4*)(bias + channel), values);
    }
    Acc value = widen(bias[channel]);
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) values[i] = value;
    if (left >= WIDTH) return;
    int in_plane = left, plane = min(layout.plane.value, (i64)WIDTH);
#pragma unroll
    for (int i = 1; i < WIDTH; ++i) {
        if (--in_plane == 0) in_plane = plane, channel = channel + 1 == layout.channels.value ? 0 : channel + 1;
        values[i] = widen(bias[channel]);
    }
}

template <int WIDTH, class Function>
INLINE void transform(Acc (&values)[WIDTH], Function function) {
#pragma unroll
    for (int i = 0; i < WIDTH; ++i) values[i] = function(values[i]);
}

struct Epilogue {
    T* out;
    const T* bias;
    Layout layout;
    int activation;
    Acc scale, side_scale, slope;

    template <class Bits>
    INLINE void apply(Bits bits, Bits side_bits, i64 offset) const {
        constexpr int WIDTH = sizeof(Bits) / sizeof(T);
        Acc values[WIDTH], sides[WIDTH], biases[WIDTH] = {};
        unpack(bits, values), unpack(side_bits, sides);
        if (bias) read_bias(bias, layout, offset, biases);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) values[i] = scale * values[i] + (side_scale * sides[i] + biases[i]);
        // Comparisons rather than min and max, so that a NaN stays one.
        if (activation == RELU || activation == RELU6) transform(values, [](Acc v) { return v < 0 ? 0 : v; });
        if (activation == RELU6) transform(values, [](Acc v) { return v > 6 ? 6 : v; });
        if (activation == LEAKY_RELU) transform(values, [&](Acc v) { return v < 0 ? v * slope : v; });
        if (activation == ELU) transform(values, [](Acc v) { return v < 0 ? expm1(v) : v; });
        pack(bits, values);
        *(Bits*)(out + offset) = bits;
    }
};

extern "C" __global__ void __launch_bounds__(THREADS) finish(
    T* out, const T* bias, const T* side_input, Layout layout, int activation, double scale, double side_scale,
    double slope) {
    Epilogue epilogue{out, bias, layout, activation, Acc(scale), side_input ? Acc(side_scale) : 0, Acc(slope)};
    i64 vectors = layout.size / VECTOR, first = (i64)blockIdx.x * THREADS * VECTORS_A_THREAD + threadIdx.x;
    uint4 own[VECTORS_A_THREAD] = {}, sides[VECTORS_A_THREAD] = {};
#pragma unroll
    for (int i = 0; i < VECTORS_A_THREAD; ++i) {
        i64 vector = first + i * THREADS;
        if (vector < vectors) own[i] = ((const uint4*)out)[vector];
        if (vector < vectors && side_input) sides[i] = ((const uint4*)side_input)[vector];
    }
#pragma unroll
    for (int i = 0; i < VECTORS_A_THREAD; ++i) {
        if (first + i * THREADS < vectors) epilogue.apply(own[i], sides[i], (first + i * THREADS) * VECTOR);
    }
    i64 tail = vectors * VECTOR + first;
    if (tail < layout.size) epilogue.apply(out[tail], side_input ? side_input[tail] : T(), tail);
}
