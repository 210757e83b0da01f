// Divides any number that is not negative, by a multiplication that divisor.py prepares.
struct Divisor {
    i64 value;
    unsigned long long multiplier;
    int shift;

    INLINE i64 quotient(i64 n) const { return __umul64hi(2ull * n, multiplier) >> shift; }
    INLINE i64 remainder(i64 n) const { return n - quotient(n) * value; }
};
