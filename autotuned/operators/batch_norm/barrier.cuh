// A barrier for all blocks of a cooperative launch, which the driver starts only when all can run at once.

INLINE void fence() {
#if __CUDA_ARCH__ >= 700
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
#else
    __threadfence();
#endif
}

// The driver gives such a launch a counter of its own, so nothing has to be cleared first or shared between streams.
// NVRTC has no cooperative_groups.h, whose programs find the counter in this same place.
INLINE unsigned* arrivals() {
    unsigned high, low;
    asm("mov.u32 %0, %%envreg1;" : "=r"(high));
    asm("mov.u32 %0, %%envreg2;" : "=r"(low));
    return (unsigned*)((unsigned long long)high << 32 | low) + 1;
}

// The blocks add 2^31 between them: the last flips the top bit, and leaves the other bits as they were.
INLINE void wait_for_all_blocks() {
    __syncthreads();
    if (threadIdx.x == 0) {
        unsigned* counter = arrivals();
        unsigned others = gridDim.x * gridDim.y - 1, share = blockIdx.x + blockIdx.y ? 1 : (1u << 31) - others;
        fence();
        unsigned phase = atomicAdd(counter, share) >> 31;
        while (*(volatile unsigned*)counter >> 31 == phase) {}
        fence();
    }
    __syncthreads();
}
