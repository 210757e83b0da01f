"""All that we rely on inside Triton.

When `Autotuner.run` meets a new tuning key it prunes the configs, wraps their trials in a closure called `benchmark`,
and, if `cache_results` is set, hands that to `check_disk_cache`. We stand in for that method. A launch whose key is
known never gets that far, so it runs Triton's code alone.
"""

import inspect
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any

from autotuned.base.errors import BackendError
from autotuned.core.device import Device
from autotuned.devices.registry import get_device
from autotuned.runtime.identity import named_values

MODULE = "triton.runtime.autotuner"
_PLATFORMS = {"cuda": "cuda", "hip": "rocm"}
# `Launch` does the work of the closure, so a closure that uses any other name does something that we would leave out.
_BENCHMARK_NAMES = {
    *("time", "bench_time", "_bench", "builtins", "min", "get", "cache"),
    *("nargs", "all_kwargs", "pre_hook", "configs_timings"),
}

Autotuner = Any
Config = Any


def known_benchmark(module: ModuleType) -> CodeType | None:
    """The code of the closure, or None if this is not an autotuner that we know."""
    try:
        run = inspect.unwrap(module.Autotuner.run).__code__
        parameters = list(inspect.signature(module.Autotuner.check_disk_cache).parameters)
    except AttributeError:
        return None
    if parameters != ["self", "tuning_key", "configs", "bench_fn"] or "cache_results" not in run.co_names:
        return None
    for code in run.co_consts:
        if isinstance(code, CodeType) and code.co_name == "benchmark" and {"args", "kwargs"} <= {*code.co_freevars}:
            return code if {*code.co_names} <= _BENCHMARK_NAMES else None
    return None


def library() -> str:
    return f"triton {sys.modules['triton'].__version__}"


def compiler_variables() -> list[tuple[str, str]]:
    """The environment variables that change what Triton compiles."""
    return sorted(sys.modules[MODULE].get_cache_invalidating_env_vars().items())


def is_kernel(value: object) -> bool:
    """Whether `triton.jit` made it."""
    return isinstance(value, sys.modules[MODULE].JITFunction) or _is_interpreted(value)


def source_of(kernel: Any, callers: tuple[Any, ...] = ()) -> object:
    """What tells this kernel, with all that it calls, from any other."""
    if not _is_interpreted(kernel):
        return kernel.cache_key
    # Triton hashes only what it compiles.
    called = filter(is_kernel, named_values(kernel.fn).values())
    return inspect.getsource(kernel.fn), [source_of(one, (*callers, kernel)) for one in called if one not in callers]


def _is_interpreted(value: object) -> bool:
    interpreter = sys.modules.get("triton.runtime.interpreter")
    return bool(interpreter and isinstance(value, interpreter.InterpretedFunction))


def current_gpu() -> Device:
    driver = sys.modules[MODULE].driver.active
    if (backend := driver.get_current_target().backend) not in _PLATFORMS:
        raise BackendError(f"it runs on Triton's {backend} backend")
    return get_device(f"{_PLATFORMS[backend]}:{driver.get_current_device()}")


class Launch:
    """A launch for whose tuning key Triton has no config. Raises BackendError if we can't serve it."""

    def __init__(self, tuner: Autotuner, tuning_key: Hashable, benchmark: Callable[[], None]) -> None:
        closure = inspect.getclosurevars(benchmark).nonlocals
        self.tuner, self.tuning_key, self._args, self._kwargs = tuner, tuning_key, closure["args"], closure["kwargs"]
        self._faults: dict[Config, str | None] = {}
        self.kernel = tuner.fn
        while isinstance(self.kernel, sys.modules[MODULE].Heuristics):
            self.kernel = self.kernel.fn
        if not is_kernel(self.kernel):  # such a wrapper might run the kernel when it is asked only to compile
            raise BackendError(f"it is wrapped in a {type(self.kernel).__name__}")
        if self._kwargs.get("warmup"):
            raise BackendError("this launch only compiles, so there is nothing to time")
        self.device = get_device("cpu") if _is_interpreted(self.kernel) else current_gpu()

    def compile(self, config: Config) -> str | None:
        """Compile and load a config. Returns the error, if it is one for which Triton passes a config over."""
        if config not in self._faults:
            module, compiler = sys.modules[MODULE], sys.modules["triton.compiler.errors"]
            if config.pre_hook:  # it may set a tensor descriptor's block shape, which the compiler needs
                config.pre_hook(self._arguments(config))
            try:
                compiled = self.tuner.fn.run(*self._args, **{**self._kwargs, **config.all_kwargs(), "warmup": True})
                getattr(compiled, "run", None)  # reading this property loads the kernel, which may not fit the device
                self._faults[config] = None
            except (module.OutOfResources, module.PTXASError, compiler.CompileTimeAssertionFailure) as error:
                self._faults[config] = type(error).__name__
        return self._faults[config]

    def time(self, config: Config) -> Sequence[float]:
        """Triton's own trial: milliseconds, as the median and usually the 20th and 80th percentiles."""
        timing = self.tuner._bench(*self._args, config=config, **self._kwargs)
        return list(map(float, timing)) if isinstance(timing, list | tuple) else [float(timing)]

    def conclude(self, config: Config, timings: Mapping[Config, Sequence[float]], seconds: float) -> None:
        """Leave the tuner and the arguments as Triton's own search does.

        The tensors in `reset_to_zero` are zeroed even if no trial ran, so that a first launch gives the same result
        whichever process searched.
        """
        tuner = self.tuner
        tuner.cache[self.tuning_key], tuner.configs_timings, tuner.bench_time = config, dict(timings), seconds
        tuner.pre_hook(self._arguments(config), reset_only=True)

    def _arguments(self, config: Config) -> dict[str, Any]:
        return {**dict(zip(self.tuner.arg_names, self._args, strict=False)), **self._kwargs, **config.all_kwargs()}
