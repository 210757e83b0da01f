"""What is particular to oneDNN and NumPy."""

import ctypes.util
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import autotuned as at
from autotuned._native.onednn_convert import Conversion
from autotuned.base.dtypes import decode, encode
from autotuned.core.epilogue import Finish
from autotuned.core.plan import Task
from autotuned.devices.cpu.numpy import chunks
from autotuned.devices.registry import get_device
from autotuned.operators.conv import OPERATOR as conv_operator
from tests.support import programs
from tests.support.families import families_for
from tests.support.plans import check_plan, random_case, run_plan
from tests.support.problems import pick, random_batch_norm, random_convolution, random_epilogue, random_matmul

CPU = get_device("cpu")
needs_onednn = pytest.mark.skipif(not CPU.onednn, reason="needs oneDNN")
LAYER = {"input": (2, 32, 24, 24), "weight": (48, 32, 3, 3), "padding": 1}


def first_plan(place, computation):
    """Of oneDNN's family (0) or NumPy's (-1)."""
    task, family = Task(computation, CPU), families_for(computation, CPU)[place]
    return family.build(task, next(iter(family.heuristics(task))).detail, {})


def test_numpy_is_right_across_the_seams_of_its_chunks(monkeypatch, rng):
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", 300)
    for _ in range(25):
        conv = random_convolution(rng, pick(rng, 1, 2))
        fused = random_convolution(rng, 2, direction="forward", epilogue=random_epilogue(rng))
        finish = Finish(fused.y, fused.dtype, fused.channels_last, fused.epilogue)
        for computation in (conv, fused, finish, random_batch_norm(rng), random_matmul(rng)):
            check_plan(CPU, first_plan(-1, computation), computation, rng)


@pytest.mark.parametrize("direction", ["forward", "backward_data", "backward_weight"])
def test_numpy_needs_far_less_memory_than_one_large_image(monkeypatch, direction):
    monkeypatch.setattr(chunks, "CHUNK_ELEMENTS", 1 << 14)
    conv = at.ConvProblem(input=(1, 4, 600, 600), weight=(4, 4, 2, 2), direction=direction).computation
    plan, tensors = first_plan(-1, conv), [np.ones(op.shape, op.dtype) for op in conv.operands[:3]]
    tracemalloc.start()
    plan.run([tensor.ctypes.data for tensor in tensors], 0, 0, ())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 600 * 600 * 4 / 10


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_conversion_of_every_16_bit_value_and_every_tie(dtype):
    def convert(widening, narrow, wide):
        Conversion(dtype, widening, narrow.size, 1, ()).run([narrow.ctypes.data, wide.ctypes.data], 0, 0, ())

    every = np.arange(1 << 16, dtype=np.uint16).view(encode(np.zeros(1), dtype).dtype)
    wide = np.empty(every.size, np.float32)
    convert(True, every, wide)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(wide, decode(every, dtype))
        ties = wide[:-1] / 2 + wide[1:] / 2
        values = np.concatenate([wide, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), wide * 1.01])
        narrow = np.empty(values.size, every.dtype)
        convert(False, narrow, values)
        np.testing.assert_array_equal(decode(narrow, dtype), decode(encode(values, dtype), dtype))


@needs_onednn
def test_slow_kernels_are_last_resorts_and_no_guesses():
    onednn, numpy, *_ = conv_operator.families(CPU)
    task = Task(at.ConvProblem(**LAYER).computation, CPU)
    assert all(each.last_resort == each.detail.startswith("ref") for each in onednn.candidates(task))
    assert len(guesses := list(onednn.heuristics(task))) >= 2
    assert not any(guess.last_resort for guess in guesses)
    assert numpy.candidates(task)[0].last_resort
    assert not numpy.candidates(Task(at.ConvProblem(**LAYER, dtype="float64").computation, CPU))[0].last_resort


@needs_onednn
def test_names_are_the_same_after_building_and_in_another_process():
    task, family = Task(at.ConvProblem(**LAYER).computation, CPU), conv_operator.families(CPU)[0]
    details = [candidate.detail for candidate in family.candidates(task)]
    plans = [family.build(task, detail, {}) for detail in reversed(details)]
    assert [candidate.detail for candidate in family.candidates(task)] == details
    program = f"""
        from autotuned.core.plan import Task
        from autotuned.devices.registry import get_device
        from autotuned.operators.conv import OPERATOR
        task = Task(at.ConvProblem(**{LAYER}).computation, get_device("cpu"))
        family = OPERATOR.families(task.device)[0]
        print(json.dumps([family.build(task, detail, {{}}).workspace for detail in {details[::-1]}]))
    """
    assert programs.run(program, OMP_NUM_THREADS=CPU.model.rpartition("=")[2]) == [plan.workspace for plan in plans]


@needs_onednn
@pytest.mark.parametrize(
    "problem",
    [
        at.ConvProblem(**LAYER, bias=True, activation="relu", side_input=True, scale=2),
        at.ConvProblem(**LAYER, activation="leaky_relu"),
        at.BatchNormProblem(input=(4, 16, 30, 30), training=True, dtype="bfloat16"),
    ],
    ids=str,
)
def test_one_plan_serves_eight_threads_with_scalars_of_their_own(rng, problem):
    computation, together = problem.computation, threading.Barrier(8)
    plan = first_plan(0, computation)

    def serve(case):
        together.wait()
        for _ in range(3):
            case.check(run_plan(CPU, plan, computation, case.inputs, case.scalars))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(serve, [random_case(computation, rng) for _ in range(8)]))


@needs_onednn
def test_the_thread_count_is_in_the_key_and_plans_follow_it(rng):
    before, conv = torch.get_num_threads(), at.ConvProblem(**LAYER, direction="backward_weight").computation
    task, family = Task(conv, CPU), conv_operator.families(CPU)[0]
    try:
        torch.set_num_threads(1)
        plans = [family.build(task, guess.detail, {}) for guess in family.heuristics(task)]
        for threads in (3, 1):
            torch.set_num_threads(threads)
            assert CPU.model.endswith(f"threads={threads}")
            for plan in plans:
                check_plan(CPU, plan, conv, rng)
    finally:
        torch.set_num_threads(before)


FORKING = """
    import signal
    from autotuned.core.plan import Task
    from autotuned.devices.registry import get_device
    from tests.support.families import first_plan
    from tests.support.plans import check_plan
    conv = at.ConvProblem(input=(2, 32, 24, 24), weight=(48, 32, 3, 3)).computation
    check = lambda: check_plan(cpu, plan, conv, np.random.default_rng(0))
    {before}
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        convolve(40)
        print(json.dumps(get_device("cpu").model))
    else:
        signal.alarm(100)
        {inherited}
        convolve(40), convolve(41)
        os._exit(not get_device("cpu").model.endswith("threads=1"))
"""


@needs_onednn
@pytest.mark.parametrize(
    ("before", "inherited"),
    [
        ("cpu = get_device('cpu'); plan = first_plan(conv, cpu); check()", "check()"),
        ("import torch; torch.ones(1 << 20).exp()", ""),
    ],
    ids=["after our kernels", "after PyTorch's alone"],
)
def test_a_forked_child_goes_on_with_one_thread(before, inherited):
    model = programs.run(FORKING.format(before=before, inherited=inherited), OMP_NUM_THREADS="2")
    assert model.endswith("threads=2")


@pytest.mark.parametrize(
    ("path", "cause"), [("/no/such/libdnnl.so", "could not be loaded"), (ctypes.util.find_library("m"), "no symbol")]
)
def test_a_bad_library_is_an_error_that_names_the_variable(path, cause):
    program = """
        try:
            convolve()
        except at.BackendError as error:
            print(json.dumps(str(error)))
    """
    message = programs.run(program, AUTOTUNED_ONEDNN_LIBRARY=path)
    assert cause in message
    assert "correct or unset AUTOTUNED_ONEDNN_LIBRARY" in message


def test_without_onednn_numpy_runs_and_tunes_everything():
    program = """
        from autotuned.devices.cpu.onednn import library
        from autotuned.devices.registry import get_device
        library._WHEEL = "a-wheel-that-is-not-installed"
        convolve()
        x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
        assert np.allclose(at.batch_norm(x, None, None, training=True)[1], x.mean((0, 2)))
        device = get_device("cpu")
        print(json.dumps([device.library, device.describe(), list(at.choices().values()), at.autotune_status()]))
    """
    library, described, choices, status = programs.run(program, FLAGS_use_autotune="1")
    assert library == f"NumPy {np.__version__}"
    assert "install autotuned[cpu]" in described["oneDNN"]
    assert all("numpy.v1/" in choice for choice in choices)
    assert (len(choices), status["searches"], status["tuned_rate"]) == (2, 2, 1)


@needs_onednn
def test_taps_that_meet_only_padding_get_a_gradient_of_zero(rng):
    fields = {"input": (17, 32, 1, 1), "weight": (4, 8, 1, 3), "stride": 2, "padding": (0, 1), "groups": 4}
    conv = at.ConvProblem(**fields, dtype="bfloat16", direction="backward_weight").computation
    task, onednn = Task(conv, CPU), conv_operator.families(CPU)[0]
    for guess in onednn.heuristics(task):
        check_plan(CPU, onednn.build(task, guess.detail, {}), conv, rng, guess.detail)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last_3d])
@pytest.mark.parametrize(
    ("dtype", "x_shape", "w_shape", "options"),
    [
        (torch.bfloat16, (2, 32, 3, 8, 20), (16, 32, 4, 1, 7), {"stride": 2, "padding": (2, 0, 0)}),
        (torch.float32, (3, 1, 5, 8, 3), (2, 1, 7, 2, 2), {"stride": (2, 3, 3), "padding": (3, 0, 1)}),
    ],
)
def test_an_untuned_weight_gradient_of_a_filter_deeper_than_its_input(dtype, x_shape, w_shape, options, layout):
    x = torch.ones(x_shape)
    dy = torch.ones_like(torch.conv3d(x, torch.ones(w_shape), **options))
    wanted = torch.nn.grad.conv3d_weight(x.double(), w_shape, dy.double(), **options)
    x, dy, out = (t.to(dtype, memory_format=layout) for t in (x, dy, torch.full(w_shape, torch.nan)))
    assert torch.equal(at.conv_backward_weight(dy, x, w_shape, out=out, **options).double(), wanted)
