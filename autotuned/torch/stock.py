"""PyTorch's own kernel as a candidate, timed on a search's memory."""

import contextlib
import ctypes
import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autotuned.backends.device import Device
from autotuned.backends.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.errors import BackendError, OutOfMemory
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.conv_problem import ConvProblem
from autotuned.ops.convolution import Epilogue
from autotuned.ops.layer_norm_problem import LayerNormProblem
from autotuned.ops.max_pool_problem import MaxPoolProblem
from autotuned.ops.problem import Operand, Problem, Scalars
from autotuned.tensors.frameworks import framework_of
from autotuned.torch.platform import CPU, GPU, C, Platform

CONV_GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")  # in aten's order

_Call = Callable[[], Any]
_StockProblem = ConvProblem | BatchNormProblem | MaxPoolProblem | LayerNormProblem


def stock_family(problem: Problem, device: Device) -> Family | None:
    """None where this PyTorch has no single operator for the problem, or does not run on the device."""
    gpu_platform = "rocm" if torch.version.hip else "cuda" if torch.version.cuda else None
    if device.name.partition(":")[0] not in ("cpu", gpu_platform):
        return None
    if isinstance(problem, ConvProblem):
        plain = problem.padding != "same" and problem.computation.epilogue == Epilogue(bias=problem.bias)
        return _StockFamily(problem) if plain else None
    return _StockFamily(problem) if isinstance(problem, _StockProblem) else None


def batch_norm_vendor(x: Tensor, weight: Tensor | None, training: bool) -> str:
    """Whose kernel F.batch_norm picks, given a bias and running statistics like the weight."""
    if weight is None:
        return "native"
    return str(C._select_batch_norm_backend(x, weight, weight, weight, weight, training, 1e-5).name.lower())


def cudnn_reserve_bytes(x: Tensor) -> int:
    """What cuDNN's forward pass keeps for its backward pass, beside the statistics."""
    return int(C._get_cudnn_batch_norm_reserve_space_size(x, True))


class _StockFamily(Family):
    name = f"torch.{torch.__version__}"
    framework = True

    def __init__(self, problem: _StockProblem) -> None:
        self._problem = problem

    def candidates(self, task: Task) -> list[Candidate]:
        return [Candidate(self._problem.group)]

    def build(self, task: Task, detail: str, artifacts: Artifacts) -> Plan:
        return _StockPlan(self._problem, task)


class _StockPlan:
    """Its results go to tensors of PyTorch's, as they do in a job."""

    workspace = 0

    def __init__(self, problem: _StockProblem, task: Task) -> None:
        self._problem, self._task = problem, task
        self._platform = CPU if task.device.name == "cpu" else GPU
        self._pointers: Sequence[int] = ()
        self._call: _Call
        name = task.device.name
        self._device = torch.device("cpu") if name == "cpu" else torch.device("cuda", int(name.partition(":")[2]))
        self._current_stream = framework_of(Tensor).stream_getter(task.device)

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        """A search may start inside any of the program's contexts, or after its settings have changed."""
        allow_tf32 = getattr(self._problem, "allow_tf32", True) if self._problem.dtype == "float32" else None
        on_side_stream = self._current_stream and self._current_stream()
        try:
            with (
                C._DisableAutocast(),
                C._DisableTorchDispatch(),
                self._platform.set_to(self._task.deterministic, allow_tf32),
                framework_of(Tensor).searching(self._task.device) if on_side_stream else contextlib.nullcontext(),
            ):
                if pointers != self._pointers:
                    self._call, self._pointers = self._prepare(pointers, scalars), pointers
                self._call()
        except torch.OutOfMemoryError as error:
            raise OutOfMemory(str(error)) from None
        except RuntimeError as error:
            raise BackendError(str(error).partition("\n")[0]) from None

    def artifacts(self) -> Artifacts:
        return {}

    def _prepare(self, pointers: Sequence[int], scalars: Scalars) -> _Call:
        operands = zip(self._problem.operands, pointers, strict=True)
        tensors = {operand.name: self._tensor(operand, address) for operand, address in operands if operand}
        if isinstance(self._problem, ConvProblem):
            return _convolution(self._problem, self._platform, tensors)
        if isinstance(self._problem, MaxPoolProblem):
            return _max_pool(self._problem, self._platform, tensors)
        if isinstance(self._problem, LayerNormProblem):
            return _layer_norm(self._problem, self._platform, tensors, scalars)
        return _batch_norm(self._problem, self._platform, tensors, *scalars)

    def _tensor(self, operand: Operand, address: int) -> Tensor:
        if self._platform is CPU:
            memory = torch.frombuffer((ctypes.c_char * operand.nbytes).from_address(address), dtype=torch.uint8)
        else:
            interface = {"data": (address, False), "shape": (operand.nbytes,), "typestr": "|u1", "version": 2}
            memory = torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface), device=self._device)
        return memory.view(getattr(torch, operand.dtype)).as_strided(operand.shape, operand.strides)


def _convolution(problem: ConvProblem, platform: Platform, tensors: dict[str, Tensor]) -> _Call:
    # A gradient's kernel looks only at the shape and strides of the operand that it differentiates.
    x, w = tensors.get("x", tensors["out"]), tensors.get("w", tensors["out"])
    geometry = [getattr(problem, name) for name in CONV_GEOMETRY]
    if problem.direction == "forward":
        return functools.partial(platform.stock("convolution"), x, w, tensors.get("bias"), *geometry)
    mask = [problem.direction == "backward_data", problem.direction == "backward_weight", False]
    return functools.partial(platform.stock("convolution_backward"), tensors["dy"], x, w, None, *geometry, mask)


def _max_pool(problem: MaxPoolProblem, platform: Platform, tensors: dict[str, Tensor]) -> _Call:
    geometry = problem.window, problem.stride, problem.padding, (1, 1), problem.ceil_mode
    if problem.direction == "forward":
        return functools.partial(platform.stock("max_pool2d_with_indices"), tensors["x"], *geometry)
    backward = platform.stock("max_pool2d_with_indices_backward")
    return functools.partial(backward, tensors["dy"], tensors["dx"], *geometry, tensors["indices"])


def _layer_norm(problem: LayerNormProblem, platform: Platform, tensors: dict[str, Tensor], scalars: Scalars) -> _Call:
    x, row, weight = tensors["x"], problem.input[-problem.axes :], tensors.get("weight")
    if problem.direction == "forward":
        return functools.partial(platform.stock("native_layer_norm"), x, row, weight, tensors.get("bias"), *scalars)
    sums = problem.parameter_gradients
    saved, mask = (tensors["mean"], tensors["inv_std"]), [True, sums and problem.weight, sums]
    backward = platform.stock("native_layer_norm_backward")
    return functools.partial(backward, tensors["dy"], x, row, *saved, weight, tensors.get("dbias"), mask)


def _batch_norm(
    problem: BatchNormProblem, platform: Platform, tensors: dict[str, Tensor], momentum: float, eps: float
) -> _Call:
    x, weight, training = tensors["x"], tensors.get("weight"), bool(problem.training)
    vendor = batch_norm_vendor(x, weight if problem.bias else None, training)
    if problem.direction == "forward":
        others = map(tensors.get, ("bias", "running_mean", "running_var"))
        return functools.partial(platform.stock(f"{vendor}_batch_norm"), x, weight, *others, training, momentum, eps)
    dy, saved = tensors["dy"], (tensors["mean"], tensors["inv_std"])
    if vendor == "native" or not training:
        running, mask = (None, None) if training else saved, [True, problem.weight, problem.weight]
        backward = platform.stock("native_batch_norm_backward")
        return functools.partial(backward, dy, x, weight, *running, *saved, training, eps, mask)
    reserve = [x.new_empty(cudnn_reserve_bytes(x), dtype=torch.uint8)] if vendor == "cudnn" else []
    backward = platform.stock(f"{vendor}_batch_norm_backward")
    return functools.partial(backward, x, dy, weight, None, None, *saved, eps, *reserve)
