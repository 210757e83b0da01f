"""Timing our kernels against those that Inductor generates for the same chain."""

import bisect
import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from torch import Tensor

from autotuned.base import settings
from autotuned.base.errors import BackendError
from autotuned.core.problem import Scalars
from autotuned.devices.registry import get_device
from autotuned.dropin.stock import stock_family
from autotuned.operators.chain import OPERATOR
from autotuned.operators.chain.inductor import plain
from autotuned.operators.chain.problem import ChainProblem
from autotuned.runtime import window
from autotuned.runtime.process import process
from autotuned.runtime.subject import ProblemSubject
from autotuned.runtime.tensors.frameworks import framework_of

_CLEAR_GAIN = 1.05
_Result = TypeVar("_Result")


def winners(chains: Collection[ChainProblem], device: torch.device) -> set[ChainProblem]:
    """A contest takes seconds, so the smallest chain that wins speaks for the larger ones with its links."""
    deadline = time.monotonic() + settings.get("AUTOTUNED_BUDGET_S")

    def wins(chain: ChainProblem) -> bool:
        return _apart(functools.partial(_wins, chain, str(device), deadline), device)

    def links(chain: ChainProblem) -> tuple[object, ...]:
        return chain.dtype, chain.adds, str(chain.activation)

    found: set[ChainProblem] = set()
    for _, group in itertools.groupby(sorted(chains, key=lambda one: (links(one), one.nbytes, one.input)), links):
        alike = list(group)
        found.update(alike[0 if wins(alike[0]) else bisect.bisect_left(alike, True, 1, key=wins) :])
    return found


def may_search() -> bool:
    return window.switch_is_on() and not settings.get("AUTOTUNED_FROZEN")


def _wins(forward: ChainProblem, device_name: str, deadline: float) -> bool:
    """In both passes together. A block that ends in a residual is nearly always followed by two branches."""
    forward = dataclasses.replace(forward, compiled=True)
    gated = forward.adds and forward.activation is not None
    backward = dataclasses.replace(forward, direction="backward", adds=gated, reads_saved=gated)
    device, problems, states = get_device(device_name), process().problems, []
    for chain in (forward, backward):
        stock = stock_family(OPERATOR, chain, device)
        states.append(problems.state(ProblemSubject(OPERATOR, chain, device, stock, framework=framework_of(Tensor))))
        problems.refresh(states[-1], always=True)
    if may_search():
        list(process().scheduler.complete(states, deadline))

    def total_us(stock: bool) -> float:
        times = ([trial.time_us for trial in state.ranked() if trial.stock == stock] for state in states)
        return sum(min(each, default=math.inf) for each in times)

    return _CLEAR_GAIN * total_us(stock=False) < total_us(stock=True) < math.inf


def rival(chain: ChainProblem, tensors: dict[str, Tensor], scalars: Scalars) -> Callable[[], Any]:
    inputs = [tensors[name] for name in chain.arguments]
    return functools.partial(_compiled(chain, scalars, inputs[0].device), *inputs)


@functools.lru_cache(maxsize=8)
def _compiled(chain: ChainProblem, scalars: Scalars, device: torch.device) -> Any:
    def compute(*inputs: Tensor) -> tuple[Tensor, ...]:
        return plain.results(chain, dict(zip(chain.arguments, inputs, strict=True)), scalars)

    def compile_and_try() -> Any:
        from torch.fx.experimental.proxy_tensor import make_fx  # slow to import

        read = [one for one in chain.operands if one and one.access != "write"]
        inputs: list[Any] = [
            torch.empty_strided(one.shape, one.strides, dtype=getattr(torch, one.dtype), device=device) for one in read
        ]
        # The program's options may reach this thread, but Inductor's CUDA graphs work only on the one that began them.
        graph, options = make_fx(compute, tracing_mode="fake")(*inputs), {"triton.cudagraphs": False}
        compiled = torch._inductor.compile(graph, inputs, options)
        compiled(*inputs)  # which is when it tunes its own kernels
        return compiled

    try:
        return _apart(compile_and_try, device)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        raise BackendError(f"Inductor could not compile it: {error!r}") from None


def _apart(work: Callable[[], _Result], device: torch.device) -> _Result:
    """A thread of its own is in none of the modes of the compiler, or of the search, that has called us."""

    def on_device() -> _Result:
        with torch.cuda.device(device if device.type == "cuda" else -1):
            return work()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(on_device).result()
