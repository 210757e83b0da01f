"""Which of cuDNN's configurations get a search's time. It is decided from their listings, so it needs no GPU."""

from types import SimpleNamespace

import autotuned as at
from autotuned.backends.cudnn import abi, shortlist
from autotuned.backends.cudnn.engines import Config
from autotuned.backends.plan import Task

H100 = SimpleNamespace(has_tensor_cores=True, l2_bytes=50 << 20)
LAYER = {"input": (8, 64, 14, 14), "weight": (64, 64, 2, 2), "dtype": "bfloat16"}


def listed(count, compiles=False):
    notes = {abi.CUDNN_NUMERICAL_NOTE_TENSOR_CORE}
    return [shortlist.Listing(Config(n, ()), abi.CUDNN_HEUR_MODE_A, n, compiles, notes) for n in range(count)]


def task(problem, **options):
    return Task(problem.computation, H100, **options)


def searched(listings, task):
    return sum(not candidate.last_resort for candidate in shortlist.for_search(listings, task, H100))


def test_the_far_end_of_a_list_is_searched_only_when_asked_for_or_short_of_workspace():
    layer = at.ConvProblem(**LAYER)
    assert searched(listed(30), task(layer)) == 10
    assert searched(listed(30), task(layer, exhaustive=True)) == 30
    assert searched(listed(30), task(layer, workspace_limit=1 << 20)) == 30


def test_run_time_scalars_reach_no_precompiled_engine():
    (precompiled,), (compiled,) = listed(1), listed(1, compiles=True)
    assert shortlist.is_allowed(precompiled, task(at.ConvProblem(**LAYER, bias=True, activation="relu")))
    for fields in ({"scale": 2}, {"side_input": True}, {"activation": "leaky_relu"}):
        fused = task(at.ConvProblem(**LAYER, **fields))
        assert (shortlist.is_allowed(precompiled, fused), shortlist.is_allowed(compiled, fused)) == (False, True)


def test_a_weight_gradient_with_unequal_padding_is_suspect():
    for padding, suspect in (("same", True), (1, False)):
        gradient = task(at.ConvProblem(**LAYER, padding=padding, direction="backward_weight"))
        assert shortlist.for_guessing(listed(1), gradient, H100)[0].suspect == suspect


def test_batch_norm_compiles_once_and_only_where_it_can_win():
    def compiles(batch, layout):
        problem = at.BatchNormProblem(input=(batch, 64, 56, 56), dtype="bfloat16", layout=layout, training=True)
        return searched(listed(4, compiles=True), task(problem))

    assert (compiles(256, "NHWC"), compiles(8, "NHWC"), compiles(256, "NCHW")) == (1, 0, 0)
