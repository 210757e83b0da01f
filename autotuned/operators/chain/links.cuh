// The links of a chain that work element by element, on runs of RUN neighbours. problem.py describes the chain, and
// gives its parts as macros: the dtypes X, DY, OUT, PARAMETER and STATISTIC; FORWARD, ADDS, ACTIVATION and READS_SAVED.

#include "packed.cuh"

enum Activation { none, relu, relu6, leaky_relu, silu, hardswish, gelu, gelu_tanh };
constexpr bool RECOMPUTES = !FORWARD && ACTIVATION != none && !READS_SAVED;
constexpr bool WRITES_G = !FORWARD && (ADDS || READS_SAVED);
using Floats = float[RUN];
template <class Element>
using Run = Packed<Element, RUN>;

template <class, class> constexpr bool SAME = false;
template <class Element> constexpr bool SAME<Element, Element> = true;

template <class Element>
INLINE void round_to(Floats& values) {
    if constexpr (sizeof(Element) == 2) {
        const Run<Element> run = Run<Element>::rounded(values);
        UNROLLED(i, RUN) values[i] = run[i];
    }
}

// The values of a run once it is cast to T.
template <class Element>
INLINE void cast(const Run<Element>& run, Floats& values) {
    UNROLLED(i, RUN) values[i] = run[i];
    if (!SAME<Element, T>) round_to<T>(values);
}

constexpr float CUBIC = 0.044715f, STEEPNESS = 0.79788456f, HALF_ROOT = 0.70710678f, NORMAL_PEAK = 0.39894228f;

INLINE float sigmoid(float z) { return __fdividef(1, 1 + __expf(-z)); }
INLINE float clamped(float z) { return z < 0 ? 0 : z > 6 ? 6 : z; }  // a NaN stays one

INLINE float activated(float z, float leak) {
    switch (ACTIVATION) {
        case relu: return z < 0 ? 0 : z;
        case relu6: return clamped(z);
        case leaky_relu: return z > 0 ? z : z * leak;
        case silu: return z * sigmoid(z);
        case hardswish: return z * clamped(z + 3) * (1.f / 6);
        case gelu: return z * 0.5f * (1 + erff(z * HALF_ROOT));
        case gelu_tanh: return z * sigmoid(2 * STEEPNESS * (z + CUBIC * z * z * z));
        default: return z;
    }
}

// For ReLU and its leaky kind, z may be the result instead, which has the same sign.
INLINE float differentiated(float dy, float z, float leak) {
    switch (ACTIVATION) {
        case relu: return z <= 0 ? 0 : dy;
        case relu6: return z <= 0 || z >= 6 ? 0 : dy;
        case leaky_relu: return z > 0 ? dy : dy * leak;
        case silu: return dy * sigmoid(z) * (1 + z * (1 - sigmoid(z)));
        case hardswish: return z <= -3 ? 0 : z < 3 ? dy * (z * (1.f / 3) + 0.5f) : dy;
        case gelu: return dy * (0.5f * (1 + erff(z * HALF_ROOT)) + z * NORMAL_PEAK * __expf(-0.5f * z * z));
        case gelu_tanh: {
            const float gate = sigmoid(2 * STEEPNESS * (z + CUBIC * z * z * z));
            return dy * (gate + z * gate * (1 - gate) * 2 * STEEPNESS * (1 + 3 * CUBIC * z * z));
        }
        default: return dy;
    }
}

// Both directions get the norm's result from this, so that they agree on every bit of it.
struct Affine {
    float mean, scale, shift;

    INLINE float operator()(float x) const { return fmaf(x - mean, scale, shift); }
};

// The operand `kept`.
struct Kept {
    float* values;
    i64 channels, statistics;

    INLINE float& weight(i64 channel) const { return values[channel]; }
    INLINE float& bias(i64 channel) const { return values[channels + channel]; }
    INLINE float& mean(i64 statistic) const { return values[2 * channels + statistic]; }
    INLINE float& inv_std(i64 statistic) const { return values[2 * channels + statistics + statistic]; }
    INLINE float& variance(i64 statistic) const { return values[2 * channels + 2 * statistics + statistic]; }
};

// The kernels take these in the order of the problem's operands. A result may be in the memory of an input.
#if FORWARD

#define OPERANDS                                                                                                   \
    const X *x, const T *other, float *running_mean, float *running_var, const PARAMETER *weight,                  \
        const PARAMETER *bias, OUT *y, STATISTIC *mean, STATISTIC *inv_std, float *kept
#define GATHERED {x, other, running_mean, running_var, weight, bias, y, mean, inv_std, kept}
struct Operands {
    const X* x;
    const T* other;
    float *running_mean, *running_var;
    const PARAMETER *weight, *bias;
    OUT* y;
    STATISTIC *mean, *inv_std;
    float* kept;
};

// All that follows the norm, whose result is z.
INLINE void finish(Floats& z, const Run<T>& other, float leak, OUT* y) {
    round_to<T>(z);
    if (ADDS) {
        UNROLLED(i, RUN) z[i] += other[i];
        round_to<T>(z);
    }
    UNROLLED(i, RUN) z[i] = activated(z[i], leak);
    if (!SAME<OUT, T>) round_to<T>(z);
    Run<OUT>::rounded(z).write(y);
}

#else

#define OPERANDS                                                                                                   \
    const DY *dy, const DY *other, void *saved, const X *x, const STATISTIC *mean, const STATISTIC *inv_std,       \
        const PARAMETER *weight, OUT *dx, PARAMETER *dweight, PARAMETER *dbias, T *gated, float *kept
#define GATHERED {dy, other, (T*)saved, (float*)saved, x, mean, inv_std, weight, dx, dweight, dbias, gated, kept}
struct Operands {
    const DY *dy, *other;
    const T* saved;
    float* forward_kept;
    const X* x;
    const STATISTIC *mean, *inv_std;
    const PARAMETER* weight;
    OUT* dx;
    PARAMETER *dweight, *dbias;
    T* g;
    float* kept;
};

// What is read of all that comes before the norm's gradient.
struct Incoming {
    Run<DY> dy, other;
    Run<T> saved;

    INLINE void read(const Operands& from, i64 offset) {
        dy = Run<DY>::read(from.dy + offset);
        if (ADDS) other = Run<DY>::read(from.other + offset);
        if (READS_SAVED) saved = Run<T>::read(from.saved + offset);
    }

    // `norm(i)` is the forward pass's result for element i, before it was rounded.
    template <class Norm>
    INLINE void gradient(Norm norm, float leak, Floats& g) const {
        UNROLLED(i, RUN) g[i] = ADDS ? dy[i] + other[i] : dy[i];
        if (ADDS) round_to<DY>(g);
        if (!SAME<DY, T>) round_to<T>(g);
        if (ACTIVATION == none) return;
        Floats z;
        UNROLLED(i, RUN) z[i] = RECOMPUTES ? norm(i) : saved[i];
        if (RECOMPUTES) round_to<T>(z);
        UNROLLED(i, RUN) g[i] = differentiated(g[i], z[i], leak);
        if (ACTIVATION != relu && ACTIVATION != relu6) round_to<T>(g);
    }
};

INLINE void finish(Floats& values, OUT* dx) {
    if (!SAME<OUT, T>) round_to<T>(values);
    Run<OUT>::rounded(values).write(dx);
}

#endif
