from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

class Reader:
    def __init__(
        self,
        exchange_api: object = None,
        export: Callable[[Any], object] | None = None,
        is_negated: Callable[[Any], bool] | None = None,
    ) -> None: ...
    def describe(self, tensor: Any) -> tuple[int, int, int, int, int, tuple[int, ...], tuple[int, ...], bool, bool]: ...

class Counters:
    hits: int
    misses: int
    tuned: int
    saved_us: float

class Running:
    name: str
    run: Callable[..., Any] | None
    workspace: int
    tuned: bool
    saved_us: float
    def __init__(
        self, name: str, run: Callable[..., Any] | None, workspace: int = 0, tuned: bool = False, saved_us: float = 0.0
    ) -> None: ...

class Slot:
    running: Running | None
    counters: Counters
    version: int
    last_used: int
    def count(self, running: Running, hit: bool) -> None: ...

class Binding:
    def __init__(
        self,
        source: int = -1,
        allocate: Callable[[], Any] | None = None,
        copy: Callable[[Any, Any], None] | None = None,
        reads: bool = False,
        writes: bool = False,
    ) -> None: ...

class Spare:
    def __init__(self, nbytes: int, allocate: Callable[[int], int]) -> None: ...

class Route:
    slot: Slot | None
    version: int
    epoch: int
    bindings: tuple[Binding, ...] | None
    current_stream: Callable[[], int] | None
    is_capturing: Callable[[int], bool]
    allocate_workspace: Callable[[int], Any]
    memory_errors: tuple[type[Exception], ...]
    wrap: Callable[[Any], Any] | None
    spare: Spare | None

class Table:
    epoch: int
    capacity: int
    def __init__(self, make_reader: Callable[[Any], Reader], capacity: int) -> None: ...
    def clear(self) -> None: ...
    def reader(self, tensor: Any) -> Reader: ...
    def call(
        self,
        planner: Callable[[tuple[Any, ...], tuple[Any, ...]], Route],
        tensors: tuple[Any, ...],
        options: tuple[Any, ...],
        scalars: Sequence[float],
        workspace: Any = None,
    ) -> Any: ...

class TorchAllocator:
    def __init__(
        self,
        on_current: Callable[..., Any],
        elsewhere: Callable[..., Any],
        current_device: Callable[[], int],
        ordinal: int,
        byte: object,
    ) -> None: ...
    def empty(self, shape_strides_dtype: tuple[Any, ...], /) -> Any: ...
    def empty_bytes(self, nbytes: int, /) -> Any: ...

class TorchSettings:
    def __init__(
        self,
        enabled: Callable[[], bool],
        deterministic: Callable[[], bool],
        vendor_deterministic: Callable[[], bool],
        float32: object,
        precision: Callable[[], str] | None = None,
        threads: Callable[[], int] | None = None,
    ) -> None: ...
    def of(self, x: Any, /) -> tuple[bool, bool, bool, int]: ...

class Dispatched:
    def __init__(
        self,
        table: Table,
        has_torch_function: Callable[[Any], bool],
        disable_torch_function: Callable[[], AbstractContextManager[Any]],
        passes_over: Callable[[Exception], bool],
    ) -> None: ...
    def offer(
        self,
        planner: Callable[[tuple[Any, ...], tuple[Any, ...]], Route],
        tensors: tuple[Any, ...],
        options: tuple[Any, ...],
        scalars: Sequence[float],
    ) -> Any: ...
