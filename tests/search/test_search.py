"""The search, against candidates that are real kernels with one fault added."""

import dataclasses

import numpy as np
import pytest

import autotuned as at
from autotuned.base.errors import DeviceLost, OutOfMemory
from autotuned.cache.record import UNLIMITED
from autotuned.core.keys import key_for
from autotuned.core.plan import Candidate
from autotuned.devices.registry import get_device
from autotuned.operators.conv import OPERATOR
from autotuned.runtime.process import process
from autotuned.runtime.tensors.frameworks import Framework
from tests.support import programs
from tests.support.calls import convolve, operands, problem, searches
from tests.support.tampering import FAULTS, RIGHT, Offer, choice, raising, record

MIB = 1 << 20


def sized():
    return Offer("f", slow=(RIGHT, 0, 60), middling=(RIGHT, MIB // 2, 12), fast=(RIGHT, 2 * MIB))


def test_a_guess_of_a_suspect_kind_is_checked_before_it_runs(offer):
    family = offer(Offer("f", wrong=(FAULTS["far-end"][0],), right=(RIGHT,)))
    family.heuristics = lambda task: [Candidate(detail, suspect=True) for detail in family.plans]
    assert (choice(), searches()) == ("f/right", 0)


def test_a_program_may_have_numpy_raise_on_underflow():
    with np.errstate(all="raise"):
        assert at.Handle("cpu").find(at.ConvProblem(input=(8, 16, 24, 24), weight=(8, 16, 3, 3), dtype="float16"))


def test_each_fault_is_rejected_with_its_reason(offer):
    offer(Offer("f", **{name: (tamper,) for name, (tamper, _) in FAULTS.items()}))
    assert [result.name for result in at.Handle("cpu").find(problem())] == ["f/right"]
    reasons = {trial.name: trial.rejected for trial in record().trials}
    for name, (_, reason) in FAULTS.items():
        assert reason is None or reason in reasons[f"f/{name}"]


def test_a_rejected_heuristic_runs_in_no_process_again(offer):
    offer(Offer("f", skips=FAULTS["skips"][:1]))
    with pytest.raises(at.BackendError, match=r"f/skips: left elements"):
        at.Handle("cpu").find(problem())
    for _ in ("this process", "a later one"):
        with pytest.raises(at.BackendError):
            convolve()
        offer(Offer("f", skips=FAULTS["skips"][:1]))


def test_a_starved_search_does_not_stick_and_only_what_is_new_is_timed(offer):
    offer(sized())
    at.set_flags({"FLAGS_use_autotune": True, "FLAGS_conv_workspace_size_limit": 1})
    assert choice() == "f/middling"
    assert record().coverage.workspace_limit < 2 * MIB
    slow = next(trial for trial in record().trials if trial.name == "f/slow")
    offer(sized())
    at.set_flags({"FLAGS_conv_workspace_size_limit": -1})
    assert choice() == "f/fast"
    assert next(trial for trial in record().trials if trial.name == "f/slow") == slow
    assert (record().coverage.workspace_limit, len(record().trials)) == (UNLIMITED, 3)
    at.set_flags({"FLAGS_conv_workspace_size_limit": 0})
    assert (choice(), searches()) == ("f/slow", 1)


def test_a_narrower_record_is_a_hit_until_a_process_may_search(offer):
    old, new = Offer("old", slow=(RIGHT, 0, 30)), Offer("new", fast=(RIGHT,))
    offer(old)
    at.Handle("cpu").find(problem())
    offer(old, new)
    assert (choice(), at.autotune_status()["tuned_rate"]) == ("old/slow", 1)
    at.set_flags({"FLAGS_use_autotune": True})
    assert choice() == "new/fast"
    offer(old)
    assert (choice(), searches()) == ("old/slow", 0)


def test_the_heuristic_obeys_the_limit(offer):
    offer(Offer("f", first=(RIGHT, 2 * MIB), second=(RIGHT, MIB)))
    at.set_flags({"FLAGS_conv_workspace_size_limit": 1})
    assert choice() == "f/second"


def test_a_workspace_that_cannot_be_had_falls_back_and_leaves_the_record(offer, monkeypatch):
    offer(sized())
    at.Handle("cpu").find(problem())
    before = record()
    monkeypatch.setattr(Framework, "byte_allocator", lambda self, device: raising(MemoryError()))
    assert choice() == "f/slow"
    assert record() == before


def test_a_search_short_of_memory_says_so_in_its_coverage(offer, monkeypatch):
    offer(sized())
    monkeypatch.setattr(type(get_device("cpu")), "free_memory", lambda self: MIB)
    assert at.Handle("cpu").find(problem())[0].name == "f/middling"
    assert record().coverage.workspace_limit < 2 * MIB


def test_a_search_with_no_memory_backs_off_and_the_call_goes_on(offer, monkeypatch):
    offer(sized())
    at.set_flags({"FLAGS_use_autotune": True})
    monkeypatch.setattr(type(get_device("cpu")), "allocate", raising(OutOfMemory("full")))
    assert choice() == "f/slow"
    assert record() is None


def test_the_workspace_size_is_asked_for_again_at_load(offer):
    offer(sized())
    handle = at.Handle("cpu")
    size = handle.find(problem())[0].workspace
    trials = tuple(dataclasses.replace(trial, workspace=min(trial.workspace, 16)) for trial in record().trials)
    process().client.submit(dataclasses.replace(record(), generation=2, trials=trials))
    offer(sized())
    assert handle.workspace_size(problem()) == size
    with pytest.raises(ValueError, match="workspace has 144 bytes"):
        handle.execute(problem(), *operands(), workspace=operands(3)[0])


def test_a_record_that_does_not_load_is_searched_again(offer):
    offer(Offer("f", gone=(RIGHT,)))
    at.Handle("cpu").find(problem())
    offer(Offer("f", present=(RIGHT,)))
    at.set_flags({"FLAGS_use_autotune": True})
    assert (choice(), searches(), record().generation) == ("f/present", 1, 2)


def test_a_sticky_error_bans_its_candidate(offer):
    family = Offer("f", right=(RIGHT,), sticky=(raising(DeviceLost("illegal address")),))
    offer(family)
    with pytest.raises(DeviceLost):
        at.Handle("cpu").find(problem())
    offer(family)
    assert [result.name for result in at.Handle("cpu").find(problem())] == ["f/right"]


def test_a_candidate_that_kills_its_process_does_not_kill_every_rank():
    program = """
        from tests.support.tampering import OPERATOR, RIGHT, Offer, get_device, problem
        family = Offer("f", right=(RIGHT,), deadly=(lambda *_: os.kill(os.getpid(), 9),))
        get_device("cpu").families_by_operator[OPERATOR] = [family]
        print(json.dumps([result.name for result in at.Handle("cpu").find(problem())]))
    """
    for _ in range(2):
        process = programs.start(program)
        process.communicate()
        assert process.returncode == -9
    assert programs.run(program) == ["f/right"]


@pytest.mark.parametrize(
    "change", [{"dilation": 2}, {"layout": "NHWC"}, {"dtype": "float64"}, {"bias": True}, {"activation": "relu"}]
)
def test_problems_that_differ_have_different_keys(change):
    cpu = get_device("cpu")
    assert key_for(OPERATOR, dataclasses.replace(problem(), **change), cpu) != key_for(OPERATOR, problem(), cpu)


def test_run_time_scalars_are_no_part_of_the_key():
    cpu, scaled = get_device("cpu"), dataclasses.replace(problem(), scale=2.0, activation="leaky_relu")
    assert key_for(OPERATOR, dataclasses.replace(scaled, scale=3.0, leaky_slope=0.3), cpu) == key_for(
        OPERATOR, scaled, cpu
    )


@pytest.mark.parametrize("room_for", [0, 3])
def test_finalists_beyond_l2_also_run_on_other_memory_where_there_is_some(offer, monkeypatch, room_for):
    cpu, outputs = get_device("cpu"), {}
    nbytes = sum(operand.nbytes for operand in problem().operands if operand)
    answers = iter([UNLIMITED] * (2 + room_for))  # for the operands and the workspace, and then for copies
    monkeypatch.setattr(cpu, "free_memory", lambda: next(answers, 0))
    monkeypatch.setattr(cpu, "l2_bytes", nbytes // 2)
    monkeypatch.setattr(cpu, "time", lambda runs, calls: [(run() or 10.0, 0.0) for run in runs])

    def note(out, before, workspace):
        outputs[out.ctypes.data] = out[:-1].copy()

    offer(Offer("f", one=(note,), other=(note,)))
    assert len(at.Handle("cpu").find(problem())) == 2
    assert len(outputs) == 1 + room_for
    assert len({values.tobytes() for values in outputs.values()}) == 1
