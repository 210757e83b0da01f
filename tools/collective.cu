// Stays on its multiprocessors for a while and does nothing, as a collective does that waits for other ranks.
extern "C" __global__ void hold(i64 nanoseconds) {
    auto now = [] {
        i64 time;
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
        return time;
    };
    for (const i64 end = now() + nanoseconds; now() < end;) __nanosleep(1000);
}
