"""PyTorch's own samples for its operators."""

import pytest
import torch

import autotuned as at
from autotuned.runtime.process import shut_down
from tests.support.dropin import assert_alike, dropin, run_by_us

OPERATORS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)] + ["batch_norm", "layer_norm"]


def outcome(operator, sample):
    """The result, the gradients, and whatever was updated in place."""

    def fresh(value):
        return value.detach().clone().requires_grad_(value.requires_grad) if torch.is_tensor(value) else value

    arguments = [fresh(value) for value in (sample.input, *sample.args)]
    options = {name: fresh(value) for name, value in sample.kwargs.items()}
    tensors = [value for value in (*arguments, *options.values()) if torch.is_tensor(value)]
    y = operator(*arguments, **options)
    dy = torch.linspace(-1, 2, y.numel(), dtype=y.dtype, device=y.device).sin().view(y.shape)
    return y, *torch.autograd.grad(y, [t for t in tensors if t.requires_grad], dy, allow_unused=True), *tensors


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("name", OPERATORS)
def test_samples_pass_on_our_kernels(name, device, ours_win):
    if (name, device) == ("layer_norm", "cpu"):
        pytest.skip("the drop-in takes it on a GPU")
    with torch.backends.__allow_nonbracketed_mutation():  # the import would freeze the flags for later tests
        from torch.testing._internal.common_methods_invocations import op_db

    operator = next(op for op in op_db if op.name == f"nn.functional.{name}")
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
