"""PyTorch's own samples for its operators."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import autotuned as at
from autotuned.runtime.process import shut_down
from tests.support.dropin import assert_alike, dropin, run_by_us, unsearched_kernels_of_ours
from tests.support.light import HAS_GPU, light_operators

OPERATORS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)] + ["batch_norm", "layer_norm"]


def operator_info(name):
    with torch.backends.__allow_nonbracketed_mutation():  # the import would freeze the flags for later tests
        from torch.testing._internal.common_methods_invocations import op_db

    return next(op for op in op_db if f"{op.name}.{op.variant_test_name}".rstrip(".") == name)


def outcome(operator, sample):
    """The result, the gradients, and whatever was updated in place."""

    def fresh(value):
        return value.detach().clone().requires_grad_(value.requires_grad)

    arguments, options = tree_map_only(torch.Tensor, fresh, ((sample.input, *sample.args), sample.kwargs))
    tensors = [value for value in tree_leaves((arguments, options)) if torch.is_tensor(value)]
    y = tree_leaves(operator(*arguments, **options))[0]
    dy = torch.linspace(-1, 2, y.numel(), dtype=y.dtype, device=y.device).sin().view(y.shape)
    return y, *torch.autograd.grad(y, [t for t in tensors if t.requires_grad], dy, allow_unused=True), *tensors


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", OPERATORS)
def test_samples_pass_on_our_kernels(name, device, ours_win):
    if (name, device) == ("layer_norm", "cpu"):
        pytest.skip("the drop-in takes it on a GPU")
    operator = operator_info(f"nn.functional.{name}")
    samples = list(operator.sample_inputs(device, torch.float32, requires_grad=True))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for sample in samples:
            wanted = outcome(operator, sample)
            shut_down()
            with dropin():
                assert_alike(outcome(operator, sample), wanted, sample)
                if sample.input.numel():
                    assert len(run_by_us()) == len(at.choices()) == (2 if name.endswith("norm") else 3), sample
                    assert at.autotune_status()["tuned_rate"] == 1
    assert len(samples) > 3


_FUNCTIONAL = {
    "aten::group_norm": ["group_norm"],
    "aten::max_pool3d": ["max_pool3d"],
    "aten::resample": [
        *(f"interpolate.{mode}" for mode in ("nearest", "linear", "bilinear", "trilinear")),
        *(f"{kind}avg_pool{rank}d" for kind in ("", "adaptive_") for rank in (1, 2, 3)),
        *("pad.reflect", "pad.replicate"),
    ],
}
LIGHT = {f"nn.functional.{name}": group for group, names in _FUNCTIONAL.items() for name in names}
LIGHT |= dict.fromkeys(["add", "sub", "mul", "div.no_rounding_mode", "half"], "aten::elementwise")
LIGHT |= dict.fromkeys(["cat", "stack"], "aten::cat") | dict.fromkeys(["sum", "mean"], "aten::reduction")
LIGHT |= dict.fromkeys(["mm", "addmm.decomposed", "bmm", "nn.functional.linear"], "matmul")


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@pytest.mark.parametrize("name", LIGHT)
def test_samples_of_light_operators_pass_on_our_kernels(name, monkeypatch, caplog):
    operator = operator_info(name)
    samples = list(operator.sample_inputs("cuda", torch.float32, requires_grad=True))
    samples = samples[:: 1 + len(samples) // 60]
    with light_operators(monkeypatch, LIGHT[name]):
        wanted = [outcome(operator, sample) for sample in samples]
        with unsearched_kernels_of_ours(monkeypatch):
            got = [outcome(operator, sample) for sample in samples]
    for ours, theirs, sample in zip(got, wanted, samples, strict=True):
        assert_alike(ours, theirs, sample)
    assert run_by_us()
    assert not caplog.text
