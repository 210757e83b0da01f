"""Every exception that the package raises on purpose."""


class Error(Exception):
    """The base of all of autotuned's errors."""


class ArgumentError(Error, ValueError):
    """An argument, setting or file has a value that can't be used."""


class ArgumentTypeError(Error, TypeError):
    """An argument has the wrong type, or a tensor the wrong dtype."""


class CacheMiss(Error, LookupError):
    """Frozen mode met a problem that has no stored winner."""


class BackendError(Error, RuntimeError):
    """A vendor library is missing, refused a call, or has no kernel for a problem."""


class OutOfMemory(BackendError, MemoryError):
    """The device could not allocate what was asked for."""


class DeviceLost(BackendError):
    """A sticky device error: nothing more can run on this device in this process."""


def release_frames(error: BaseException) -> None:
    """For an error that ends in a generator's context manager.

    From Python 3.12 on, its traceback is then part of a cycle. That keeps the frames of all callers, and so the job's
    activations, until the garbage collector runs.
    """
    error.__traceback__ = None
