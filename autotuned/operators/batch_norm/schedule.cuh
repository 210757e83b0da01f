#include "divisor.cuh"
#include "vectors.cuh"

// cuda.py fills this in, and sizes the shared memory.
struct Schedule {
    i64 channels, plane;  // a plane is one channel's run of elements: 1 when channels are last
    i64 count;            // elements in a channel
    i64 rows, row_length;
    i64 stride;           // between a thread's items, which are rows in Columns and vectors in Planes
    i64 remainder;        // the threads whose first item is below this have one more than `rounds`
    Divisor body;         // Planes: the aligned vectors that every plane has
    i64 edge;             // Planes: the elements of a plane outside them
    int rounds;
    int tile_channels;
    int tile_columns;     // Columns: threads along a row
    int held;             // batches that each thread keeps in shared memory
    int training, sums, writes;
};

template <class Bits>
constexpr int WIDTH = sizeof(Bits) / sizeof(T);
