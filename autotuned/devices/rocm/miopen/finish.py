"""An epilogue on its own, out of MIOpen's elementwise calls."""

import math
from collections.abc import Sequence

from autotuned._native.miopen import Handle
from autotuned.base.dtypes import ITEMSIZE
from autotuned.core.epilogue import BIAS, OUT, SIDE_INPUT, Finish
from autotuned.core.plan import Artifacts, Task, aligned
from autotuned.core.problem import Scalars
from autotuned.devices.rocm.miopen import abi
from autotuned.devices.rocm.miopen.library import Miopen, StridedCopy

DETAIL = "elementwise"

# Each activation's mode and its parameter; None stands for the leaky slope.
_ACTIVATIONS = {
    "relu": (abi.miopenActivationELU, 0.0),  # MIOpen's own ReLU multiplies by 0, which makes NaN of minus infinity.
    "relu6": (abi.miopenActivationCLIPPEDRELU, 6.0),
    "leaky_relu": (abi.miopenActivationLEAKYRELU, None),
    "elu": (abi.miopenActivationELU, 1.0),
}
# MIOpen's elementwise kernels count in 32 bits, and bfloat16's workspace should stay small.
_CHUNK_ELEMENTS = 1 << 24
# Adds 0.35 to 0.69 of bfloat16's last place, half of it on average, so that cutting off the rest rounds.
_ROUNDING = 1 + math.log(2) / 256


class _Widened:
    """`count` bfloat16 values as float32, since MIOpen's elementwise kernels have no bfloat16.

    A bfloat16 is the upper half of a float32, so a strided copy of two-byte elements converts either way.
    """

    def __init__(self, miopen: Miopen, count: int) -> None:
        self._hip = miopen.device.hip
        self._nbytes = count * ITEMSIZE["float32"]
        self._to_upper_halves = StridedCopy(miopen, "bfloat16", (count,), (1,), (2,))
        self._wide = miopen.tensor("float32", (count,))

    def load(self, handle: Handle, narrow: int, wide: int, stream: int) -> int:
        self._hip.fill_bytes(wide, 0, self._nbytes, stream)
        self._to_upper_halves.forth(handle, narrow, wide + 2)
        return wide

    def store(self, handle: Handle, wide: int, narrow: int) -> None:
        handle.transform(self._wide, wide, self._wide, wide, _ROUNDING)
        self._to_upper_halves.back(handle, wide + 2, narrow)


class _Chunk:
    """Whole rows of the output: images if the channels come first, positions if they come last."""

    def __init__(self, miopen: Miopen, finish: Finish, rows: int, positions: int) -> None:
        channels, narrow = finish.shape[1], finish.dtype == "bfloat16"
        dtype = "float32" if narrow else finish.dtype
        # The two shapes for which MIOpen has a fast broadcast.
        whole, bias = (
            ((1, rows, channels), (1, 1, channels))
            if positions == 1
            else ((rows, channels, 1, positions), (1, channels, 1, 1))
        )
        self._whole, self._bias = miopen.tensor(dtype, whole), miopen.tensor(dtype, bias)
        self._epilogue = finish.epilogue
        self.widened = _Widened(miopen, math.prod(whole)) if narrow else None

    def apply(self, handle: Handle, out: int, bias: int, side_input: int, spare: int, scalars: Scalars) -> None:
        scale, side_scale, leaky_slope = scalars
        source, factor, kept = (side_input, side_scale, scale) if side_input else (out, scale, 0.0)
        add, whole = abi.miopenTensorOpAdd, self._whole
        if bias:
            handle.combine(add, whole, source, self._bias, bias, out, factor, kept)
        elif side_input or self._epilogue.scaled:
            # As the sum of two halves, since a transform misreads the scales of float16 tensors.
            handle.combine(add, whole, source, whole, source, out, factor / 2, kept, factor / 2)
        if self._epilogue.activation:
            mode, parameter = _ACTIVATIONS[self._epilogue.activation]
            # Clipping makes 0 of NaN. Adding 0 times the logistic function, which is finite elsewhere, restores it.
            if clips := mode == abi.miopenActivationCLIPPEDRELU:
                handle.activate(abi.miopenActivationLOGISTIC, 0, whole, out, spare)
            handle.activate(mode, leaky_slope if parameter is None else parameter, whole, out, out)
            if clips:
                handle.combine(add, whole, out, whole, spare, out, b_scale=0)


class FinishPlan:
    """For bfloat16 the workspace holds the bias and chunks of the other operands as float32; for relu6, a spare."""

    def __init__(self, miopen: Miopen, task: Task[Finish], finish: Finish) -> None:
        self._context = miopen.context(task)
        channels = finish.shape[1]
        positions = 1 if finish.channels_last else math.prod(finish.shape[2:])
        row = channels * positions
        rows = math.prod(finish.shape) // row
        step = min(max(_CHUNK_ELEMENTS // row, 1), rows)
        chunks = {count: _Chunk(miopen, finish, count, positions) for count in {step, rows % step or step}}
        self._chunks = [
            (start * row * ITEMSIZE[finish.dtype], chunks[min(step, rows - start)]) for start in range(0, rows, step)
        ]
        narrow = finish.dtype == "bfloat16"
        self._widened_bias = _Widened(miopen, channels) if narrow and finish.epilogue.bias else None
        self._bias_bytes, self._chunk_bytes = (aligned(count * ITEMSIZE["float32"]) for count in (channels, step * row))
        self._spare_at = narrow * (self._bias_bytes + (1 + finish.epilogue.side_input) * self._chunk_bytes)
        self.workspace = self._spare_at + (finish.epilogue.activation == "relu6") * self._chunk_bytes

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        bias, wide, spare = pointers[BIAS], workspace + self._bias_bytes, workspace + self._spare_at
        with self._context.using(stream) as handle:
            if self._widened_bias:
                bias = self._widened_bias.load(handle, bias, workspace, stream)
            for offset, chunk in self._chunks:
                out, side_input = pointers[OUT] + offset, pointers[SIDE_INPUT] and pointers[SIDE_INPUT] + offset
                if not chunk.widened:
                    chunk.apply(handle, out, bias, side_input, spare, scalars)
                    continue
                if side_input:
                    side_input = chunk.widened.load(handle, side_input, wide + self._chunk_bytes, stream)
                chunk.apply(handle, chunk.widened.load(handle, out, wide, stream), bias, side_input, spare, scalars)
                chunk.widened.store(handle, wide, out)

    def artifacts(self) -> Artifacts:
        return {}
