"""What MIOpenDriver's verbs and flags mean."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache

from autotuned.base.errors import ArgumentError
from autotuned.base.layout import names_channels_last
from autotuned.core.problem import Problem
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.conv.convolution import DIRECTIONS
from autotuned.workloads.convolutions import convolutions

VERBS = {
    **dict.fromkeys(("conv", "convfp32", "bnorm"), "float32"),
    **dict.fromkeys(("convfp16", "bnormfp16", "bnormfp16fp32"), "float16"),
    **dict.fromkeys(("convbfp16", "bnormbfp16", "bnormbfp16fp32"), "bfloat16"),
}
# The driver's other verbs, less their dtypes, by which a line is known for a command when it doesn't name the program.
# `cat` is left out, since in a script it is the shell's.
OTHER_VERBS = """
    CBAInfer CAInfer pool lrn activ softmax rnn rnn_seq gemm ctc dropout tensorop reduce layernorm groupnorm
    addlayernorm t5layernorm adam ampadam adamw ampadamw transformersadamw transformersampadamw reduceextreme
    reducecalculation getitem rope prelu kthvalue glu softmarginloss multimarginloss
""".split()  # noqa: SIM905

# Each flag as LONG_NAME:LETTERS:DEFAULT. Those with no default don't change the problem.
_SHARED_FLAGS = """
    in_channels:c:3 in_h:H:32 in_w:W:32 forw:F:0
    iter:i: verify:V: time:t: wall:w: printconv:P: tuning_policy:&: gpubuffer_check:~: use_hip_graph:J:
"""
_CONV_FLAGS = """
    batchsize:n:100 in_d:!:32 out_channels:k:32 fil_d:@:3 fil_h:y:3 fil_w:x:3 spatial_dim:_:2
    conv_stride_d:#:1 conv_stride_h:u:1 conv_stride_w:v:1 dilation_d:^:1 dilation_h:l:1 dilation_w:j:1
    pad_d:$:0 pad_h:p:0 pad_w:q:0 pad_mode:z:default trans_output_pad_d:%:0 trans_output_pad_h:Y:0
    trans_output_pad_w:X:0 group_count:g:1 mode:m:conv bias:b:0 math_type:M:0
    in_layout:I:NCHW fil_layout:f:NCHW out_layout:O:NCHW
    tensor_vect:Z:0 in_cast_type:U:-1 wei_cast_type:R:-1 out_cast_type:T:-1
    vector_length:L: pad_val:r: verification_cache:C: search:s: solution:S: gpualloc:G: dump_output:o:
    in_data:d: weights:e: in_bias:a: dout_data:D: init_output_nan:N:
"""
_BATCH_NORM_FLAGS = """
    batchsize:n:32 in_d:D:0 layout:L:NCHW mode:mM:0 back:b:0 run:r:0 activ_mode:f:0
    save:s: alpha:A: beta:B: activ_alpha:x: activ_beta:y: activ_gamma:z: inverse_variance:I: ping_pong_buffers:Q:
"""
_PEDANTIC_MATH = "1"
# What follows a command in a table of results: 86.4, 0.35ms, (-13.7%), [1.2x], -13.7% or an arrow.
_TIMING = re.compile(r"[(\[]|[-+\u2212~]?\.?\d|[-=]>|\u2192")


class _Grammar:
    def __init__(self, flags: str) -> None:
        rows = [flag.split(":") for flag in (_SHARED_FLAGS + flags).split()]
        self._defaults = {name: default for name, _, default in rows if default}
        self._names = {f"--{name}": name for name, _, _ in rows}
        self._names |= {f"-{letter}": name for name, letters, _ in rows for letter in letters}

    def parse(self, words: Sequence[str]) -> tuple[tuple[str, str], ...]:
        """The value of each flag that matters."""
        values = self._defaults.copy()
        for index in range(0, len(words), 2):
            if (name := self._names.get(words[index])) is None:
                # With a flag further on, this is no timing but a flag's stray value, and the problem would be wrong.
                if index and _TIMING.match(words[index]) and self._names.keys().isdisjoint(words[index:]):
                    break
                raise ArgumentError(f"{words[index]!r} stands where a flag of MIOpenDriver should; remove it")
            if index + 1 == len(words) or words[index + 1] in self._names:
                raise ArgumentError(f"the flag {words[index]} has no value")
            if name in values:
                values[name] = words[index + 1]
        return tuple(values.items())


_CONV, _BATCH_NORM = _Grammar(_CONV_FLAGS), _Grammar(_BATCH_NORM_FLAGS)


class _Flags(dict[str, str]):
    def integer(self, name: str, least: int = 1, most: int = 2**31 - 1) -> int:
        if not (self[name].isdecimal() and least <= int(self[name]) <= most):
            raise ArgumentError(f"--{name} is {self[name]!r}; use a whole number from {least} to {most}")
        return int(self[name])

    def per_axis(self, prefix: str, axes: str, least: int = 1) -> list[int]:
        return [self.integer(f"{prefix}_{axis}", least) for axis in axes]

    def word(self, name: str, *options: str) -> str:
        if self[name] not in options:
            raise ArgumentError(f"--{name} is {self[name]!r}; use one of {', '.join(options)}")
        return self[name]


def problems(verb: str, words: Sequence[str], logged: bool) -> Sequence[Problem]:
    """Those of one command, or none if it is of a kind that is not tuned. `logged`: the library itself wrote it."""
    return _problems(verb, (_CONV if verb.startswith("conv") else _BATCH_NORM).parse(words), logged)


@lru_cache(maxsize=2048)
def _problems(verb: str, values: tuple[tuple[str, str], ...], logged: bool) -> Sequence[Problem]:
    flags = _Flags(values)
    return _convolutions(flags, VERBS[verb], logged) if verb.startswith("conv") else _batch_norms(flags, VERBS[verb])


def _convolutions(flags: _Flags, dtype: str, logged: bool) -> Sequence[Problem]:
    if flags["tensor_vect"] != "0" or any(flags[f"{tensor}_cast_type"] != "-1" for tensor in ("in", "wei", "out")):
        return ()
    axes = "dhw"[-flags.integer("spatial_dim", 2, 3) :]
    transposed = flags.word("mode", "conv", "trans") == "trans"
    groups = max(flags.integer("group_count", 0), 1)
    mask = flags.integer("forw", 0, 7) or 7
    # As in PyTorch, one channels-last tensor makes the convolution so.
    layouts = {names_channels_last(flags[f"{tensor}_layout"]) for tensor in ("in", "fil", "out")}
    return convolutions(
        [flags.integer("batchsize"), flags.integer("in_channels"), *flags.per_axis("in", axes)],
        # The driver takes all of a transposed convolution's output channels, but the library logs one group's.
        flags.integer("out_channels") * (groups if transposed and logged else 1),
        flags.per_axis("fil", axes),
        directions=[direction for bit, direction in enumerate(DIRECTIONS) if mask >> bit & 1],
        groups=groups,
        transposed=transposed,
        bias=flags.integer("bias", 0) != 0,
        stride=flags.per_axis("conv_stride", axes),
        padding=_padding(flags, axes, transposed),
        dilation=flags.per_axis("dilation", axes),
        output_padding=flags.per_axis("trans_output_pad", axes, 0) if transposed else 0,
        dtype=dtype,
        layout="NHWC" if True in layouts else "NCHW",
        allow_tf32=flags["math_type"] != _PEDANTIC_MATH,
    )


def _padding(flags: _Flags, axes: str, transposed: bool) -> list[int]:
    mode, kernel = flags.word("pad_mode", "default", "same", "valid"), flags.per_axis("fil", axes)
    dilated = max(flags.per_axis("dilation", axes)) > 1 and max(kernel) > 1
    if mode == "default" or transposed or dilated:  # the driver ignores the mode for the last two
        return flags.per_axis("pad", axes, 0)
    if mode == "valid":
        return [0]
    sizes = zip(flags.per_axis("in", axes), kernel, flags.per_axis("conv_stride", axes), strict=True)
    return [max(taps - (size % stride or stride), 0) // 2 for size, taps, stride in sizes]


def _batch_norms(flags: _Flags, dtype: str) -> Sequence[Problem]:
    if flags["activ_mode"] != "0":
        return ()
    sample = [flags.integer("in_channels"), *flags.per_axis("in", "dhw" if flags.integer("in_d", 0) else "hw")]
    per_activation = flags.integer("mode", 0, 1) == 0
    forward = flags.integer("forw", 0, 2)
    inference = forward == 2
    problem = BatchNormProblem(
        input=(flags.integer("batchsize"), *([math.prod(sample)] if per_activation else sample)),
        dtype=dtype,
        layout=flags["layout"],
        direction="backward" if flags.integer("back", 0, 1) and not forward else "forward",
        training=not inference,
        running_stats=inference or flags.integer("run", 0, 1) == 1,
    )
    return [problem]
