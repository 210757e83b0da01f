// A thread's view of a tensor: a few neighbouring columns of VECTOR channels, row after row.
// The including file says whether that is in device memory (DIRECT) or in shared memory.

// One pixel's channels. They stay whole words until they are used, so that nothing waits for a load before then.
struct alignas(VECTOR * sizeof(T) < 4 ? 4 : VECTOR * sizeof(T)) Pack {
    unsigned words[(VECTOR * sizeof(T) + 3) / 4];
};
constexpr bool HALF_WORD = VECTOR * sizeof(T) == 2;

INLINE float unpack(float32, const Pack& pack, int v) { return __uint_as_float(pack.words[v]); }
template <class Half>
INLINE float unpack(Half, const Pack& pack, int v) {
    return widen(Half{(unsigned short)(pack.words[v / 2] >> v % 2 * 16)});
}

INLINE unsigned packed_word(float32, const float (&values)[VECTOR], int word) {
    return __float_as_uint(values[word]);
}
// The paired conversion is the faster one, so a lone value takes it too.
template <class Half>
INLINE unsigned packed_word(Half, const float (&values)[VECTOR], int word) {
    return narrow_pair(Half(), values[2 * word], values[(2 * word + 1) % VECTOR]);
}

// Left to itself, the compiler keeps a 64-bit pointer for each column of device memory, and runs out of registers.
INLINE char* stepped(char* address, i64 bytes) {
    if (!DIRECT) return address + bytes;
    i64 sum;
    asm volatile("add.s64 %0, %1, %2;" : "=l"(sum) : "l"(__cvta_generic_to_global(address)), "l"(bytes));
    return (char*)__cvta_global_to_generic(sum);
}

template <bool LONG> struct MaskType { using type = unsigned; };
template <> struct MaskType<true> { using type = unsigned long long; };

// Outside its rows and columns, a strip reads zeros and drops writes.
template <int WIDTH>
struct Strip {
    using Mask = typename MaskType<(WIDTH > 31)>::type;

    char* origin;  // row 0, at the strip's first column
    int row_bytes;
    unsigned pixel_bytes;
    int first_row, row_count;
    Mask columns;  // a bit for each one that lies in the image

    INLINE Strip(const T* image, int width, int pixel, int column, int low, int high)
        : origin((char*)(image + column * pixel)),
          row_bytes(width * pixel * sizeof(T)),
          pixel_bytes(pixel * sizeof(T)),
          first_row(low),
          row_count(max(high - low, 0)),
          columns(bits_below(width - column) & ~bits_below(-column)) {}

    INLINE void load(int row, Pack (&packs)[WIDTH]) const {
        Mask present = columns_of(row);
        char* address = stepped(origin, (i64)row * row_bytes);
#pragma unroll
        for (int j = 0; j < WIDTH; j++, address = stepped(address, pixel_bytes)) {
            packs[j] = {};
            if (present & Mask(1) << j)
                packs[j] = HALF_WORD ? Pack{*(const unsigned short*)address} : *(const Pack*)address;
        }
    }

    INLINE void store(int row, const float (&values)[WIDTH][VECTOR]) const {
        Mask present = columns_of(row);
        char* address = stepped(origin, (i64)row * row_bytes);
#pragma unroll
        for (int j = 0; j < WIDTH; j++, address = stepped(address, pixel_bytes)) {
            Pack pack;
#pragma unroll
            for (int word = 0; word < sizeof(Pack) / 4; word++) pack.words[word] = packed_word(T(), values[j], word);
            if (present & Mask(1) << j) {
                if constexpr (HALF_WORD) *(unsigned short*)address = pack.words[0];
                else *(Pack*)address = pack;
            }
        }
    }

  private:
    INLINE static Mask bits_below(int count) { return (Mask(1) << min(max(count, 0), WIDTH)) - 1; }

    INLINE Mask columns_of(int row) const {
        return (unsigned)(row - first_row) < (unsigned)row_count ? columns : 0;
    }
};

template <int WIDTH>
INLINE void unpack_row(const Pack (&packs)[WIDTH], float (&values)[WIDTH][VECTOR]) {
#pragma unroll
    for (int j = 0; j < WIDTH; j++)
#pragma unroll
        for (int v = 0; v < VECTOR; v++) {
            values[j][v] = unpack(T(), packs[j], v);
            // Keeps the compiler from converting again for each row of the filter.
            asm volatile("mov.f32 %0, %0;" : "+f"(values[j][v]));
        }
}

// Reads a strip's rows in order. In device memory, each is on its way while the one before it is worked on.
template <int WIDTH>
struct RowReader {
    const Strip<WIDTH>& strip;
    int row;
    Pack packs[WIDTH];

    INLINE RowReader(const Strip<WIDTH>& strip, int first) : strip(strip), row(first) {
        if (DIRECT) strip.load(row++, packs);
    }

    INLINE void next(float (&values)[WIDTH][VECTOR]) {
        if (!DIRECT) strip.load(row++, packs);
        unpack_row(packs, values);
        if (DIRECT) strip.load(row++, packs);
    }
};
