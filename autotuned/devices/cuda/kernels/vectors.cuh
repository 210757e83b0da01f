// 16-byte accesses. Their elements travel as a uint4, which keeps two 16-bit values in one register.

constexpr int VECTOR = 16 / sizeof(T);

// `unpack` and `pack` take a uint4 or a lone T, so that one template serves both widths.
INLINE void unpack(T bits, Acc (&values)[1]) { values[0] = widen(bits); }
INLINE void pack(T& bits, const Acc (&values)[1]) { narrow(bits, values[0]); }

template <class Element = T>
INLINE void unpack(uint4 bits, Acc (&values)[VECTOR]) {
    unsigned words[] = {bits.x, bits.y, bits.z, bits.w};
#pragma unroll
    for (int i = 0; i < VECTOR; ++i) {
        if constexpr (sizeof(Element) == 2) values[i] = widen(Element{(unsigned short)(words[i / 2] >> i % 2 * 16)});
        else if constexpr (sizeof(Element) == 4) values[i] = __uint_as_float(words[i]);
        else values[i] = __hiloint2double(words[2 * i + 1], words[2 * i]);
    }
}

template <class Element = T>
INLINE void pack(uint4& bits, const Acc (&values)[VECTOR]) {
    unsigned words[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        if constexpr (sizeof(Element) == 2) words[i] = narrow_pair(Element(), values[2 * i], values[2 * i + 1]);
        else if constexpr (sizeof(Element) == 4) words[i] = __float_as_uint(values[i]);
        else words[i] = i % 2 ? __double2hiint(values[i / 2]) : __double2loint(values[i / 2]);
    }
    bits = make_uint4(words[0], words[1], words[2], words[3]);
}

// NVRTC splits a plain assignment into four stores, each of which fills a quarter of the sectors that it touches.
INLINE void write(uint4* address, uint4 bits) { __stwb(address, bits); }
INLINE void write(T* address, T bits) { *address = bits; }
