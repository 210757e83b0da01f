from collections.abc import Callable, Iterable, Sequence

class Steps:
    def __init__(
        self, steps: Iterable[tuple[Callable[..., None], Sequence[tuple[int, int]]]], temporary_bytes: int = 0
    ) -> None: ...
    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: tuple[float, ...]) -> None: ...
