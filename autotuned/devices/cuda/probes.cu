// What the search needs on the device, so that it never downloads a whole tensor.

// An interrupted block may resume on a multiprocessor whose clock is behind. Without a sign, that ends the pause.
__device__ void pause(unsigned long long cycles) {
    for (unsigned long long start = clock64(); clock64() - start < cycles;) {}
}

// Holds the stream while the host queues the launches to be timed.
extern "C" __global__ void spin(i64 cycles) { pause(cycles); }

// Stands in for a collective: each block fills a multiprocessor, counts ticks there, and stays until the host releases
// it. `signals` lie in the host's memory. It leaves by itself in the end, in case the host is waiting for it.
// Another process's turn on the GPU adds at most one tick, however long it is.
extern "C" __global__ void __launch_bounds__(1024) occupy(volatile int* signals, i64 most_ticks, i64 cycles_a_tick) {
    if (threadIdx.x == 0)
        for (int tick = 1; !signals[0] && tick <= most_ticks; ++tick) {
            signals[1 + blockIdx.x] = tick;
            __threadfence_system();
            // Reading the host's memory without a pause would hold up the L2 cache, and slow a large matmul tenfold.
            pause(cycles_a_tick);
        }
    __syncthreads();
}

// A value is infinite or NaN when its exponent is all ones, and the exponent lies in its last 16 bits.
extern "C" __global__ void count_nonfinite(const unsigned short* data, const i64* request, unsigned long long* total) {
    i64 count = request[0], step = request[1];
    unsigned exponent = request[2], found = 0;
#pragma unroll 8
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (i64)gridDim.x * blockDim.x)
        found += (data[i * step + step - 1] & exponent) == exponent;
    if (found) atomicAdd(total, (unsigned long long)found);
}

extern "C" __global__ void gather(const unsigned short* data, const i64* request, unsigned short* picked) {
    i64 count = request[0], step = request[1];
    for (i64 i = threadIdx.x; i < count * step; i += blockDim.x) picked[i] = data[request[2 + i / step] * step + i % step];
}
