"""RMS norm over a tensor's last axes. Only the PyTorch drop-in poses it."""

from typing import ClassVar

from autotuned.operators.layer_norm.problem import LayerNormProblem


class RmsNormProblem(LayerNormProblem):
    group: ClassVar[str] = "aten::rms_norm"
    centred: ClassVar[bool] = False
