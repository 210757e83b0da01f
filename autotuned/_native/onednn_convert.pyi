from collections.abc import Sequence

from autotuned.core.plan import Artifacts
from autotuned.core.problem import Scalars

class Conversion:
    workspace: int
    def __init__(self, dtype: str, widening: bool, count: int, threads: int, openmp: Sequence[int]) -> None: ...
    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None: ...
    def artifacts(self) -> Artifacts: ...
