// The sum of parts that follow each other. A block's rows of threads share the parts, in an order that never changes.

constexpr int LANES = 32, MOST_ROWS = 32;

extern "C" __global__ void __launch_bounds__(LANES * MOST_ROWS) total(
    const T* source, T* out, i64 parts, i64 size, i64 pitch) {
    __shared__ Acc sums[MOST_ROWS * LANES];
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
