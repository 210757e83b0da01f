from collections import abc

Run = abc.Callable[[abc.Sequence[int], int, int, tuple[float, ...]], None]

class NativePlan:
    workspace: int
    needs_python: bool
    launcher: int
    def run(self, pointers: abc.Sequence[int], workspace: int, stream: int, scalars: tuple[float, ...]) -> None: ...
    def artifacts(self) -> abc.Mapping[str, bytes]: ...

class Sequence(NativePlan):
    plans: list[NativePlan]
    def __init__(
        self, stages: abc.Iterable[tuple[Run, abc.Sequence[tuple[int, int]]]], temporary_bytes: int = 0
    ) -> None: ...

class ForThreadCount(NativePlan):
    def __init__(self, count_address: int, threads: int, usual: Run, otherwise: Run) -> None: ...

def native(run: Run) -> NativePlan: ...
