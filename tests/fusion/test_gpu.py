"""Pending tensors where only a GPU's programs take them: streams, graphs, Triton, collectives and loss scaling."""

import contextlib
import copy
import functools

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

from tests.support.fusion import distance, fused_count, fusing

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LEARNING_STEPS = 8
LONG_WAIT = 50_000_000  # cycles, which keep the default stream far behind the host


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(16, 16, 3, padding=1, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm2d(16) for _ in range(2))

    def forward(self, x):
        y = self.norms[1](self.convs[1](F.silu(self.norms[0](self.convs[0](x)))))
        return y.add_(x).relu_()


@pytest.fixture
def model():
    torch.manual_seed(0)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield nn.Sequential(nn.Conv2d(3, 16, 1), Block(), Block(), nn.Conv2d(16, 4, 1)).cuda()


@pytest.fixture
def images():
    return torch.randn(8, 3, 16, 16, device="cuda")


def passes(model, images):
    model.zero_grad()
    (y := model(images)).square().mean().backward()
    return [y.detach(), *(parameter.grad for parameter in model.parameters())]


def assert_as_stock(monkeypatch, model, images, experiment, tolerance=2e-3):
    """`experiment(model)` gives the same once the model's chains have been fused."""
    wanted = experiment(copy.deepcopy(model))
    with fusing(monkeypatch):
        for _ in range(LEARNING_STEPS):
            before = fused_count()
            passes(copy.deepcopy(model), images)
        assert fused_count() - before == 8
        got = experiment(model)
        torch.cuda.synchronize()
    assert got
    for ours, theirs in zip(got, wanted, strict=True):
        assert distance(ours, theirs) < tolerance


def with_hook(norm_of, hook, images):
    """An experiment that gives the passes' results and whatever `hook(seen, output)` has put in `seen`."""

    def experiment(model):
        norm_of(model).register_forward_hook(lambda module, given, output: hook(seen, given[0], output))
        results = passes(model, images)
        torch.cuda.synchronize()
        return [*results, *seen]

    seen = []
    return lambda model: (seen.clear(), experiment(model))[1]


NORMS = {"before an activation": lambda model: model[1].norms[0], "before an add": lambda model: model[2].norms[1]}


@pytest.mark.parametrize("norm_of", NORMS.values(), ids=NORMS)
@pytest.mark.parametrize("touched_first", [False, True])
def test_a_side_stream_that_waits_for_an_event_sees_the_result(norm_of, touched_first, model, images, monkeypatch):
    def read_aside(seen, x, y):
        event, side = torch.cuda.current_stream().record_event(), torch.cuda.Stream()
        torch.cuda._sleep(LONG_WAIT)
        if touched_first:
            seen.append(y.detach() * 2)
        with torch.cuda.stream(side):
            side.wait_event(event)
            seen.append(y.detach() * 3)
        torch.cuda.current_stream().wait_stream(side)

    assert_as_stock(monkeypatch, model, images, with_hook(norm_of, read_aside, images))


def test_a_side_stream_may_overwrite_the_input_after_an_event(model, images, monkeypatch):
    def experiment(model):
        def overwrite(module, given, output):
            event, side = torch.cuda.current_stream().record_event(), torch.cuda.Stream()
            torch.cuda._sleep(LONG_WAIT)
            with torch.cuda.stream(side):
                side.wait_event(event)
                given[0].data.zero_()
            torch.cuda.current_stream().wait_stream(side)

        model[2].norms[1].register_forward_hook(overwrite)
        return passes(model, images)

    assert_as_stock(monkeypatch, model, images, experiment)


def test_a_whole_step_on_a_side_stream(model, images, monkeypatch):
    def experiment(model):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(images)
            torch.cuda._sleep(LONG_WAIT)
            return [passes(model, late.copy_(images)) for _ in range(LEARNING_STEPS)][-1]

    assert_as_stock(monkeypatch, model, images, lambda model: (experiment(model), torch.cuda.synchronize())[0])


def test_a_graph_captures_a_step_that_was_fused_before(model, images, monkeypatch):
    def experiment(model):
        static, stream = torch.zeros_like(images), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            passes(model, static)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            results = passes(model, static)
        static.copy_(images), graph.replay()
        return [each.clone() for each in results]

    assert_as_stock(monkeypatch, model, images, experiment)


@pytest.mark.parametrize("norm_of", NORMS.values(), ids=NORMS)
def test_a_graph_captures_a_read_of_a_pending_tensor(norm_of, model, images, monkeypatch):
    def capture(seen, x, y):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            doubled = y.detach() * 2
        graph.replay()
        seen += [doubled.clone(), y.detach().clone()]

    assert_as_stock(monkeypatch, model, images, with_hook(norm_of, capture, images))


@pytest.mark.parametrize("overwrites_input", [False, True])
@pytest.mark.parametrize("norm_of", NORMS.values(), ids=NORMS)
def test_a_triton_kernel_reads_a_pending_tensor(norm_of, overwrites_input, model, images, monkeypatch):
    triton = pytest.importorskip("triton")
    global tl
    tl = triton.language

    @triton.jit
    def negate(source, target):
        offsets = tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.store(target + offsets, -tl.load(source + offsets))

    def launch(seen, x, y):
        if overwrites_input:  # which has to compute y first
            negate[(x.numel() // 128,)](x, x)
        negate[(y.numel() // 128,)](y, out := torch.empty_like(y))
        seen.append(out)

    assert_as_stock(monkeypatch, model, images, with_hook(norm_of, launch, images))


@pytest.mark.parametrize("norm_of", NORMS.values(), ids=NORMS)
def test_grad_cam_gets_a_norms_output_and_its_gradient(norm_of, model, images, monkeypatch):
    def record(seen, x, y):
        seen.append(y.detach())
        y.register_hook(lambda gradient: seen.append(gradient.mean((2, 3), keepdim=True) * seen[0] * 1e3))

    assert_as_stock(monkeypatch, model, images, with_hook(norm_of, record, images))


def trained(model, images, steps=12, scaler=None, spoiled=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses, scaler = [], scaler or torch.amp.GradScaler(enabled=False)
    for step in range(steps):
        with torch.autocast("cuda", enabled=scaler.is_enabled()):
            loss = model(images).float().square().mean()
        optimizer.zero_grad()
        scaler.scale(loss * (1e9 if step == spoiled else 1)).backward()
        scaler.step(optimizer), scaler.update()
        losses.append(loss.detach())
    return torch.stack(losses) * 100, scaler.get_scale()


@contextlib.contextmanager
def one_rank(folder):
    dist.init_process_group("nccl", init_method=f"file://{folder}/rendezvous", rank=0, world_size=1)
    try:
        yield
    finally:
        dist.destroy_process_group()


def sharded(model):
    for block in model[1:3]:
        fully_shard(block)
    return fully_shard(model)


WRAPPERS = {
    "ddp": nn.parallel.DistributedDataParallel,
    "fsdp": functools.partial(FullyShardedDataParallel, device_id=0),
    "fully_shard": sharded,
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_data_parallel_wrappers_train_as_they_did(wrap, model, images, monkeypatch, tmp_path):
    with one_rank(tmp_path):
        wanted = trained(wrap(copy.deepcopy(model)), images)[0]
        with fusing(monkeypatch):
            got = trained(wrap(model), images)[0]
            assert fused_count() > 24
    assert distance(got, wanted) < 2e-3


def test_a_scaler_skips_the_step_that_overflows(model, images, monkeypatch):
    def train(model):
        return trained(model, images, 14, torch.amp.GradScaler(init_scale=1024), spoiled=10)

    wanted = train(copy.deepcopy(model))
    with fusing(monkeypatch):
        losses, scale = train(model)
        assert fused_count() > 40
    assert scale == wanted[1] == 512
    assert distance(losses, wanted[0]) < 1e-2
