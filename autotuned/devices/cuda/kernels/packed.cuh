// COUNT neighbouring elements of 16 or 32 bits, which take up to 16 bytes, are aligned to that, and move together.

template <class Element, int COUNT>
struct alignas(sizeof(Element) * COUNT < 4 ? 4 : sizeof(Element) * COUNT) Packed {
    static constexpr int BYTES = sizeof(Element) * COUNT, WORDS = (BYTES + 3) / 4;
    unsigned words[WORDS];

    static INLINE Packed read(const Element* address) {
        Packed packed;
        if constexpr (BYTES == 2) {
            packed.words[0] = *(const unsigned short*)address;
        } else if constexpr (BYTES == 4) {
            packed.words[0] = *(const unsigned*)address;
        } else if constexpr (BYTES == 8) {
            const uint2 bits = *(const uint2*)address;
            packed.words[0] = bits.x, packed.words[1] = bits.y;
        } else {
            const uint4 bits = *(const uint4*)address;
            packed.words[0] = bits.x, packed.words[1] = bits.y, packed.words[2] = bits.z, packed.words[3] = bits.w;
        }
        return packed;
    }

    // From elements that lie apart: `address_of(i)` is that of each.
    template <class AddressOf>
    static INLINE Packed collect(AddressOf address_of) {
        Packed packed = {};
        UNROLLED(i, COUNT) {
            const unsigned bits = Packed<Element, 1>::read(address_of(i)).words[0];
            packed.words[i * sizeof(Element) / 4] |= bits << i * sizeof(Element) % 4 * 8;
        }
        return packed;
    }

    static INLINE Packed rounded(const float (&values)[COUNT]) {
        Packed packed;
        UNROLLED(i, WORDS) {
            if constexpr (sizeof(Element) == 4) packed.words[i] = __float_as_uint(values[i]);
            else packed.words[i] = narrow_pair(Element(), values[2 * i], values[(2 * i + 1) % COUNT]);
        }
        return packed;
    }

    INLINE float operator[](int i) const {
        if constexpr (sizeof(Element) == 4) return __uint_as_float(words[i]);
        else return widen(Element{(unsigned short)(words[i / 2] >> i % 2 * 16)});
    }

    // NVRTC would split a plain assignment into several stores.
    INLINE void write(Element* address) const {
        if constexpr (BYTES == 2) {
            __stwb((unsigned short*)address, (unsigned short)words[0]);
        } else if constexpr (BYTES == 4) {
            __stwb((unsigned*)address, words[0]);
        } else if constexpr (BYTES == 8) {
            __stwb((uint2*)address, make_uint2(words[0], words[1]));
        } else {
            __stwb((uint4*)address, make_uint4(words[0], words[1], words[2], words[3]));
        }
    }
};
