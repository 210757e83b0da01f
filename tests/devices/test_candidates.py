"""The suite that every backend passes: its candidates against the float64 reference, on random problems."""

import warnings

import pytest

from autotuned.base.errors import BackendError
from autotuned.core.epilogue import ACTIVATIONS, Finish
from autotuned.core.plan import Task
from autotuned.operators.conv.convolution import DIRECTIONS
from tests.support.families import families_for, first_plan
from tests.support.plans import check_plan, random_case, run_plan
from tests.support.problems import (
    DTYPES,
    pick,
    random_batch_norm,
    random_convolution,
    random_epilogue,
    random_matmul,
)

MOST_ON_A_GPU = 8  # candidates of one family for one problem
GPU_VENDORS = ("cudnn", "cublaslt", "miopen")

every_dtype = pytest.mark.parametrize("dtype", DTYPES)
both_layouts = pytest.mark.parametrize("layout", ["NCHW", "NHWC"])


class Trials:
    """Checks candidates. On a GPU it takes a sample, and lets each family compile once in a test."""

    def __init__(self, device, rng):
        self.device, self.rng, self.on_cpu = device, rng, device.name == "cpu"
        self.compiled, self.checked = set(), 0

    def rounds(self, on_cpu, on_gpu):
        return range(on_cpu if self.on_cpu else on_gpu)

    def check(self, computation, **options):
        task, case = Task(computation, self.device), random_case(computation, self.rng, **options)
        misaligned, wrong, built = not self.device.alignment and pick(self.rng, False, True), [], 0
        for family in families_for(computation, self.device):
            unchecked = [guess.detail for guess in family.heuristics(task) if not guess.suspect][:1]
            for candidate, plan in self.plans(family, task):
                detail = candidate.detail
                try:
                    outputs = run_plan(self.device, plan, computation, case.inputs, case.scalars, misaligned)
                    case.check(outputs, "its result")
                    built += 1
                except (AssertionError, BackendError) as fault:
                    report = f"{family.name}/{detail} on {computation}: {fault}"
                    # Some of cuDNN's engines are wrong, which the search finds out.
                    if family.name == "cudnn" and detail not in unchecked and "ILLEGAL" not in report:
                        warnings.warn(report, stacklevel=1)
                    # MIOpen lacks some kernels and gets others wrong. Those run only after a check, and others follow.
                    elif not (family.name.startswith("miopen") and candidate.suspect):
                        wrong.append(report)
        assert not wrong, "\n".join(wrong)
        assert built or not self.on_cpu
        self.checked += built

    def plans(self, family, task):
        """Those that compiled something come as another process would get them: from their name and artifacts."""
        candidates = list(family.candidates(task))
        assert len({candidate.detail for candidate in candidates}) == len(candidates)
        if not self.on_cpu:
            others = self.rng.permutation(candidates[1:])[: MOST_ON_A_GPU - 1]
            candidates = [*candidates[:1], *others]
        for candidate in candidates:
            if candidate.compiles and family.name in self.compiled:
                continue
            try:
                plan = family.build(task, candidate.detail, {})
            except BackendError as error:
                # Only a GPU vendor's library may list what it then refuses to build.
                may_refuse = any(vendor in f"{family.name}/{candidate.detail}" for vendor in GPU_VENDORS)
                assert may_refuse, f"{family.name}/{candidate.detail} was listed for {task.computation}: {error}"
                continue
            if candidate.compiles:
                self.compiled.add(family.name)
            if artifacts := plan.artifacts():
                plan = family.build(task, candidate.detail, artifacts)
            yield candidate, plan

    def require_some(self, dtype):
        if not self.checked and dtype == "float64" and self.device.name.startswith("rocm"):
            pytest.skip("MIOpen has no float64")
        assert self.checked


@pytest.fixture
def trials(any_device, rng):
    return Trials(any_device, rng)


@every_dtype
@both_layouts
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_convolution(trials, rng, direction, layout, dtype):
    for _ in trials.rounds(4, 2):
        for rank in (2, 1, 3):
            fixed = {"channels_last": layout == "NHWC", "allow_tf32": dtype == "float32" and pick(rng, False, True)}
            trials.check(random_convolution(rng, rank, direction=direction, dtype=dtype, **fixed))
    trials.require_some(dtype)


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
@pytest.mark.parametrize("direction", DIRECTIONS[:2])
def test_fused_convolution(trials, rng, direction, activation):
    for _ in trials.rounds(16, 4):
        trials.check(random_convolution(rng, direction=direction, epilogue=random_epilogue(rng, activation=activation)))
    if not trials.checked:
        pytest.skip("this device leaves these to the unfused sequence")


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_the_first_guess_for_an_epilogue_on_its_own(trials, rng, activation):
    for _ in trials.rounds(60, 3):
        shape = tuple(pick(rng, 1, 1, 3, 8, 11) for _ in range(pick(rng, 3, 4, 5)))
        epilogue = random_epilogue(rng, activation=activation)
        dtypes = DTYPES[:3] if trials.device.name.startswith("rocm") else DTYPES
        finish = Finish(shape, pick(rng, *dtypes), pick(rng, False, True), epilogue)
        check_plan(trials.device, first_plan(finish, trials.device), finish, rng)


@every_dtype
@both_layouts
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_batch_norm(trials, rng, direction, layout, dtype):
    for training in rng.permutation([False, True]).tolist():
        for ndim in (4, 2, 3, 5):
            for _ in trials.rounds(2, 1):
                fixed = {"direction": direction, "training": training, "layout": layout, "dtype": dtype}
                trials.check(random_batch_norm(rng, ndim, **fixed))
    trials.require_some(dtype)


@both_layouts
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_the_first_guess_for_batch_norm_is_accurate_at_a_large_mean(any_device, rng, direction, layout):
    fixed = {"direction": direction, "layout": layout, "dtype": "float32", "training": True}
    problem = random_batch_norm(rng, input=(8, 8, 61, 67), **fixed)
    check_plan(any_device, first_plan(problem, any_device), problem, rng, mean=1000)


@every_dtype
def test_matmul(trials, rng, dtype):
    if trials.device.name.startswith("rocm"):
        pytest.skip("there is no matmul on AMD GPUs")
    for _ in trials.rounds(30, 10):
        trials.check(random_matmul(rng, dtype=dtype))
    trials.require_some(dtype)


def test_a_name_that_was_never_offered_is_refused(any_device, rng):
    task = Task(random_convolution(rng, 2, dtype="float32"), any_device)
    for family in families_for(task.computation, any_device):
        with pytest.raises(BackendError):
            family.build(task, "no-such-kernel", {})
