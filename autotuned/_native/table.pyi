from collections.abc import Callable, Sequence
from typing import Any

from autotuned._native.sequence import NativePlan

class Reader:
    def __init__(
        self,
        exchange_api: object = None,
        export: Callable[[Any], object] | None = None,
        is_negated: Callable[[Any], bool] | None = None,
        storage_of: Callable[[Any], Any] | None = None,
        switches: tuple[Callable[[], bool], ...] = (),
    ) -> None: ...
    def describe(self, tensor: Any) -> tuple[int, int, int, int, int, tuple[int, ...], tuple[int, ...], bool, bool]: ...

class Counters:
    hits: int
    misses: int
    tuned: int
    saved_ns: int

class Running:
    name: str
    run: Callable[..., Any] | None
    workspace: int
    tuned: bool
    plan: NativePlan | None
    def __init__(
        self, name: str, run: Callable[..., Any] | None, workspace: int = 0, tuned: bool = False, saved_us: float = 0.0
    ) -> None: ...

class Slot:
    running: Running | None
    counters: Counters
    version: int
    version_address: int
    last_used: int
    calls: int
    def count(self, running: Running, hit: bool) -> None: ...

class Binding:
    def __init__(
        self,
        source: int = -1,
        allocate: Callable[[], Any] | None = None,
        copy: Callable[[Any, Any], None] | None = None,
        reads: bool = False,
        writes: bool = False,
        mark_changed: Callable[[Any], None] | None = None,
    ) -> None: ...

class Route:
    slot: Slot | None
    version: int
    epoch: int
    bindings: tuple[Binding, ...]
    current_stream: Callable[[], int] | None
    is_capturing: Callable[[int], bool]
    allocate_workspace: Callable[[int], Any]
    memory_errors: tuple[type[Exception], ...]
    wrap: Callable[[Any], Any] | None

class Table:
    epoch: int
    epoch_address: int
    capacity: int
    routes: dict[Any, Any]
    def __init__(self, make_reader: Callable[[Any], Reader], capacity: int) -> None: ...
    def clear(self) -> None: ...
    def reader(self, tensor: Any) -> Reader: ...
    def remember(self, key: Any, route: Any) -> None: ...
    def sign(self, header: int, arguments: tuple[Any, ...], tensor_type: type) -> bytes: ...
    def run(self, route: Route, tensors: tuple[Any, ...], scalars: Sequence[float]) -> Any: ...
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

class Sightings:
    step: int
    paused_s: float
    calm_s: float
    credit_a_second: float
    next_turn: float
    wakes_on_new: bool
    wakes_always: bool
    def clear(self) -> None: ...
    @property
    def step_address(self) -> int: ...
    def forgive(self) -> None: ...
    @staticmethod
    def functions() -> list[int]: ...
    def sight(self, signature: bytes, has_route: bool) -> tuple[int, bool]: ...
    def token_at(self, address: int) -> int: ...
    def note_stock_call(self, token: int, began: float, counters: Counters, problems: int) -> None: ...
    def note_planned(self, token: int) -> None: ...
    def note_lookup(self, stored: bool) -> None: ...
    def recurrence(self, token: int) -> tuple[int, float, float]: ...
    def unplanned(self) -> list[tuple[int, int, bytes]]: ...
