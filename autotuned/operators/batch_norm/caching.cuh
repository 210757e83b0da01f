// Accesses with hints for L2. Lone elements go without, since their neighbours in a sector may be another warp's.

// Frees the line for data that is yet to be read again.
INLINE uint4 read_last(const uint4* address) { return __ldcs(address); }
INLINE T read_last(const T* address) { return *address; }

// Takes no such data's place.
INLINE void write_past(uint4* address, uint4 bits) { __stcs(address, bits); }
INLINE void write_past(T* address, T bits) { *address = bits; }

INLINE void prefetch(const T* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }
