import pytest

from autotuned.core.epilogue import Epilogue, Finish
from tests.support.families import first_plan
from tests.support.plans import check_plan


@pytest.mark.parametrize("old_release", [True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("epilogue", [Epilogue(bias=True), Epilogue(scaled=True), Epilogue(side_input=True)], ids=str)
def test_scales_reach_the_kernels_of_a_release_that_reads_them_in_the_tensors_dtype(device, rng, dtype, epilogue):
    computation = Finish((2, 3, 4, 5), dtype, False, epilogue)
    check_plan(device, first_plan(computation, device), computation, rng)
