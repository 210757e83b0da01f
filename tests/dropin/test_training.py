"""Training loops, and the features of PyTorch that they use."""

import copy
import threading

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import autotuned as at
import autotuned.torch
from autotuned.runtime.process import process
from tests.support.dropin import assert_alike, dropin, run_by_us, small_model

PROBLEMS = 7  # the first convolution has no data gradient


def batch(device):
    labels = torch.randint(3, (8,), device=device)
    return torch.randn(8, 3, 8, 8, device=device) + F.one_hot(labels, 3)[..., None, None], labels


def search_every_problem():
    at.set_flags({"AUTOTUNED_TUNING_RANGE": "0,10"})
    autotuned.torch.enable()


def loss_of(model, device="cpu"):
    images, labels = batch(device)
    return F.cross_entropy(model(images), labels)


def train(device, steps, dtype=None):
    torch.manual_seed(0)
    model = small_model().to(device, memory_format=torch.channels_last)
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.05), []
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16, init_scale=2.0**22)
    for _ in range(steps):
        with torch.autocast(device, dtype, enabled=dtype is not None):
            loss = loss_of(model, device)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_200_steps_follow_the_stock_loss_curve(device, dtype, ours_win):
    wanted = train(device, 200, dtype)
    search_every_problem()
    got = train(device, 200, dtype)
    assert got == pytest.approx(wanted, abs=0.03 if dtype else 0.003)
    assert max(got[-20:]) < got[0] / 2
    status = at.autotune_status()
    assert len(run_by_us()) == status["searches"] == PROBLEMS
    assert status["tuned_rate"] > 0.9
    assert status["step_id"] == 199 or dtype == torch.float16  # GradScaler skips steps


def test_pytorchs_kernel_runs_until_the_steps_end_and_is_a_candidate(device):
    search_every_problem()
    model = small_model().to(device)
    loss_of(model, device).backward()
    assert at.autotune_status()["searches"] == 0
    assert {name.partition("/")[0] for name in at.choices().values()} == {f"torch.{torch.__version__}"}
    torch.optim.SGD(model.parameters()).step()
    assert at.autotune_status()["searches"] == PROBLEMS
    for entry in process().problems.all():
        (stock,) = [trial for trial in entry.stored.record.trials if trial.stock]
        assert stock.rejected is None
        assert stock.time_us > 0


def test_inference_searches_at_the_call(device, ours_win):
    model, (images, _) = small_model().to(device).eval(), batch(device)
    wanted = model(images).detach()
    search_every_problem()
    with torch.inference_mode():
        got = model(images)
    assert_alike(got, wanted, tolerance=2e-3)
    assert got.is_inference()
    assert len(run_by_us()) == at.autotune_status()["searches"] == 3


def test_without_search_stored_winners_run_and_nothing_is_searched(ours_win):
    x, w = torch.randn(1, 4, 8, 8), torch.randn(4, 4, 3, 3)
    with dropin():
        F.conv2d(x, w)
    at.set_flags({"FLAGS_use_autotune": True})
    autotuned.torch.enable(search=False)
    F.conv2d(x, w), F.conv2d(x, w, padding=1)
    assert (len(run_by_us()), len(at.choices()), at.autotune_status()["searches"]) == (1, 2, 1)
    autotuned.torch.disable()
    F.conv2d(x, w, padding=2)
    assert len(at.choices()) == 2
    assert at.get_flags("FLAGS_use_autotune") == {"FLAGS_use_autotune": True}


def test_a_step_needs_a_forward_pass_and_an_optimizer_outside_backward():
    autotuned.torch.enable(search=False)
    model = small_model()
    optimizers = {parameter: torch.optim.SGD([parameter]) for parameter in model.parameters()}
    for _ in range(2):
        loss_of(model).backward()
        for optimizer in optimizers.values():
            optimizer.step()
    assert at.autotune_status()["step_id"] == 1

    hooks = [p.register_post_accumulate_grad_hook(lambda p: optimizers[p].step()) for p in optimizers]
    loss_of(model).backward()
    assert at.autotune_status()["step_id"] == 1
    for hook in hooks:
        hook.remove()

    at.step()
    loss_of(model).backward()
    optimizer.step()
    assert at.autotune_status()["step_id"] == 2


def gradients(model, images):
    return torch.autograd.grad(model(images).square().sum(), list(model.parameters()))


def checkpointed(reentrant):
    def run(model, images):
        checkpoint(model, images.clone().requires_grad_(), use_reentrant=reentrant).square().sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    return run


def gradient_penalty(model, images):
    images = images.clone().requires_grad_()
    (slope,) = torch.autograd.grad(model(images).square().sum(), images, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), list(model.parameters()))


def flat_buffer_views(model, images):
    """As FSDP has them: every parameter starts at an odd element of one buffer."""
    named = dict(model.named_parameters())
    flat = torch.cat([images.new_zeros(1), *(p.detach().flatten() for p in named.values())]).requires_grad_()
    parts = flat[1:].split([parameter.numel() for parameter in named.values()])
    views = {name: part.view_as(named[name]) for name, part in zip(named, parts, strict=True)}
    return torch.autograd.grad(torch.func.functional_call(model, views, images).square().sum(), flat)


def per_sample_gradients(model, images):
    def loss(weight, image):
        return F.conv2d(image, weight).square().sum()

    return torch.vmap(torch.func.grad(loss), in_dims=(None, 0))(model[0].weight.detach(), images)


def broadcast_gradient(model, images):
    return torch.autograd.grad(model[:1](images).sum() + model[:2](images).mean(), model[0].weight)


def tensor_subclass(model, images):
    class Tagged(torch.Tensor):
        pass

    assert type(model(images.as_subclass(Tagged))) is Tagged
    return [torch.Tensor(gradient) for gradient in gradients(model, images.as_subclass(Tagged))]


def counted_flops(model, images):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        return *gradients(model, images), images.new_tensor(counter.get_total_flops())


def threads(model, images):
    results = [None] * 4

    def work(index):
        results[index] = gradients(copy.deepcopy(model), images)

    workers = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert at.settle() or not at.get_flags("FLAGS_use_autotune")["FLAGS_use_autotune"]
    return results


FEATURES = {
    "checkpoint": checkpointed(False),
    "reentrant checkpoint": checkpointed(True),
    "double backward": gradient_penalty,
    "FSDP's views": flat_buffer_views,
    "vmap": per_sample_gradients,
    "broadcast gradient": broadcast_gradient,
    "subclass": tensor_subclass,
    "dispatch mode": counted_flops,
    "threads": threads,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("feature", FEATURES.values(), ids=FEATURES)
def test_features_give_stock_results(feature, device, ours_win, caplog):
    model, (images, _) = small_model().to(device), batch(device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        wanted = feature(copy.deepcopy(model), images)
        with dropin():
            assert_alike(feature(copy.deepcopy(model), images), wanted, tolerance=1e-3)
            assert len(run_by_us()) == len(at.choices()) > 1
    assert caplog.text == ""


def test_pytorchs_determinism_is_part_of_the_key(device):
    x, w = torch.randn(1, 4, 8, 8, device=device), torch.randn(4, 4, 3, 3, device=device)
    with dropin():
        F.conv2d(x, w)
        torch.use_deterministic_algorithms(True)
        try:
            F.conv2d(x, w)
        finally:
            torch.use_deterministic_algorithms(False)
    entries = process().problems.all()
    assert [entry.stored.record.key.deterministic for entry in entries] == [False, True]


def test_a_disabled_vendor_library_leaves_all_to_pytorch(device):
    vendor = torch.backends.mkldnn if device == "cpu" else torch.backends.cudnn
    with dropin(), vendor.flags(enabled=False, allow_tf32=None if device == "cpu" else True):
        loss_of(small_model().to(device), device).backward()
    assert at.choices() == {}


def test_a_miss_in_frozen_mode_raises_unless_the_operator_has_no_record_at_all():
    x, w = torch.randn(2, 4, 8, 8), torch.randn(4, 4, 3, 3)
    with dropin():
        F.conv2d(x, w)
    at.set_flags({"AUTOTUNED_FROZEN": True})
    with dropin(search=False):
        F.batch_norm(F.conv2d(x, w), None, None, training=True)
        with pytest.raises(at.CacheMiss):
            F.conv2d(x, w, padding=1)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
def test_a_trace_computes_and_does_not_repeat_its_example(device, ours_win):
    model, (example, _), (images, _) = small_model().to(device).eval(), batch(device), batch(device)
    with torch.no_grad():
        wanted = model[:4](images)
        with dropin():
            assert_alike(torch.jit.trace(model[:4], example)(images), wanted, tolerance=2e-3)


def test_a_subclass_is_asked_for_no_function_of_ours(device, ours_win):
    class OnlyConvolved(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, arguments=(), keywords=None):
            if function is not torch.conv2d and function.__name__ != "__get__":
                return NotImplemented
            with torch._C.DisableTorchFunctionSubclass():
                return function(*arguments)

    x = torch.randn(2, 3, 6, 6).to(device, memory_format=torch.channels_last).requires_grad_()
    w = torch.randn(4, 3, 3, 3, device=device).as_subclass(OnlyConvolved)
    wanted = torch.autograd.grad(torch.conv2d(x, w).sum(), x)
    with dropin():
        assert_alike(torch.autograd.grad(torch.conv2d(x, w).sum(), x), wanted, tolerance=2e-3)
    assert len(run_by_us()) == 2
