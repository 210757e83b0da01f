"""PyTorch on the CPU and on a GPU: its settings, and its own kernels."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch

from autotuned._native.table import TorchSettings
from autotuned.base import settings
from autotuned.base.caching import cached_property

C: Any = torch._C
# Only PyTorch's kernels pass the names of dimensions on, in the releases that still have them.
has_names: Callable[[torch.Tensor], bool] = getattr(torch.Tensor, "has_names", lambda x: False)

_COMPOSITE = C.DispatchKey.CompositeExplicitAutograd
_AS_SET = contextlib.nullcontext()
_changing_settings = threading.RLock()


class Platform:
    key = "CPU"
    batch_norm_vendor: str | None = None  # whose batch norm PyTorch has beside its native one
    has_own_kernels = False  # whether we have those for max pooling and layer norm

    @cached_property
    def settings(self) -> TorchSettings:
        flags = C._get_mkldnn_enabled, C._get_deterministic_algorithms, C._get_mkldnn_deterministic
        return TorchSettings(*flags, torch.float32, threads=C.get_num_threads)

    def set_to(self, deterministic: bool, allow_tf32: bool | None = None) -> contextlib.AbstractContextManager[None]:
        """Has PyTorch's kernels keep to a problem's arithmetic, where that is not what its settings say."""
        return _AS_SET

    @functools.cache  # noqa: B019
    def stock(self, operator: str) -> Callable[..., Any]:
        """PyTorch's kernel. The first request comes before ours replaces it."""
        if operator.startswith("convolution"):
            return functools.partial(self._call_composite, getattr(torch.ops.aten, operator).default._op_dk)
        keys = C.DispatchKeySet(getattr(C.DispatchKey, self.key))
        return functools.partial(torch.library.get_kernel(f"aten::{operator}", self.key).call_boxed, keys)

    def _call_composite(self, call_for_key: Callable[..., Any], *arguments: Any) -> Any:
        """Unlike a boxed call, this one releases the GIL. A subclass of Tensor has seen the call already."""
        with C.DisableTorchFunction(), self.set_to(True) if settings.get("FLAGS_cudnn_deterministic") else _AS_SET:
            return call_for_key(_COMPOSITE, *arguments)


class _Gpu(Platform):
    key = "CUDA"
    batch_norm_vendor = "miopen" if torch.version.hip else "cudnn"
    has_own_kernels = not torch.version.hip

    @cached_property
    def settings(self) -> TorchSettings:
        flags = C._get_cudnn_enabled, C._get_deterministic_algorithms, C._get_cudnn_deterministic
        return TorchSettings(*flags, torch.float32, functools.partial(C._get_fp32_precision_getter, "cuda", "conv"))

    def set_to(self, deterministic: bool, allow_tf32: bool | None = None) -> contextlib.AbstractContextManager[None]:
        as_set = not deterministic and not C._get_cudnn_deterministic() and allow_tf32 in (None, _allows_tf32())
        return _AS_SET if as_set else _cudnn_set_to(deterministic, allow_tf32)


def _allows_tf32() -> bool:
    """cudnn.allow_tf32 raises in a program that has used this newer setting."""
    return bool(C._get_fp32_precision_getter("cuda", "conv") == "tf32")


@contextlib.contextmanager
def _cudnn_set_to(deterministic: bool, allow_tf32: bool | None) -> Iterator[None]:
    with _changing_settings, contextlib.ExitStack() as restore:
        restore.callback(C._set_cudnn_deterministic, C._get_cudnn_deterministic())
        C._set_cudnn_deterministic(deterministic)
        if allow_tf32 not in (None, _allows_tf32()):
            restore.callback(C._set_fp32_precision_setter, "cuda", "conv", C._get_fp32_precision_getter("cuda", "conv"))
            C._set_fp32_precision_setter("cuda", "conv", "tf32" if allow_tf32 else "ieee")
        yield


CPU, GPU = Platform(), _Gpu()


def platforms() -> list[Platform]:
    return [CPU, GPU] if torch.backends.cuda.is_built() else [CPU]  # type: ignore[no-untyped-call]
