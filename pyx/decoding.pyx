"""Type checks on unpacked keys and records, which in Python would be most of the cost of reading a record."""

cdef int MOST_NESTING = 32


def is_key(parts):
    if type(parts) is not tuple or len(parts) != 7:
        return False
    version, group, fields, device, library, deterministic, alignment = <tuple>parts
    if not (
        type(version) is type(alignment) is int
        and type(group) is type(device) is type(library) is str
        and type(deterministic) is bool
        and type(fields) is tuple
    ):
        return False
    for field in <tuple>fields:
        if type(field) is not tuple or len(field) != 2 or type(field[0]) is not str:
            return False
    return is_plain(fields, MOST_NESTING)


cdef bint is_plain(tuple values, int depth):
    for value in values:
        kind = type(value)
        if kind is tuple:
            if depth == 1 or not is_plain(<tuple>value, depth - 1):
                return False
        elif not (kind is str or kind is int or kind is bool or value is None or kind is float or kind is bytes):
            return False
    return True


def is_record_body(dict body, artifacts):
    """Raises KeyError or TypeError. The trials are checked as they are decoded."""
    families, heuristic = body["families"], body["heuristic"]
    return (
        type(families) is type(body["trials"]) is tuple
        and type(body["workspace_limit"]) is type(body["wins"]) is int
        and type(body["search_seconds"]) is float
        and (heuristic is None or type(heuristic) is str)
        and all(type(family) is str for family in <tuple>families)
        and type(artifacts) is dict
        and all(type(name) is str and type(code) is bytes for name, code in (<dict>artifacts).items())
    )


def decode_trials(tuple rows, type trial_class):
    """Raises TypeError or ValueError. A row may be longer, with what a later release has added."""
    cdef tuple row
    trials = []
    for row in rows:
        name, time_us, spread_us, host_us, workspace, rejected, stock = row[:7]
        if not (
            type(name) is str
            and type(time_us) is type(spread_us) is type(host_us) is float
            and type(workspace) is int
            and type(stock) is bool
            and (type(rejected) is str or (rejected is None and time_us >= 0.0 and spread_us >= 0.0 and workspace >= 0))
        ):
            raise ValueError("a trial has the wrong fields")
        trial = trial_class.__new__(trial_class)  # its __init__ would take longer than all the rest
        trial.name, trial.time_us, trial.spread_us, trial.host_us = name, time_us, spread_us, host_us
        trial.workspace, trial.rejected, trial.stock = workspace, rejected, stock
        trial.vetted = len(row) > 7 and row[7] is True
        trials.append(trial)
    return tuple(trials)
