"""One process of the job benchmark: an ordinary training or inference loop, which steps when it is told to."""

import os
import time
from typing import Any

import torch

from tools.jobs import JOBS

_QUIET_STEPS = 8
_QUIET_INFERENCE_S = 5.0  # without an optimizer, searches go by the clock
OURS, COMPILED = ("cold", "warm", "unfused", "both"), ("compile", "both")


class Trainer:
    def __init__(self, name: str, mode: str, device: str, shrink: int, inference: bool) -> None:
        """No figure includes this: the device's context, the model and its data."""
        os.environ["CUDA_CACHE_DISABLE"] = str(int(mode == "warm"))  # as on a node that has never run the job
        torch.backends.cudnn.benchmark = mode == "benchmark"
        os.environ["AUTOTUNED_FUSE"] = str(int(mode != "unfused"))
        if mode in OURS:
            import autotuned.torch

            autotuned.torch.enable()  # as FLAGS_use_autotune=1 does at `import torch`
        torch.manual_seed(0)
        with torch.device(device):
            self._job = JOBS[name](shrink)
        self._device, self._trains, self.steps = device, not inference, 0
        self._job.model.train(self._trains)
        torch.set_grad_enabled(self._trains)
        self._model = torch.compile(self._job.model) if mode in COMPILED else self._job.model
        self._optimizer = torch.optim.AdamW(self._job.model.parameters(), lr=1e-5, fused=True)

    def card(self) -> str:
        name = torch.cuda.get_device_name() if self._device == "cuda" else "CPU"
        return f"{name}, PyTorch {torch.__version__}"

    def first_steps(self, count: int) -> list[float]:
        """The seconds of each."""
        return [self.seconds(1) for _ in range(count)]

    def release_memory(self) -> None:
        """For the other processes, until this one's next turn."""
        self._optimizer.zero_grad()
        torch.cuda.empty_cache()

    def steps_until_tuned(self, limit_s: float) -> list[float]:
        """The seconds of each step until the searches have stopped."""
        from autotuned.runtime.process import process

        seconds, quiet, searches = list[float](), list[float](), 0
        least_quiet_s = 0.0 if self._trains else _QUIET_INFERENCE_S
        while (len(quiet) < _QUIET_STEPS or sum(quiet) < least_quiet_s) and sum(seconds) < limit_s:
            seconds.append(self.seconds(1))
            before, searches = searches, process().ledger.total().searches
            # In inference, the search of a chain stays unfinished for as long as fusion rests.
            is_searching = searches > before or (self._trains and process().searcher.begun)
            quiet = [] if is_searching else [*quiet, seconds[-1]]
        return seconds

    def seconds(self, steps: int, first: int | None = None) -> float:
        """For so many steps together, on the data from step `first` on."""
        self.steps = self.steps if first is None else first
        self._wait()
        began = time.perf_counter()
        for _ in range(steps):
            with torch.autocast(self._device, self._job.autocast, enabled=self._job.autocast is not None):
                loss = self._job.loss(self._model, self.steps)
            if self._trains:
                self._optimizer.zero_grad()
                loss.backward()  # type: ignore[no-untyped-call]
                self._optimizer.step()
            self.steps += 1
        self._wait()
        return time.perf_counter() - began

    def tuning(self) -> dict[str, Any]:
        import autotuned as at

        status = at.autotune_status()
        return {name: status[name] for name in ("searches", "search_seconds", "tuned_rate")} | {"choices": at.choices()}

    def profile(self, first: int, steps: int = 2) -> dict[str, Any]:
        """A step's peak memory, and its milliseconds on the GPU by kernel. The process is slower afterwards."""
        if self._device != "cuda":
            return {"peak_gib": 0.0, "kernels": {}}
        torch.cuda.reset_peak_memory_stats()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self.seconds(steps, first)
        kernels = {event.key: event.self_device_time_total / 1e3 / steps for event in profile.key_averages()}
        if "spin" in kernels:  # a late search has timed its candidates
            return self.profile(first, steps)
        return {"peak_gib": torch.cuda.max_memory_allocated() / 2**30, "kernels": kernels}

    def _wait(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()
