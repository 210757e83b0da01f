// Sums over a matrix whose rows are each held by a row of a block's threads, in UNITS units of WIDTH elements a thread.

constexpr int MOST_THREADS = 512, WARP = 32;
using Values = Acc[WIDTH];

INLINE int column_of(int unit) { return unit * blockDim.x + threadIdx.x; }

// All of the block's threads call it.
template <int COUNT>
INLINE void sum_along_row(Acc (&sums)[COUNT]) {
    UNROLLED(level, 5) {
        if (1 << level >= blockDim.x) break;
        UNROLLED(n, COUNT) sums[n] += __shfl_xor_sync(~0u, sums[n], 1 << level);
    }
    if (blockDim.x <= WARP) return;
    __shared__ Acc of_warps[COUNT][MOST_THREADS / WARP];
    const int warps = blockDim.x / WARP, first = threadIdx.y * warps;
    __syncthreads();
    if (threadIdx.x % WARP == 0) UNROLLED(n, COUNT) of_warps[n][first + threadIdx.x / WARP] = sums[n];
    __syncthreads();
    UNROLLED(n, COUNT) sums[n] = 0;
    for (int warp = first; warp < first + warps; ++warp) UNROLLED(n, COUNT) sums[n] += of_warps[n][warp];
}

// Adds up what the block's rows of threads have summed for each column.
INLINE void write_part(const Values (&sums)[UNITS], int columns, Acc* part) {
    extern __shared__ Acc of_rows[];
    const int width = columns * WIDTH;
    Acc* own = blockDim.y == 1 ? part : of_rows + threadIdx.y * width;
    __syncthreads();
    UNROLLED(u, UNITS) if (column_of(u) < columns) UNROLLED(i, WIDTH) own[column_of(u) * WIDTH + i] = sums[u][i];
    if (blockDim.y == 1) return;
    __syncthreads();
    for (int element = threadIdx.y * blockDim.x + threadIdx.x; element < width; element += blockDim.x * blockDim.y) {
        Acc sum = 0;
        for (int row = 0; row < blockDim.y; ++row) sum += of_rows[row * width + element];
        part[element] = sum;
    }
}
