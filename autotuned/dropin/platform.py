"""PyTorch on the CPU and on a GPU: its settings, and the kernels that it had before ours."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from autotuned.dropin.signatures import Settings

C: Any = torch._C
_has_names: Callable[[torch.Tensor], bool] | None = getattr(torch.Tensor, "has_names", None)  # gone from later releases


def suggest_memory_format(tensor: torch.Tensor) -> torch.memory_format:
    """What PyTorch's kernels take the tensor's layout for. Its Python copy of this rule disagrees with them in 2.9."""
    channels_last = torch.channels_last_3d if tensor.ndim == 5 else torch.channels_last
    return channels_last if torch.ops.aten.is_strides_like_format(tensor, channels_last) else torch.contiguous_format


def qualified(operator: str) -> str:
    return operator if "::" in operator else f"aten::{operator}"


def overload_of(operator: str) -> Any:
    namespace, _, rest = qualified(operator).partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def by_position(operator: str, call: Callable[..., Any]) -> Callable[..., Any]:
    """`call`, taking in their order also those of the operator's arguments that have to be named."""
    parameters = overload_of(operator)._schema.arguments
    if not (names := [parameter.name for parameter in parameters if parameter.kwarg_only]):
        return call
    count = len(parameters) - len(names)
    return lambda *arguments: call(*arguments[:count], **dict(zip(names, arguments[count:], strict=False)))


class Platform:
    name = "cpu"  # as in our devices' names
    key = "CPU"  # PyTorch's dispatch key

    def __init__(self) -> None:
        self._stock: dict[str, Callable[..., Any]] = {}

    def settings(self, arguments: tuple[Any, ...]) -> Settings:
        everywhere, on_gpu, on_cpu = (
            C._get_deterministic_algorithms(),
            C._get_cudnn_deterministic(),
            C._get_mkldnn_deterministic(),
        )
        repeatable = everywhere or on_gpu or on_cpu
        if self is CPU:
            return Settings(C._get_mkldnn_enabled(), everywhere or on_cpu, repeatable, True, C.get_num_threads())
        allow_tf32 = arguments[0].dtype is not torch.float32 or _allows_tf32("conv")
        return Settings(C._get_cudnn_enabled(), everywhere or on_gpu, repeatable, allow_tf32)

    def stock(self, operator: str) -> Callable[..., Any]:
        return self._stock.get(operator) or self.find_stock(operator)

    def find_stock(self, operator: str) -> Callable[..., Any]:
        """The kernel that is registered now, which may be another library's. It must not be ours."""
        name, key = qualified(operator), getattr(C.DispatchKey, self.key)
        composite = C.DispatchKey.CompositeExplicitAutograd
        if not C._dispatch_has_kernel_for_dispatch_key(name, key) and C._dispatch_has_kernel_for_dispatch_key(
            name, composite
        ):
            # Unlike a boxed call, this one releases the GIL.
            found = functools.partial(overload_of(operator)._op_dk, composite)
        else:
            found = functools.partial(torch.library.get_kernel(name, self.key).call_boxed, C.DispatchKeySet(key))
        self._stock[operator] = by_position(operator, found)
        return self._stock[operator]

    def is_set_to(self, deterministic: bool, allow_tf32: bool | None, kind: str) -> bool:
        """Whether PyTorch's kernels now keep to this arithmetic.

        None is for a problem that TF32 does not bear on. PyTorch has one setting for each `kind`, conv and matmul.
        """
        if self is CPU:
            return bool(C._get_mkldnn_enabled())
        as_asked = deterministic == (C._get_deterministic_algorithms() or C._get_cudnn_deterministic())
        return bool(as_asked and allow_tf32 in (None, _allows_tf32(kind)) and C._get_cudnn_enabled())

    @contextlib.contextmanager
    def set_to(self, deterministic: bool, allow_tf32: bool | None, kind: str) -> Iterator[None]:
        """Every thread sees these settings, so only a process that does nothing but tune may change them."""
        before = C._get_cudnn_deterministic(), C._get_fp32_precision_getter("cuda", kind)
        C._set_cudnn_deterministic(deterministic)
        if allow_tf32 is not None:
            C._set_fp32_precision_setter("cuda", kind, "tf32" if allow_tf32 else "ieee")
        try:
            yield
        finally:
            C._set_cudnn_deterministic(before[0])
            C._set_fp32_precision_setter("cuda", kind, before[1])


class _Gpu(Platform):
    name = "rocm" if torch.version.hip else "cuda"
    key = "CUDA"

    @staticmethod
    def is_capturing() -> bool:
        return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]


def is_watched(arguments: tuple[Any, ...]) -> bool:
    """Whether torch.jit.trace is recording, or a tensor has names, which only PyTorch's kernels pass on."""
    named = _has_names and any(isinstance(one, torch.Tensor) and _has_names(one) for one in arguments[:2])
    return bool(named or C._is_tracing())


def _allows_tf32(kind: str) -> bool:
    """cudnn.allow_tf32 raises in a program that has used this newer setting."""
    return bool(C._get_fp32_precision_getter("cuda", kind) == "tf32")


CPU, GPU = Platform(), _Gpu()
PLATFORMS = [CPU, GPU] if torch.backends.cuda.is_built() else [CPU]  # type: ignore[no-untyped-call]
