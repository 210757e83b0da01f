// Precedes every source file. NVRTC comes without headers, so the 16-bit types are our own.
// A file compiled with -DT=<dtype's name> works on T and sums in Acc.

#define INLINE __device__ __forceinline__
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; index < (count); ++index)

using i64 = long long;
using float32 = float;
using float64 = double;
struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };

INLINE float widen(float value) { return value; }
INLINE double widen(double value) { return value; }
INLINE float widen(bfloat16 value) { return __uint_as_float((unsigned)value.bits << 16); }
INLINE float widen(float16 value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

INLINE void narrow(float& out, float value) { out = value; }
INLINE void narrow(double& out, double value) { out = value; }
INLINE void narrow(float16& out, float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(out.bits) : "f"(value));
}
INLINE void narrow(bfloat16& out, float value) {
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(out.bits) : "f"(value));
#else
    unsigned bits = __float_as_uint(value);
    out.bits = value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Two 16-bit values in one word.
template <class Element>
INLINE unsigned narrow_pair(Element, float low, float high) {
    Element first, second;
    narrow(first, low), narrow(second, high);
    return first.bits | (unsigned)second.bits << 16;
}
#if __CUDA_ARCH__ >= 800
INLINE unsigned narrow_pair(float16, float low, float high) {
    unsigned word;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
INLINE unsigned narrow_pair(bfloat16, float low, float high) {
    unsigned word;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
    return word;
}
#endif

#ifdef T
using Acc = decltype(widen(T()));
#endif
