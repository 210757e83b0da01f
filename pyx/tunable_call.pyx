"""The cached call of a user's tunable function."""


cdef class TunableCall:
    """A subclass supplies `resolve`, the slow path, and `device_getter`, which tells arrays from other arguments.

    With `valid` it also supplies `configs`, by name, and `runner_up`, for a call on which the choice is refused.
    """

    cdef object key, valid, table, is_repeatable
    cdef dict getters
    cdef readonly dict settled  # signature: (slot, its version, the table's epoch)

    def __init__(self, key, valid, table, is_repeatable):
        self.key, self.valid, self.table, self.is_repeatable = key, valid, table, is_repeatable
        self.getters, self.settled = {}, {}

    def __call__(self, *args, **kwargs):
        cdef list parts = [self.key(*args, **kwargs)]
        for value in args:
            self.describe(value, parts)
        for value in kwargs.values():
            self.describe(value, parts)
        signature = (*parts, *kwargs, self.is_repeatable())
        try:
            known = self.settled.get(signature)
        except TypeError:  # a list can be stored, though not hashed
            known = signature = None
        if known is not None:
            slot, version, epoch = <tuple>known
            if slot.version == version and self.table.epoch == epoch:
                running = slot.running
                if self.valid is not None and not self.valid(*args, **kwargs, **self.configs[running.name]):
                    running = self.runner_up(slot, args, kwargs)
                slot.count(running, True)
                return running.run(*args, **kwargs)
        return self.resolve(signature, parts[0], args, kwargs)(*args, **kwargs)

    cdef describe(self, value, list parts):
        kind = type(value)
        if kind not in self.getters:
            self.getters[kind] = self.device_getter(kind)
        getter = self.getters[kind]
        if getter is not None:
            parts.append(value.dtype)
            parts.append(getter(value))
