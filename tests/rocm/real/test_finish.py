import numpy as np
import pytest

from autotuned.core.epilogue import ACTIVATIONS, BIAS, OUT, Epilogue, Finish, activate
from autotuned.core.plan import Task
from autotuned.devices.rocm.miopen import finish
from tests.support.plans import check_plan, rounded, run_plan


@pytest.fixture
def family(device):
    return device.passes[0]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_large_output_is_finished_in_chunks(device, family, rng, monkeypatch, dtype, channels_last):
    monkeypatch.setattr(finish, "_CHUNK_ELEMENTS", 130)
    computation = Finish((5, 3, 4, 5), dtype, channels_last, Epilogue(True, "relu6", True, True))
    check_plan(device, family.build(Task(computation, device), finish.DETAIL, {}), computation, rng)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_nan_and_infinities_come_through_as_in_pytorch(device, family, dtype, activation):
    computation = Finish((1, 1, 8), dtype, False, Epilogue(bias=True, activation=activation))
    plan = family.build(Task(computation, device), finish.DETAIL, {})
    values = np.array([[[np.nan, np.inf, -np.inf, 0, 7, 2, -64, np.nan]]])
    got = run_plan(device, plan, computation, {OUT: values, BIAS: np.zeros(1)}, (1, 0, 0.25))[OUT]
    np.testing.assert_array_equal(got, activate(values, activation, 0.25))


def test_bfloat16_keeps_exact_values_and_rounds_the_others_without_bias(device, family, rng):
    computation = Finish((1, 2, 20_000), "bfloat16", False, Epilogue(scaled=True))
    plan = family.build(Task(computation, device), finish.DETAIL, {})
    values = rounded(np.exp(rng.uniform(-60, 60, computation.shape)), "bfloat16")
    scaled = run_plan(device, plan, computation, {OUT: values}, (1.37, 0, 0))[OUT]
    assert abs((scaled / (1.37 * values) - 1).mean()) < 2**-12

    values[0, 0, :4] = np.inf, -np.inf, np.nan, 0
    np.testing.assert_array_equal(run_plan(device, plan, computation, {OUT: values}, (-2, 0, 0))[OUT], -2 * values)
