// Division in the width of the dividend, since 32 bits take a quarter of the instructions.

#include "divisor.cuh"

INLINE i64 quotient(i64 n, const Divisor& by) { return by.quotient(n); }
INLINE int quotient(int n, const Divisor& by) {
    return __umulhi(2u * n, (by.multiplier + 0xffffffff) >> 32) >> by.shift;
}
