"""Faults that users of other autotuners met on NVIDIA GPUs, through the public functions."""

import pytest
import torch
import torch.nn.functional as F

import autotuned as at
from tests.support import programs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def random(*shape, dtype=torch.float32, last=False):
    tensor = torch.randn(shape, device="cuda", dtype=dtype)
    return tensor.contiguous(memory_format=torch.channels_last) if last else tensor


def assert_near(got, wanted):
    assert (got.double() - wanted).norm() < 1e-2 * wanted.norm()


def exact(x, w, **options):
    return (F.conv2d if x.ndim == 4 else F.conv3d)(x.double(), w.double(), **options)


@pytest.mark.parametrize("switch", [False, True])
@pytest.mark.parametrize(
    ("x_shape", "w_shape", "stride"),
    [((1, 16, 124, 1282, 722), (16, 16, 1, 3, 3), 1), ((64, 128, 513, 513), (128, 128, 3, 3), 2)],
)
def test_huge_tensors_are_right_to_the_far_end(x_shape, w_shape, stride, switch):
    if torch.cuda.mem_get_info()[0] < 30 << 30:
        pytest.skip("needs 30 GB")
    at.set_flags({"FLAGS_use_autotune": switch})
    x, w = random(*x_shape, dtype=torch.bfloat16), random(*w_shape, dtype=torch.bfloat16)
    end = (slice(-1, None),) if x.ndim == 4 else (slice(None), slice(None), slice(-1, None))
    assert_near(at.conv(x, w, stride=stride)[end], exact(x[end], w, stride=stride))
    del x
    torch.cuda.empty_cache()


def test_the_workspace_limit_holds_in_execution():
    at.set_flags({"FLAGS_use_autotune": True, "FLAGS_conv_workspace_size_limit": 8})
    x, w = random(1, 128, 768, 1024), random(64, 128, 7, 7)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    y = at.conv(x, w, padding=3)
    assert torch.cuda.max_memory_allocated() - before <= y.nbytes + (10 << 20)
    assert_near(y[..., -4:, :], exact(x[..., -8:, :], w, padding=3)[..., -4:, :])


def test_a_weight_one_element_into_a_flat_buffer():
    at.set_flags({"FLAGS_use_autotune": True})
    x = random(4, 32, 16, 16, dtype=torch.float16)
    w = random(1 + 64 * 32 * 9, dtype=torch.float16)[1:].view(64, 32, 3, 3)
    assert_near(at.conv(x, w), exact(x, w))


def test_tf32_and_determinism_have_records_of_their_own_and_keep_their_word():
    at.set_flags({"FLAGS_use_autotune": True})
    x, w = random(32, 64, 32, 32), random(64, 64, 3, 3)
    options = {"dilation": 2, "padding": 2}
    wanted = exact(x, w, **options)
    at.conv(x, w, **options)
    assert (at.conv(x, w, allow_tf32=False, **options) - wanted).norm() < 2e-5 * wanted.norm()
    at.set_flags({"FLAGS_cudnn_deterministic": True})
    first, *others = (at.conv_backward_weight(x, x, w.shape, **options) for _ in range(5))
    assert all(torch.equal(first, other) for other in others)
    assert at.autotune_status()["searches"] == 3


def test_work_runs_on_the_callers_stream():
    x, w, stream = random(8, 16, 32, 32), random(16, 16, 3, 3), torch.cuda.Stream()
    at.conv(x, w)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(50_000_000)
        y = at.conv(x.mul_(2), w)
    torch.cuda.synchronize()
    assert_near(y, exact(x, w))


def test_a_first_seen_shape_is_captured_and_its_plan_outlives_eviction():
    at.set_flags({"FLAGS_use_autotune": True, "FLAGS_search_cache_max_number": 1})
    x, w = random(8, 16, 30, 30, dtype=torch.float16), random(16, 16, 3, 3, dtype=torch.float16)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = at.conv(x, w)
        at.step()
    assert at.autotune_status()["searches"] == 0
    at.conv(x[:4], w)
    x.normal_()
    graph.replay()
    assert_near(y, exact(x, w))


def test_a_warm_process_neither_times_nor_compiles():
    program = """
        import torch
        from autotuned.devices.cuda.device import CudaDevice
        from autotuned.devices.cuda.modules import Source
        from autotuned.devices.cuda.cudnn.engines import Engines
        if "WARM" in os.environ:
            plan = Engines.plan
            CudaDevice.time = Source.compile = Engines.listed = None
            Engines.plan = lambda self, config: None if self.compiles(config.engine) else plan(self, config)
        x = torch.ones(16, 64, 28, 28, device="cuda", dtype=torch.bfloat16).to(memory_format=torch.channels_last)
        dense = at.conv(x, x.new_ones(64, 64, 1, 1), x.new_ones(64), activation="relu")
        depthwise = at.conv(x, x.new_ones(64, 1, 3, 3), groups=64)
        y, mean, _ = at.batch_norm(x, None, None, training=True)
        print(json.dumps([at.choices(), [t.float().mean().item() for t in (dense, depthwise, y, mean)]]))
    """
    cold = programs.run(program, FLAGS_use_autotune="1")
    assert cold[1] == pytest.approx([65, 9, 0, 1], abs=1e-2)
    assert programs.run(program, FLAGS_use_autotune="1", WARM="1") == cold
