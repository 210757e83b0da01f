"""Type checks on unpacked keys and trials, which in Python would be most of the cost of reading a record."""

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


def decode_trials(tuple rows, make_trial):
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
        vetted = len(row) > 7 and row[7] is True
        trials.append(make_trial(name, time_us, spread_us, host_us, workspace, rejected, stock, vetted))
    return tuple(trials)
