"""Random chains: every candidate against float64, and against the unfused sequence of PyTorch's kernels."""

import os

import pytest
import torch

from autotuned.core.keys import key_for
from autotuned.core.plan import Task
from autotuned.devices.registry import get_device
from autotuned.dropin.stock import stock_family
from autotuned.operators import conv, conv_chain
from autotuned.operators.chain import OPERATOR, cuda, unfused
from autotuned.operators.chain.problem import ACTIVATIONS, ChainProblem
from autotuned.search.contest import Terms
from autotuned.search.search import Search
from autotuned.search.vetting import fault_of
from tests.support.emulated_gpu import emulated_gpu
from tests.support.fusion import distance
from tests.support.light import DEVICE, HAS_GPU
from tests.support.plans import built_plans

ROUNDS = int(os.environ.get("ROUNDS", 16 if HAS_GPU else 2))
SCALARS = (0.25, 1e-3, 0.2)


def random_chain(rng, norm):
    def pick(*options):
        return options[rng.integers(len(options))]

    narrow, groups = pick("bfloat16", "float16"), pick(1, 2, 3)
    shape = (pick(1, 2, 9), groups * pick(1, 4, 8, 40), pick(3, 8, 14), pick(1, 7, 24))
    dtype = pick(narrow, "float32")
    return ChainProblem(
        norm=norm,
        input=(pick(1, 7, 300), pick(6, 96, 250, 2048)) if norm == "layer" else shape,
        layout=pick("NCHW", "NHWC"),
        groups=groups,
        direction=(direction := pick("forward", "backward")),
        training=norm != "batch" or direction == "backward" or pick(True, True, False),
        dtype=dtype,
        **{name: pick(dtype, dtype, narrow, "float32") for name in ("source", "result", "gradient")},
        activation=pick(*ACTIVATIONS),
        **{name: pick(True, False) for name in ("adds", "reads_saved")},
        **dict.fromkeys(("weight", "bias"), pick(True, True, False)),
    )


def plans_of(chain):
    device = get_device("cuda:0" if HAS_GPU else "cpu")
    (family,) = [one for one in cuda.families(device if HAS_GPU else emulated_gpu()) if one.serves(chain)]
    return device, built_plans(family, Task(chain, device))


@pytest.mark.parametrize("norm", ["batch", "group", "layer"])
def test_every_candidate_of_random_chains_is_right(norm, rng):
    for _ in range(ROUNDS):
        device, plans = plans_of(chain := random_chain(rng, norm))
        for detail, plan in plans.items():
            assert fault_of(chain, device, plan) is None, (detail, str(chain))


@pytest.mark.parametrize("problem", conv_chain.OPERATOR.samples, ids=str)
def test_a_search_checks_folded_convolutions_and_times_pytorchs(problem):
    device = get_device("cuda:0" if HAS_GPU else "cpu")
    ours = conv_chain.OPERATOR.module("cuda").families(device if HAS_GPU else emulated_gpu())
    families = [*ours, stock_family(conv_chain.OPERATOR, problem, device)]
    key = key_for(conv.OPERATOR, problem.folded, device)
    trials = Search(key, problem, Task(problem, device), families, Terms(), None).measure().trials
    assert {trial.stock for trial in trials if not trial.rejected} == {True, False}
    assert all("dnn" in trial.name for trial in trials if trial.rejected)  # a vendor's may be wrong


def random_operands(chain):
    def random(operand):
        values = torch.randn(operand.span, device=DEVICE) * 2
        values = values.abs() + 0.5 if operand.name in ("running_var", "inv_std") else values
        return values.to(getattr(torch, operand.dtype)).as_strided(operand.shape, operand.strides)

    return {operand.name: random(operand) for operand in chain.operands if operand}


def run(chain, plan, tensors):
    workspace = torch.empty(plan.workspace, dtype=torch.uint8, device=DEVICE)
    pointers = [tensors[operand.name].data_ptr() if operand else 0 for operand in chain.operands]
    plan.run(pointers, workspace.data_ptr(), 0, SCALARS)


# On a CPU, PyTorch gives a 16-bit layer norm's statistics another dtype.
SAMPLES = {str(one): one for one in OPERATOR.samples if HAS_GPU or one.norm != "layer" or one.dtype == "float32"}


@pytest.mark.parametrize("chain", [one for one in SAMPLES.values() if not one.recomputes], ids=str)
def test_a_search_times_a_sequence_that_computes_the_same(chain):
    torch.manual_seed(0)
    tensors = random_operands(chain)
    wanted = unfused.sequence(chain, {name: tensor.clone() for name, tensor in tensors.items()}, SCALARS)()
    run(chain, next(iter(plans_of(chain)[1].values())), tensors)
    names = ("y", "mean", "inv_std")[: 3 if chain.training else 1] if chain.is_forward else ("dx", "dweight", "dbias")
    for name, theirs in zip(names, wanted, strict=False):
        assert tensors[name].dtype == theirs.dtype
        assert distance(tensors[name].flatten(), theirs.flatten()) < 2 * torch.finfo(theirs.dtype).eps + 1e-5, name
