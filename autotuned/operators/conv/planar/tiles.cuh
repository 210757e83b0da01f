// Tiles of a channels-first tensor, between its planes and shared memory.

// The tensor as a matrix, with a row for each channel and a column for each position of each image.
struct Planes {
    Divisor plane;
    i64 columns, rows;
};

template <int WIDTH> struct Piece { using Type = uint4; };
template <> struct Piece<4> { using Type = uint2; };
template <> struct Piece<2> { using Type = unsigned; };
template <> struct Piece<1> { using Type = unsigned short; };

// It moves in pieces of WIDTH elements, which divides the plane. Each thread keeps to one column of pieces.
template <int ROWS, int COLUMNS, int WIDTH>
struct Tile {
    static constexpr int BYTES = 2 * ROWS * COLUMNS, ACROSS = COLUMNS / WIDTH, DOWN = THREADS / ACROSS;
    using Bits = typename Piece<WIDTH>::Type;
    Bits held[ROWS / DOWN];  // lone elements can't be copied asynchronously

    // Slabs of 64 columns follow each other. Within a slab's row, the groups of 16 bytes are permuted.
    static INLINE unsigned place(unsigned row, unsigned column) {
        return (column / 64 * ROWS + row) * 128 + (column % 64 * 2 ^ row % 8 * 16);
    }

    static INLINE unsigned place_of_piece(int piece) {
        return place(threadIdx.x / ACROSS + piece * DOWN, threadIdx.x % ACROSS * WIDTH);
    }

    // Calls `visit(piece, address, whether it is inside the tensor)`.
    template <class Element, class Visit>
    static INLINE void each_piece(
        Element* tensor, const Planes& planes, i64 top, i64 left, Visit visit) {
        const i64 row = top + threadIdx.x / ACROSS, column = left + threadIdx.x % ACROSS * WIDTH;
        const int rows_left = column < planes.columns ? planes.rows - row : 0;
        const i64 image = planes.plane.quotient(column), plane = planes.plane.value;
        Element* address = tensor + (image * planes.rows + row) * plane + (column - image * plane);
#pragma unroll
        for (int piece = 0; piece < ROWS / DOWN; ++piece, address += DOWN * plane)
            visit(piece, address, piece * DOWN < rows_left);
    }

    INLINE void begin_load(char* shared, const T* tensor, const Planes& planes, i64 top, i64 left) {
        each_piece(tensor, planes, top, left, [&](int piece, const T* address, bool inside) {
            if constexpr (WIDTH == 1) held[piece] = inside ? __ldg((const Bits*)address) : 0;
            else begin_copy<2 * WIDTH>(shared + place_of_piece(piece), address, inside);
        });
    }

    INLINE void end_load(char* shared) const {
#pragma unroll
        for (int piece = 0; piece < (WIDTH == 1) * ROWS / DOWN; ++piece)
            *(Bits*)(shared + place_of_piece(piece)) = held[piece];
    }

    static INLINE void store(
        const char* shared, T* tensor, const Planes& planes, i64 top, i64 left) {
        each_piece(tensor, planes, top, left, [&](int piece, T* address, bool inside) {
            const Bits bits = *(const Bits*)(shared + place_of_piece(piece));
            if (inside) __stwb((Bits*)address, bits);
        });
    }
};
