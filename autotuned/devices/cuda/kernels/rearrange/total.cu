#include "total.cuh"

extern "C" __global__ void __launch_bounds__(TOTAL_THREADS) total(
    const T* source, T* out, i64 parts, i64 size, i64 pitch) {
    add_parts(source, out, parts, size, pitch);
}
