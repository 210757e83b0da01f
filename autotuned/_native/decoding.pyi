from collections.abc import Callable
from typing import TypeVar

_Trial = TypeVar("_Trial")

def is_key(parts: object) -> bool: ...
def decode_trials(rows: tuple[object, ...], make_trial: Callable[..., _Trial]) -> tuple[_Trial, ...]: ...
