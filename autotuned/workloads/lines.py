"""A stream of text, read once, that knows which line an error belongs to."""

from collections import deque
from collections.abc import Iterator
from typing import TextIO

from autotuned.base.errors import ArgumentError

LONGEST_LINE = 16 << 20
_HEAD_LINES = 50


class Lines:
    def __init__(self, stream: TextIO) -> None:
        self.number = 0  # of the line that was handed out last
        self._stream = stream
        self._ahead: deque[str] = deque()

    def head(self) -> list[str]:
        """The first lines, which iteration then hands out again."""
        while len(self._ahead) < _HEAD_LINES and (line := self._stream.readline(LONGEST_LINE + 1)):
            self._ahead.append(line)
            if len(line) > LONGEST_LINE:
                break
        return list(self._ahead)

    def __iter__(self) -> Iterator[str]:
        ahead, readline = self._ahead, self._stream.readline
        while line := ahead.popleft() if ahead else readline(LONGEST_LINE + 1):
            self.number += 1
            if len(line) > LONGEST_LINE:
                raise ArgumentError(f"the line passes the limit of {LONGEST_LINE >> 20} MiB; is this a workload?")
            yield line
