// Hopper's asynchronous copies and products. PTX_TYPE names T as PTX does.

#define TEXT_OF(name) #name
#define TYPES_OF(name) ".f32." TEXT_OF(name) "." TEXT_OF(name)

INLINE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Where the source is not `present`, it is not read, and zeros arrive.
template <int BYTES>
INLINE void begin_copy(char* shared, const T* source, bool present) {
    const unsigned to = shared_address(shared), read = present ? BYTES : 0;
    if constexpr (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(source), "r"(read));
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(source), "r"(read), "n"(BYTES));
}

INLINE void end_group_of_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Afterwards the tensor cores see all that the block wrote to shared memory, but for its latest PENDING groups.
template <int PENDING>
INLINE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
}

// Describes slabs as tiles.cuh lays them out: rows swizzled over 128 bytes, 1024 bytes to 8 rows and 8192 to a slab.
template <bool TRANSPOSED>
INLINE unsigned long long descriptor(const char* slabs) {
    constexpr unsigned long long LAYOUT = 1ull << 62 | 1024ull / 16 << 32 | (TRANSPOSED ? 8192 / 16 : 1) << 16;
    return LAYOUT | shared_address(slabs) / 16 % (1 << 14);
}

#define FOUR(at) "+f"(sums[at]), "+f"(sums[at + 1]), "+f"(sums[at + 2]), "+f"(sums[at + 3])
#define SIXTEEN(at) FOUR(at), FOUR(at + 4), FOUR(at + 8), FOUR(at + 12)
#define FIRST_32 \
    "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15," \
    "%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define NEXT_32 \
    "%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47," \
    "%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"

// Four warps add a product of 64 rows, 2 * COUNT columns and 16 terms to their sums.
template <bool LEFT_TRANSPOSED, bool RIGHT_TRANSPOSED, int COUNT>
INLINE void multiply(float (&sums)[COUNT], const char* left, const char* right) {
    const auto a = descriptor<LEFT_TRANSPOSED>(left), b = descriptor<RIGHT_TRANSPOSED>(right);
    if constexpr (COUNT == 32) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n64k16" TYPES_OF(PTX_TYPE)
                     " {" FIRST_32 "}, %32, %33, 1, 1, 1, %34, %35;"
                     : SIXTEEN(0), SIXTEEN(16)
                     : "l"(a), "l"(b), "n"((int)LEFT_TRANSPOSED), "n"((int)RIGHT_TRANSPOSED));
    } else {
        asm volatile("wgmma.mma_async.sync.aligned.m64n128k16" TYPES_OF(PTX_TYPE)
                     " {" FIRST_32 "," NEXT_32 "}, %64, %65, 1, 1, 1, %66, %67;"
                     : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)
                     : "l"(a), "l"(b), "n"((int)LEFT_TRANSPOSED), "n"((int)RIGHT_TRANSPOSED));
    }
}

// Keeps the compiler from moving a use of the sums across this point.
template <int COUNT>
INLINE void pin(float (&sums)[COUNT]) {
#pragma unroll
    for (int at = 0; at < COUNT; at += 16) asm volatile("" : SIXTEEN(at)::"memory");
}

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
INLINE void await_products() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }
