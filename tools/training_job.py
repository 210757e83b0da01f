"""One process of the training benchmark: an ordinary training step. Only its environment turns autotuned on."""

import gc
import time
from collections.abc import Callable

import torch
import torchvision

_step: Callable[[], None] | None = None


def start(cudnn_benchmark: bool) -> str:
    """Make the CUDA context, which no figure includes, and name the card."""
    torch.backends.cudnn.benchmark = cudnn_benchmark
    torch.zeros(1, device="cuda")
    return f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"  # type: ignore[no-untyped-call]


def first_step_s(name: str, layout: str, dtype: str, batch: int, compiled: bool) -> float:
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
    return _seconds(1)


def warm_up() -> float:
    """Returns the steady peak of allocated memory, in GiB."""
    torch.cuda.empty_cache()
    _seconds(2)
    torch.cuda.reset_peak_memory_stats()
    _seconds(1)
    return torch.cuda.max_memory_allocated() / 2**30


def step_ms(steps: int) -> float:
    return 1e3 * _seconds(steps) / steps


def searches() -> int:
    """Fails unless every problem that the steps have met is tuned."""
    import autotuned as at

    assert at.settle(timeout=0)
    return int(at.autotune_status()["searches"])


def finish() -> None:
    global _step
    _step = None
    gc.collect()
    torch.cuda.empty_cache()


def _seconds(steps: int) -> float:
    assert _step
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(steps):
        _step()
    torch.cuda.synchronize()
    return time.perf_counter() - began
