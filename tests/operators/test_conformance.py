"""What every operator in the registry must do, on its own samples."""

import pytest
import torch

from autotuned.cache.codec import decode_record, encode_record
from autotuned.cache.record import Stored
from autotuned.core.families import build_named
from autotuned.core.keys import key_for
from autotuned.core.plan import Task
from autotuned.devices.registry import present_devices
from autotuned.dropin.stock import stock_family
from autotuned.operators.registry import OPERATORS, caption
from autotuned.search.choice import rank
from autotuned.search.contest import Terms
from autotuned.search.heuristic import heuristic_plan
from autotuned.search.search import Search
from autotuned.search.vetting import fault_of

CASES = {str(problem): (operator, problem) for operator in OPERATORS.values() for problem in operator.samples}


@pytest.mark.parametrize("operator", OPERATORS.values(), ids=OPERATORS)
def test_its_problems_come_back_from_their_stored_fields(operator):
    assert operator.samples
    assert operator.benchmarks
    for problem in (*operator.samples, *operator.benchmarks):
        again = operator.problem(**problem.stored_fields())
        assert again.stored_fields() == problem.stored_fields()
        assert caption(operator.group, problem.stored_fields()) == str(again)
        assert (again.nbytes, again.group) == (problem.nbytes, operator.group)


@pytest.mark.parametrize(("operator", "problem"), CASES.values(), ids=CASES)
def test_the_heuristic_and_the_stored_winner_are_right_and_pytorch_competes(operator, problem):
    device = present_devices(most=1)[0]
    if device.platform not in operator.platforms or (device.platform == "rocm" and problem.dtype == "float64"):
        pytest.skip(f"{device.name} does not have it")
    task, ours = Task(problem.computation, device), operator.families_for(problem, device)
    stock = stock_family(operator, problem, device, owns_settings=True)
    search = Search(key_for(operator, problem, device), problem, task, [*ours, *filter(None, [stock])], Terms(), None)
    record = decode_record(encode_record(search.measure()))

    # A vendor's engine may be wrong, and the search is there to find that out. None of our own kernels may be.
    rejected = [trial for trial in record.trials if trial.rejected]
    assert not [trial for trial in rejected if not any(name in trial.name for name in ("cudnn", "cublas", "miopen"))]
    assert [trial.family for trial in record.trials if trial.stock] == [f"torch.{torch.__version__}"] * bool(stock)
    winner = rank(Stored(record), families=[family.name for family in ours])[0]
    assert winner.vetted
    assert fault_of(problem, device, build_named(ours, task, winner.name, record.artifacts)) is None
    assert fault_of(problem, device, heuristic_plan(problem, task, ours, ())[1]) is None
