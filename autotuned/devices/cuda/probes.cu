// What the search needs on the device, so that it never downloads a whole tensor.

// Holds the stream while the host queues the launches to be timed.
extern "C" __global__ void spin(i64 cycles) {
    i64 start = clock64();
    while (clock64() - start < cycles) {}
}

// A value is infinite or NaN when its exponent is all ones, and the exponent lies in its last 16 bits.
extern "C" __global__ void find_nonfinite(const unsigned short* data, const i64* request, int* found) {
    i64 count = request[0], step = request[1];
    unsigned exponent = request[2];
    bool any = false;
#pragma unroll 8
    for (i64 i = (i64)blockIdx.x * blockDim.x + threadIdx.x; i < count; i += (i64)gridDim.x * blockDim.x)
        any |= (data[i * step + step - 1] & exponent) == exponent;
    if (any) *found = 1;
}

extern "C" __global__ void gather(const unsigned short* data, const i64* request, unsigned short* picked) {
    i64 count = request[0], step = request[1];
    for (i64 i = threadIdx.x; i < count * step; i += blockDim.x) picked[i] = data[request[2 + i / step] * step + i % step];
}
