"""Chains under torch.compile. Without a GPU our kernels are emulated, so they are declared the winners."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.distributed import DDPOptimizer
from torch._inductor import config
from torch._inductor.codecache import FxGraphCachePickler, FxGraphHashDetails
from torch.utils.checkpoint import checkpoint

import autotuned as at
from autotuned.operators.chain.inductor import contest, matching
from autotuned.operators.chain.inductor.operators import CHAIN, CHAIN_BACKWARD, chain_of
from autotuned.operators.chain.inductor.passes import AbsorbAdds, TakeChains
from autotuned.runtime.process import process
from tests.support.fusion import distance, fused_calls, fused_count, fusing
from tests.support.light import DEVICE, HAS_GPU


class Net(nn.Module):
    """Two blocks, each of which ends as `ending(norm's result, block's input)` says."""

    def __init__(self, ending, bias=False, checkpointed=False):
        super().__init__()
        torch.manual_seed(0)
        self.ending, self.checkpointed = ending, checkpointed
        self.convs = nn.ModuleList(nn.Conv2d(8, 8, 1, bias=bias) for _ in range(3))
        self.norms = nn.ModuleList(nn.BatchNorm2d(8) for _ in range(2))
        self.to(DEVICE, memory_format=torch.channels_last)

    def block(self, x, number):
        return self.ending(self.norms[number](self.convs[number](x)), x)

    def forward(self, x):
        y = checkpoint(lambda x: self.block(self.block(x, 0), 1), x, use_reentrant=False) if self.checkpointed else None
        return self.convs[2](self.block(self.block(x * 1, 0), 1) if y is None else y)


def images():
    torch.manual_seed(1)
    return torch.randn(4, 8, 6, 8, device=DEVICE).contiguous(memory_format=torch.channels_last).requires_grad_()


def outcome(model, run):
    (y := run(x := images())).square().sum().backward()
    return [y.detach(), x.grad, *(each.grad for each in model.parameters()), *model.buffers()]


@pytest.fixture(autouse=True)
def small_chains_win(monkeypatch):
    monkeypatch.setattr(matching, "LARGE_BYTES", 0)
    monkeypatch.setattr(contest, "_CLEAR_GAIN", 0)
    torch._dynamo.reset()
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def assert_as_eager(model, backend, steps=1, **options):
    stock, compiled = copy.deepcopy(model), torch.compile(model, backend=backend, **options)
    for _ in range(steps):
        model.zero_grad(), stock.zero_grad()
        for ours, theirs in zip(outcome(model, compiled), outcome(stock, stock), strict=True):
            assert distance(ours, theirs) < 1e-3


class OurPassesAlone:
    """A backend that generates no code, and keeps the calls of our operators."""

    def __init__(self):
        self.forward, self.backward = [], []

    def __call__(self, module, inputs):
        for each in module.modules():
            TakeChains()(each.graph), each.recompile()
            self.forward += [node.args for node in each.graph.nodes if node.target is CHAIN]
        return aot_autograd(fw_compiler=self._after_autograd)(module, inputs)

    def _after_autograd(self, module, inputs):
        for _ in range(2):  # as under compiled autograd
            AbsorbAdds()(module.graph), module.recompile()
        self.backward += [node.args for node in module.graph.nodes if node.target is CHAIN_BACKWARD]
        return torch._functorch.aot_autograd.make_boxed_func(module)


# With each, whether the add is taken, and the activation. None is for a norm that is left to Inductor.
ENDINGS = {
    "residual": (lambda y, x: y.add_(x).relu_(), (True, "relu")),
    "sum": (lambda y, x: x + y, (True, None)),
    "relu6": (lambda y, x: F.hardtanh(y, 0.0, 6.0, True), (False, "relu6")),
    "leaky": (lambda y, x: F.leaky_relu(y, negative_slope=0.2), (False, "leaky_relu")),
    "other bounds": (lambda y, x: F.hardtanh(y, 0.0, 1.0), None),
    "used twice": (lambda y, x: F.relu(y) + y, None),
    "onto the residual": (lambda y, x: x.sin().add_(y).relu(), None),
    "scaled add": (lambda y, x: torch.add(y, x, alpha=2).relu(), None),
    "broadcast": (lambda y, x: (y + x[:1].detach()).relu(), None),
}


@pytest.mark.parametrize(("ending", "taken"), ENDINGS.values(), ids=ENDINGS)
def test_only_whole_chains_are_taken_and_they_train_as_eager_does(ending, taken, monkeypatch):
    monkeypatch.setattr(contest, "_wins", lambda *_: True)
    with fusing(monkeypatch):
        assert_as_eager(Net(ending), backend := OurPassesAlone())
    assert [(call[1] is not None, call[6]) for call in backend.forward] == [taken] * 2 * bool(taken)
    # Only the first block's result goes to two branches.
    assert sum(call[1] is not None for call in backend.backward) == (taken == (True, "relu"))


def test_a_result_with_three_branches_gets_all_their_gradients(monkeypatch):
    class Tapped(Net):
        def forward(self, x):
            y = self.block(x * 1, 0)
            return self.convs[2](self.block(y, 1)) + self.convs[2](y)

    monkeypatch.setattr(contest, "_wins", lambda *_: True)
    with fusing(monkeypatch):
        assert_as_eager(Tapped(ENDINGS["residual"][0]), backend := OurPassesAlone())
    assert [call[1] is not None for call in backend.backward] == [False, True]


def test_chains_are_taken_from_the_graphs_that_ddp_splits_off(monkeypatch):
    monkeypatch.setattr(contest, "_wins", lambda *_: True)
    splitter = DDPOptimizer(
        bucket_bytes_cap=1 << 20, backend_compile_fn=(backend := OurPassesAlone()), first_bucket_cap=1
    )
    with fusing(monkeypatch):
        assert_as_eager(Net(lambda y, x: y.relu()), splitter.compile_fn)
    assert backend.forward


def test_a_rival_that_inductor_fails_to_compile_leaves_it_the_chain(monkeypatch):
    monkeypatch.setattr(torch._inductor, "compile", lambda *_: {}["a failure of any kind"])
    with fusing(monkeypatch):
        at.set_flags({"FLAGS_use_autotune": True})
        assert_as_eager(Net(ENDINGS["residual"][0]), backend := OurPassesAlone())
    assert not backend.forward


def test_a_checkpointed_chain_is_left_to_inductor(monkeypatch):
    monkeypatch.setattr(contest, "_wins", lambda *_: True)
    model = Net(ENDINGS["residual"][0], checkpointed=True)
    with fusing(monkeypatch):
        y = torch.compile(model, backend=(backend := OurPassesAlone()), fullgraph=True)(images())
    assert (y.requires_grad, backend.forward) == (True, [])


@pytest.mark.parametrize("name", ["residual", "leaky"])
def test_a_graph_goes_on_when_our_kernels_are_banned(name, monkeypatch):
    monkeypatch.setattr(contest, "_wins", lambda *_: True)
    with fusing(monkeypatch):
        monkeypatch.setattr("autotuned.search.heuristic.is_banned", lambda *_: True)
        assert_as_eager(Net(ENDINGS[name][0]), backend := OurPassesAlone())
        assert (len(backend.backward), fused_count()) == (2, 0)


def test_the_smallest_winner_speaks_for_larger_chains_with_its_links(monkeypatch):
    chains = {
        (size, name): chain_of(torch.empty(size, 8, 4, 4), name) for size in range(1, 9) for name in ("relu", None)
    }
    timed = []
    monkeypatch.setattr(contest, "_wins", lambda one, *_: timed.append(one) or bool(one.activation) or one.input[0] > 5)
    winners = contest.winners(chains.values(), torch.device("cpu"))
    assert winners == {chain for (size, name), chain in chains.items() if name or size > 5}
    assert len(timed) <= 5


def test_inductors_cache_keys_tell_whether_we_were_there(monkeypatch):
    module = torch.fx.symbolic_trace(nn.ReLU())

    def key():
        return FxGraphCachePickler(module).get_hash(FxGraphHashDetails(module, [], {}, []))

    stock = key()
    with fusing(monkeypatch):
        without_searches = key()
        at.set_flags({"FLAGS_use_autotune": True})
        assert len({stock, without_searches, key()}) == 3
    assert key() == stock


def test_a_programs_own_pass_is_kept(monkeypatch):
    with config.patch(pre_grad_custom_pass=print), fusing(monkeypatch):
        assert (config.pre_grad_custom_pass, config.joint_custom_post_pass) == (print, None)


@pytest.mark.skipif(not HAS_GPU, reason="on a CPU, Inductor takes half a minute to compile it")
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_inductor_is_timed_against_our_kernels_and_then_calls_them(mode, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    with fusing(monkeypatch):
        at.set_flags({"FLAGS_use_autotune": True})
        assert_as_eager(Net(ENDINGS["residual"][0]), "inductor", steps=4, mode=mode)
        contests = [state for state in process().problems.all() if str(state.subject).endswith("compiled")]
        assert [sum(trial.stock for trial in state.ranked()) for state in contests] == [1, 1]
        assert {text.split()[1] for text in fused_calls()} == {
            "batch_norm+add+relu",
            "relu+batch_norm",
            "add+relu+batch_norm",
        }
