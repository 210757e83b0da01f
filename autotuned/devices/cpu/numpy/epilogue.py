"""An epilogue in NumPy."""

from collections.abc import Mapping

from autotuned.base.dtypes import Array, decode, encode
from autotuned.core.epilogue import BIAS, OUT, SIDE_INPUT, Epilogue, Finish, activate
from autotuned.core.problem import Scalars
from autotuned.devices.cpu.numpy.chunks import Box, along_channels, channel_boxes


def finish(computation: Finish, tensors: Mapping[int, Array], scalars: Scalars) -> None:
    for where in channel_boxes(tensors[OUT]):
        store(
            computation.epilogue,
            computation.dtype,
            decode(tensors[OUT][where], computation.dtype),
            tensors,
            where,
            scalars,
        )


def store(
    epilogue: Epilogue, dtype: str, values: Array, tensors: Mapping[int, Array], where: Box, scalars: Scalars
) -> None:
    """Apply the epilogue to `values`, which it may overwrite, and round them into the output."""
    if epilogue:
        scale, side_scale, leaky_slope = scalars
        if epilogue.scaled:
            values *= scale
        if epilogue.side_input:
            values += side_scale * decode(tensors[SIDE_INPUT][where], dtype)
        if epilogue.bias:
            values += along_channels(decode(tensors[BIAS], dtype), values.ndim)
        values = activate(values, epilogue.activation, leaky_slope)
    tensors[OUT][where] = encode(values, dtype)
