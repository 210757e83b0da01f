# All that decides how a call is routed, as words to look up. dropin/signatures.py describes the format.

from cpython.number cimport PyIndex_Check
from cpython.object cimport Py_TYPE
from cpython.unicode cimport PyUnicode_AsUTF8AndSize
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcmp, memcpy, memset

cdef enum:
    MOST_WORDS = 320

cdef enum Tag:
    NONE, BOOL, INTEGER, REAL, LIST, TEXT, TENSOR

ctypedef struct Signature:
    int length
    int64_t words[MOST_WORDS]


cdef int64_t* reserve(Signature* signature, Py_ssize_t count) except NULL:
    if signature.length + count > MOST_WORDS:
        raise OverflowError("too many arguments to remember")
    signature.length += count
    return &signature.words[signature.length - count]


cdef uint64_t hash_of(const int64_t* words, int length, uint64_t mixed) noexcept nogil:
    cdef int index
    for index in range(length):
        mixed = (mixed ^ mixed >> 29 ^ <uint64_t>words[index]) * 0x9E3779B97F4A7C15ULL
    return mixed ^ mixed >> 32


cdef bint is_same(const Signature* signature, bytes packed) noexcept:
    return len(packed) == 8 * signature.length and memcmp(signature.words, <char*>packed, len(packed)) == 0


cdef int sign_tensor(Signature* signature, tensor, const View* view) except -1:
    cdef int64_t* words = reserve(signature, 3 + 2 * view.ndim)
    cdef int64_t misalignment = view.address & 15, flags = view.read_only << 1 | view.negated
    words[0] = (
        TENSOR | view.ndim << 8 | view.type_code << 16 | <int64_t>view.bits << 24
        | (misalignment & -misalignment) << 40 | flags << 48
    )
    words[1] = <int64_t>view.device_type << 32 | <unsigned int>view.device_id
    words[2] = <int64_t>Py_TYPE(tensor)
    memcpy(words + 3, view.shape, 8 * view.ndim)
    memcpy(words + 3 + view.ndim, view.strides, 8 * view.ndim)
    return 0


cdef int sign_value(Signature* signature, value) except -1:
    """Types count too, so that True never passes for a 1 that was accepted before."""
    cdef int64_t* words = reserve(signature, 1)
    cdef const char* text
    cdef Py_ssize_t size
    if value is None:
        words[0] = NONE
    elif type(value) is bool:
        words[0] = BOOL | (value is True) << 8
    elif isinstance(value, float):
        words[0] = REAL | (<double>value >= 1e-30) << 8
    elif isinstance(value, (list, tuple)):
        words[0] = LIST | len(value) << 8
        for item in value:
            sign_value(signature, item)
    elif isinstance(value, str):
        text = PyUnicode_AsUTF8AndSize(value, &size)
        words[0] = TEXT | size << 8
        words = reserve(signature, size // 8 + 1)
        memset(words + size // 8, 0, 8)
        memcpy(words, text, size)
    elif PyIndex_Check(value):
        words[0] = INTEGER
        reserve(signature, 1)[0] = value.__index__()
    else:
        raise TypeError("not a value that can be remembered")
    return 0
