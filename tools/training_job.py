"""One process of the training benchmark: an ordinary training step."""

import os
import time
from collections.abc import Callable

import torch
import torchvision

_step: Callable[[], None]


def configure(autotune: bool, cudnn_benchmark: bool, fresh_node: bool) -> None:
    os.environ["CUDA_CACHE_DISABLE"] = str(int(fresh_node))
    torch.backends.cudnn.benchmark = cudnn_benchmark
    if autotune:
        import autotuned.torch

        autotuned.torch.enable()  # as FLAGS_use_autotune=1 does at `import torch`


def build(name: str, layout: str, dtype: str, batch: int, compiled: bool) -> str:
    """Make the CUDA context, the model and its data, which no figure includes, and name the card."""
    global _step
    memory_format = torch.channels_last if layout == "NHWC" else torch.contiguous_format
    with torch.device("cuda"):
        model = torchvision.models.get_model(name).to(memory_format=memory_format)
        images, labels = torch.randn(batch, 3, 224, 224), torch.randint(1000, (batch,))
    images = images.contiguous(memory_format=memory_format)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    scaler = torch.amp.GradScaler(enabled=dtype == "float16", init_scale=1.0)
    forward = torch.compile(model) if compiled else model

    def step() -> None:
        with torch.autocast("cuda", getattr(torch, dtype), enabled=dtype != "float32"):
            loss = torch.nn.functional.cross_entropy(forward(images), labels)
        optimizer.zero_grad()
        scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
        scaler.step(optimizer)
        scaler.update()

    _step = step
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"  # type: ignore[no-untyped-call]


def first_step_s() -> float:
    seconds = _seconds(1)
    torch.cuda.empty_cache()
    return seconds


def peak_gib() -> float:
    """The steady peak of allocated memory."""
    _seconds(2)
    torch.cuda.reset_peak_memory_stats()
    _seconds(1)
    return torch.cuda.max_memory_allocated() / 2**30


def step_ms(steps: int) -> float:
    return 1e3 * _seconds(steps) / steps


def profile(dtype: str) -> dict[str, tuple[float, float]]:
    from tools.step_profile import operator_ms

    return operator_ms(_step, dtype)


def tuning(label: str) -> dict[str, int]:
    """How many searches this process made, and whether every problem that it met is tuned."""
    import autotuned as at

    return {f"{label}_searches": at.autotune_status()["searches"], f"{label}_all_tuned": at.settle(timeout=0)}


def _seconds(steps: int) -> float:
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(steps):
        _step()
    torch.cuda.synchronize()
    return time.perf_counter() - began
