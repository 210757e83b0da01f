// The sum of parts that lie `pitch` elements apart. A block's rows of threads share them, always in the same order.

constexpr int TOTAL_THREADS = 1024;

template <class Part>
INLINE void add_parts(const Part* source, T* out, i64 parts, i64 size, i64 pitch) {
    __shared__ Acc sums[TOTAL_THREADS];
    const i64 element = (i64)blockIdx.x * blockDim.x + threadIdx.x;
    Acc sum = 0;
    if (element < size) {
#pragma unroll 8
        for (i64 part = threadIdx.y; part < parts; part += blockDim.y) sum += widen(source[part * pitch + element]);
    }
    sums[threadIdx.y * blockDim.x + threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.y || element >= size) return;
    for (int row = 1; row < blockDim.y; ++row) sum += sums[row * blockDim.x + threadIdx.x];
    narrow(out[element], sum);
}
