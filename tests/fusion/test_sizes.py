"""Small tensors are left alone, since watching them would cost the host more than their chains save."""

import pytest
import torch
import torch.nn.functional as F

from autotuned.runtime.process import process
from tests.support.fusion import GROUPS, fused_count, fusing
from tests.support.light import DEVICE

LARGE_ROWS = 512
LARGE_BYTES = LARGE_ROWS * 8 * 4
NORMS = {
    "batch": lambda x: F.batch_norm(x, None, None, training=True),
    "group": lambda x: F.group_norm(x, 2),
    "layer": lambda x: F.layer_norm(x, (8,)),
}


def is_fused(norm, rows):
    before, x = fused_count(), torch.randn(rows, 8, device=DEVICE)
    for _ in range(8):
        NORMS[norm](x.clone()).relu_()
    return fused_count() > before


@pytest.mark.parametrize("grad_mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.parametrize("norm", NORMS)
def test_a_norm_has_to_be_large_even_beside_one_that_is(norm, grad_mode, monkeypatch):
    with fusing(monkeypatch, LARGE_BYTES), grad_mode():
        assert [is_fused(norm, rows) for rows in (LARGE_ROWS - 1, LARGE_ROWS, LARGE_ROWS - 1)] == [False, True, False]


def test_a_small_chain_is_not_even_a_problem_to_search(monkeypatch):
    with fusing(monkeypatch, LARGE_BYTES):
        is_fused("batch", 4)
        assert [state for state in process().problems.all() if state.subject.key.group in GROUPS] == []


def test_a_large_size_still_fuses_after_many_others(monkeypatch):
    with fusing(monkeypatch, LARGE_BYTES):
        for rows in range(2, 2 * LARGE_ROWS):
            NORMS["batch"](torch.ones(rows, 8, device=DEVICE))
        assert is_fused("batch", 2 * LARGE_ROWS)
