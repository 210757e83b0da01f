"""Plans that convert between float32 and the 16-bit types. Without AVX-512, oneDNN's reorders take 50 ns a value."""

from libc.stdint cimport int32_t, uint16_t, uint32_t
from libc.string cimport memcpy
from onednn_team cimport Team, make_team, share_out

include "native_plan.pxi"

cdef enum:
    BLOCK = 256  # loops of this fixed length, with no branches, become vector instructions
    SIGN16 = 0x8000
    MAGNITUDE = 0x7FFFFFFF
    INFINITE = 0x7F800000
    REBIAS = 0x38000000  # between the exponents of float32 and float16
    LEAST_NORMAL16 = 0x38800000
    OVERFLOW16 = 0x47800000

cdef union Word:
    int32_t bits
    float value

cdef struct Job:
    char *narrow
    char *wide
    bint brain, widening


cdef inline int32_t select(bint condition, int32_t yes, int32_t no) noexcept nogil:
    return no ^ ((yes ^ no) & -<int32_t>condition)


cdef inline int32_t from_half(int32_t half) noexcept nogil:
    cdef int32_t magnitude = (half & ~SIGN16) << 13
    cdef Word small
    small.value = <float>(half & ~SIGN16) * <float>(1.0 / (1 << 24))
    cdef int32_t large = magnitude + REBIAS + select(magnitude >= 0x7C00 << 13, REBIAS, 0)
    return select(magnitude < 0x400 << 13, small.bits, large) | <int32_t>(<uint32_t>(half & SIGN16) << 16)


cdef inline int32_t to_half(int32_t bits) noexcept nogil:
    cdef int32_t magnitude = bits & MAGNITUDE
    cdef int32_t normal = (magnitude - REBIAS + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    cdef Word small
    # Adding a half leaves the subnormal's digits, rounded, at the low end of the sum.
    small.bits = magnitude
    small.value += <float>0.5
    cdef int32_t finite = select(magnitude < LEAST_NORMAL16, small.bits & 0x7FF, normal)
    return select(magnitude < OVERFLOW16, finite, select(magnitude > INFINITE, 0x7E00, 0x7C00)) | (bits >> 16) & SIGN16


cdef inline int32_t to_brain(int32_t bits) noexcept nogil:
    return select(bits & MAGNITUDE > INFINITE, 0x7FC0, (<uint32_t>bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


cdef void convert(const void *data, Py_ssize_t share, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Job *job = <const Job *>data
    cdef uint16_t narrow[BLOCK]
    cdef int32_t wide[BLOCK]
    cdef Py_ssize_t count, i
    while start < stop:
        count = min(<Py_ssize_t>BLOCK, stop - start)
        if job.widening:
            memcpy(narrow, job.narrow + 2 * start, 2 * count)
            if job.brain:
                for i in range(BLOCK):
                    wide[i] = <uint32_t>narrow[i] << 16
            else:
                for i in range(BLOCK):
                    wide[i] = from_half(narrow[i])
            memcpy(job.wide + 4 * start, wide, 4 * count)
        else:
            memcpy(wide, job.wide + 4 * start, 4 * count)
            if job.brain:
                for i in range(BLOCK):
                    narrow[i] = to_brain(wide[i])
            else:
                for i in range(BLOCK):
                    narrow[i] = to_half(wide[i])
            memcpy(job.narrow + 2 * start, narrow, 2 * count)
        start += count


cdef class Conversion(NativePlan):
    """Takes (the 16-bit values, the float32 values), whichever way it converts."""

    cdef Team team
    cdef Py_ssize_t count
    cdef bint brain, widening

    def __init__(self, str dtype, bint widening, Py_ssize_t count, threads, openmp):
        self.brain, self.widening, self.count = dtype == "bfloat16", widening, count
        self.team = make_team(openmp, threads, count)

    cdef Outcome launch(self, const Arguments* given) noexcept nogil:
        cdef Job job = Job(<char *>given.pointers[0], <char *>given.pointers[1], self.brain, self.widening)
        share_out(&self.team, convert, &job, self.count)
        return outcome_of(NULL, 0)
