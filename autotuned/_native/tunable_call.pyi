from collections.abc import Callable, Hashable
from typing import Any

from autotuned._native.table import Slot, Table

class TunableCall:
    settled: dict[Hashable, tuple[Slot, int, int]]
    def __init__(
        self,
        key: Callable[..., object],
        valid: Callable[..., bool] | None,
        table: Table,
        is_repeatable: Callable[[], bool],
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
