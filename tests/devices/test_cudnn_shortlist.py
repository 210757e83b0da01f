"""Which of cuDNN's configurations get a search's time. It is decided from their listings, so it needs no GPU."""

from types import SimpleNamespace

import autotuned as at
from autotuned.core.plan import Task
from autotuned.devices.cuda.cudnn import abi
from autotuned.devices.cuda.cudnn.engines import Config
from autotuned.devices.cuda.cudnn.family import Listing
from autotuned.operators.batch_norm.cudnn import CudnnBatchNorm
from autotuned.operators.conv.cudnn import CudnnConvolution

H100 = SimpleNamespace(has_tensor_cores=True, l2_bytes=50 << 20)
CONVOLUTIONS = CudnnConvolution(H100)
LAYER = {"input": (8, 64, 14, 14), "weight": (64, 64, 2, 2), "dtype": "bfloat16"}


def listed(count, compiles=False):
    notes = {abi.CUDNN_NUMERICAL_NOTE_TENSOR_CORE}
    return [Listing(Config(n, ()), abi.CUDNN_HEUR_MODE_A, n, compiles, notes) for n in range(count)]


def task(problem, **options):
    return Task(problem.computation, H100, **options)


def searched(listings, task, kind=CudnnConvolution):
    family = kind(H100)
    family._listed = lambda task, modes: listings
    return sum(not candidate.last_resort for candidate in family.candidates(task))


def test_the_far_end_of_a_list_is_searched_only_when_asked_for_or_short_of_workspace():
    layer = at.ConvProblem(**LAYER)
    assert searched(listed(30), task(layer)) == 10
    assert searched(listed(30), task(layer, exhaustive=True)) == 30
    assert searched(listed(30), task(layer, workspace_limit=1 << 20)) == 30


def test_run_time_scalars_reach_no_precompiled_engine():
    (precompiled,), (compiled,) = listed(1), listed(1, compiles=True)
    assert CONVOLUTIONS.is_allowed(precompiled, task(at.ConvProblem(**LAYER, bias=True, activation="relu")))
    for fields in ({"scale": 2}, {"side_input": True}, {"activation": "leaky_relu"}):
        fused = task(at.ConvProblem(**LAYER, **fields))
        assert (CONVOLUTIONS.is_allowed(precompiled, fused), CONVOLUTIONS.is_allowed(compiled, fused)) == (False, True)


def test_a_weight_gradient_with_unequal_padding_is_suspect():
    for padding, suspect in (("same", True), (1, False)):
        gradient = task(at.ConvProblem(**LAYER, padding=padding, direction="backward_weight"))
        assert CONVOLUTIONS.candidate(listed(1)[0], gradient.computation).suspect == suspect


def test_batch_norm_compiles_once_and_only_where_it_can_win():
    def compiles(batch, layout):
        problem = at.BatchNormProblem(input=(batch, 64, 56, 56), dtype="bfloat16", layout=layout, training=True)
        return searched(listed(4, compiles=True), task(problem), CudnnBatchNorm)

    assert (compiles(256, "NHWC"), compiles(8, "NHWC"), compiles(256, "NCHW")) == (1, 0, 0)
