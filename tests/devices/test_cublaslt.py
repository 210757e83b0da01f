"""What needs no GPU: how products are posed to cuBLASLt, and how its algorithms are named."""

import numpy as np
import pytest

from autotuned.base.errors import BackendError
from autotuned.operators.matmul.algorithms import Config
from autotuned.operators.matmul.gemm import gemms
from tests.support.problems import random_matmul


def test_every_form_computes_the_product(rng):
    for _ in range(300):
        problem = random_matmul(rng)
        memory = [rng.normal(size=operand.size) for operand in problem.operands[:2]]
        a, b = (
            np.lib.stride_tricks.as_strided(flat, operand.shape, [8 * stride for stride in operand.strides])
            for flat, operand in zip(memory, problem.operands, strict=False)
        )
        for form, gemm in gemms(problem).items():
            factors = []
            for factor in (gemm.left, gemm.right):
                runs = memory[factor.slot].reshape(gemm.batch if factor.batched else 1, *factor.stored[::-1])
                factors.append(runs if factor.transposed else runs.swapaxes(1, 2))
            by_columns = np.matmul(*factors).swapaxes(1, 2)
            assert np.allclose(by_columns.ravel(), (a @ b).ravel()), f"{form} on {problem}"
            assert not gemm.bias or gemm.left.rows == problem.n


def test_a_name_holds_every_setting():
    for config in (Config(0), Config(66, 409, 35, 3, 0, 1, 2, -2, 0), Config(21, tile=5).with_split(64)):
        assert Config.parse(str(config)) == config


@pytest.mark.parametrize("text", ["", "tile5", "algo1.colour2", "algo1.tile2.tile3", "algo" + "9" * 30])
def test_other_names_are_refused(text):
    with pytest.raises(BackendError, match="names no algorithm"):
        Config.parse(text)
