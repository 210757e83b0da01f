"""Small tensors are left alone where watching them would cost the host more than their chains save."""

import pytest
import torch
import torch.nn.functional as F

from tests.support.fusion import fused_count, fusing
from tests.support.light import DEVICE

LARGE_ROWS = 512
LARGE_BYTES = LARGE_ROWS * 8 * 4
NORMS = {"batch": lambda x: F.batch_norm(x, None, None, training=True), "layer": lambda x: F.layer_norm(x, (8,))}


def is_fused(norm, rows):
    before, x = fused_count(), torch.randn(rows, 8, device=DEVICE)
    for _ in range(8):
        NORMS[norm](x.clone()).relu_()
    return fused_count() > before


@pytest.mark.parametrize(
    ("norm", "rows", "fused"), [("batch", 4, True), ("layer", 4, False), ("layer", LARGE_ROWS, True)]
)
def test_a_layer_norm_has_to_be_large(norm, rows, fused, monkeypatch):
    with fusing(monkeypatch, LARGE_BYTES):
        assert is_fused(norm, rows) == fused


def test_once_sizes_are_seen_to_vary_only_large_ones_are_added(monkeypatch):
    with fusing(monkeypatch, LARGE_BYTES):
        for rows in range(2, 200):
            NORMS["batch"](torch.ones(rows, 8, device=DEVICE))
        assert [is_fused("batch", rows) for rows in (2, 300, LARGE_ROWS)] == [True, False, True]


@pytest.mark.parametrize(("rows", "rests"), [(4, True), (LARGE_ROWS, False)])
def test_a_small_size_whose_chains_never_run_rests_and_is_tried_again(rows, rests, monkeypatch):
    def run_without_a_chain(calls):
        for _ in range(calls):
            NORMS["batch"](torch.ones(rows, 8, device=DEVICE))

    with fusing(monkeypatch, LARGE_BYTES):
        run_without_a_chain(1600)
        assert is_fused("batch", rows) != rests
        with torch.no_grad():
            assert is_fused("batch", rows)
        run_without_a_chain(500)
        assert all(is_fused("batch", rows) for _ in range(100))
