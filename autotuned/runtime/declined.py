"""Why the drop-in has left calls to PyTorch. It is apart from the process's state, which such a call may never make."""

from autotuned.cache.details import LONGEST_TEXT, MOST_REASONS

reasons: dict[tuple[str, str], None] = {}  # each with its operator, in the order in which they came


def note(operator: str, reason: object) -> None:
    if len(reasons) < MOST_REASONS:
        reasons[operator, str(reason).partition("\n")[0][:LONGEST_TEXT]] = None
