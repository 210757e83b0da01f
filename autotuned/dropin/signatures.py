"""A call's signature: all that decides how it runs, as 64-bit words. signature.pxi and hook/signature.h write them.

The first word holds the kernel's number and PyTorch's settings. Each argument follows, starting with a word whose low
byte is its tag:

    NONE
    BOOL     its value in the next byte
    INTEGER  and a word for its value
    REAL     in the next byte, whether it is at least NEGLIGIBLE; its value is read when the call runs
    EXACT    and a word for its value: a light operator's real number, which may be an option such as a scale
    LIST     its length from the next byte on, and then its items
    TENSOR   rank, DLPack's type code and bits in the next bytes, and its alignment; a word for its device, a word
             for its kind, and then its sizes and its strides in bytes
"""

import struct
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from autotuned.runtime.tensors.view import DTYPES

_NONE, _BOOL, _INTEGER, _REAL, _LIST = range(5)
_EXACT = 7
_CPU = 1  # DLPack's code


class Settings(NamedTuple):
    """PyTorch's, as far as they bear on a call."""

    enabled: bool  # the vendor's library is turned on
    deterministic: bool
    repeatable: bool
    allow_tf32: bool
    threads: int = 0
    # Only the native hook signs these.
    matmul_tf32: bool = False
    differentiated: bool = False  # for attention: a backward pass may follow

    @classmethod
    def of(cls, signature: bytes) -> "Settings":
        (header,) = array("q", signature[:8])
        enabled, deterministic, repeatable, allow_tf32, *others = (bool(header >> bit & 1) for bit in range(6))
        return cls(enabled, deterministic, repeatable, allow_tf32, header >> 32, *others)

    def header(self, kernel: int) -> int:
        flags = self.enabled | self.deterministic << 1 | self.repeatable << 2 | self.allow_tf32 << 3
        return flags | kernel << 8 | self.threads << 32


def kernel_number(signature: bytes) -> int:
    return array("q", signature[:8])[0] >> 8 & 0xFFFF


def recreate(signature: bytes) -> tuple[Any, ...]:
    """Arguments like the call's, whose tensors hold nothing in particular."""
    words = iter(array("q", signature[8:]))
    return tuple(_value(word, words) for word in words)


def _value(word: int, words: Iterator[int]) -> Any:
    tag, rest = word & 0xFF, word >> 8
    if tag == _INTEGER:
        return next(words)
    if tag == _EXACT:
        return struct.unpack("d", struct.pack("q", next(words)))[0]
    if tag == _LIST:
        return [_value(next(words), words) for _ in range(rest)]
    if tag in (_NONE, _BOOL, _REAL):
        return None if tag == _NONE else bool(rest) if tag == _BOOL else 0.1 * rest
    rank, bits, (platform, ordinal) = rest & 0xFF, rest >> 16 & 0xFFFF, divmod(next(words), 1 << 32)
    _, *geometry = (next(words) for _ in range(1 + 2 * rank))
    dtype = getattr(torch, DTYPES.get((rest >> 8 & 0xFF, bits), "uint8"))
    strides = [8 * stride // bits for stride in geometry[rank:]]
    return torch.empty_strided(
        geometry[:rank], strides, dtype=dtype, device="cpu" if platform == _CPU else f"cuda:{ordinal}"
    )
