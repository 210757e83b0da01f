"""Random training steps around chains, and random things that a program might do to their tensors meanwhile."""

import contextlib
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.support.fusion import through_pointer
from tests.support.light import DEVICE, HAS_GPU

CHANNELS = 8


class Kind(NamedTuple):
    norm: type
    activation: object
    dtype: torch.dtype = torch.float32
    adds: str = ""  # "into" the norm's result, "onto" the residual, or "new"
    casts: bool = False  # to float32 and back, as autocast does
    channels_last: bool = False
    convolves: bool = False


class GroupNorm(nn.GroupNorm):
    def __init__(self, channels):
        super().__init__(2, channels)


class InstanceNorm(nn.InstanceNorm2d):
    def __init__(self, channels):
        super().__init__(channels, affine=True)


class LayerNorm(nn.LayerNorm):
    """Over the channels, as in ConvNeXt."""

    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1))


KINDS = {
    "residual": Kind(nn.BatchNorm2d, nn.ReLU(inplace=True), torch.bfloat16, "into", channels_last=True),
    "onto": Kind(nn.BatchNorm2d, nn.ReLU(inplace=True), torch.bfloat16, "onto", channels_last=True),
    "relu": Kind(nn.BatchNorm2d, nn.ReLU()),
    "silu": Kind(nn.BatchNorm2d, nn.SiLU(inplace=True)),
    "instance": Kind(InstanceNorm, nn.LeakyReLU(0.2, inplace=True)),
    "group": Kind(GroupNorm, nn.SiLU(), torch.bfloat16, casts=True),
    "layer": Kind(LayerNorm, nn.GELU(), torch.bfloat16, casts=True, channels_last=True),
    "saved_sum": Kind(nn.BatchNorm2d, nn.Hardswish(inplace=True), adds="into"),
    "skip": Kind(nn.BatchNorm2d, nn.Identity(), adds="new"),
    "conv": Kind(nn.BatchNorm2d, nn.ReLU(inplace=True), adds="into", channels_last=True, convolves=True),
    # The hook can't launch oneDNN's leaky ReLU.
    "conv_bias": Kind(nn.BatchNorm2d, nn.LeakyReLU(0.1) if HAS_GPU else nn.ReLU(), convolves=True),
}


def on_thread(work):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def held_by_another(take):
    def read(tensor):
        take(holder := tensor.new_empty(0), tensor.detach())
        return holder

    return read


READS = [
    lambda tensor: tensor.detach() * 1,
    lambda tensor: tensor.detach().sin(),
    lambda tensor: tensor.data[0],
    lambda tensor: tensor.detach().transpose(0, -1),
    lambda tensor: tensor.detach().clone(),
    lambda tensor: tensor.detach().double(),
    lambda tensor: torch.cat([tensor.detach()] * 2),
    lambda tensor: torch.from_dlpack(tensor.detach()),
    lambda tensor: copy.deepcopy(tensor.detach()),
    lambda tensor: pickle.loads(pickle.dumps(tensor.detach())),
    lambda tensor: tensor.detach().as_subclass(type("Subclass", (torch.Tensor,), {})).as_subclass(torch.Tensor),
    lambda tensor: nn.Parameter(tensor.detach()).data,
    lambda tensor: on_thread(lambda: tensor.detach().neg()),
    lambda tensor: tensor.new_empty(0).set_(tensor.untyped_storage()),
    lambda tensor: tensor.detach().resize_(2 * tensor.numel())[: tensor.numel()],
    lambda tensor: torch.tensor(tensor.float().tolist()),
    held_by_another(lambda holder, tensor: setattr(holder, "data", tensor)),
    held_by_another(torch.Tensor.set_),
    through_pointer,
]
WRITES = [
    lambda tensor: tensor.data.mul_(-0.5),
    lambda tensor: tensor.data.add_(torch.ones_like(tensor.data).clone()),
    lambda tensor: tensor.data.copy_(tensor.data.flip(0).clone()),
    lambda tensor: tensor.data.relu_(),
    lambda tensor: tensor.data[0].neg_(),
    lambda tensor: tensor.detach().neg_(),  # autograd may notice this one, and must then raise as it always did
    lambda tensor: torch.neg(tensor.data, out=tensor.data),
    lambda tensor: through_pointer(tensor).neg_(),
    lambda tensor: on_thread(tensor.data.neg_),
    lambda tensor: setattr(tensor, "data", -tensor.data),
]
MODES = ["train"] * 5 + ["checkpoint", "reentrant", "twice", "evaluate", "infer"]


class Meddler:
    """At some of the points of a step, it does something to one of the tensors that it has been shown."""

    def __init__(self, seed=None, rate=0.0):
        self.rng, self.rate = np.random.default_rng(seed), rate
        self.shown, self.later, self.log, self.actions = [], [], [], []

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def __call__(self, tensor, *also):
        """It keeps few of them, since a reference changes what autograd and fusion may do."""
        if self.rate:
            self.shown += [each for each in (tensor, *also) if each is not None and self.rng.random() < 0.6]
            del self.shown[:-4]
            if self.later and self.rng.random() < 0.3:
                self.later.pop(0)()
            if self.shown and self.rng.random() < self.rate:
                self.meddle(self.pick(self.shown))
            if tensor.requires_grad and self.rng.random() < self.rate:
                self.attach(tensor)
        return tensor

    def meddle(self, tensor):
        self.actions.append(action := self.pick(["read", "write", "write", "read later", "write later"]))
        if action == "write":
            self.pick(WRITES)(tensor)
        elif action == "write later":
            alias = self.pick([through_pointer, torch.detach])(tensor)
            self.later.append(lambda: alias.data.neg_() is tensor)  # a bare pointer would not keep it alive
        elif action == "read":
            self.log.append(self.pick(READS)(tensor).clone())
        else:
            read = self.pick(READS)
            self.later.append(lambda: self.log.append(read(tensor).clone()))

    def attach(self, tensor):
        self.actions.append(action := self.pick(["retain", "hook", "hook", "replace", "after"]))
        if action == "retain":
            tensor.retain_grad()
            self.later.append(lambda: self.log.append(None if tensor.grad is None else tensor.grad.clone()))
        elif action == "replace":
            tensor.register_hook(lambda gradient: 2 * gradient)
        elif action == "hook":
            tensor.register_hook(self.in_backward)
        elif tensor.grad_fn:
            tensor.grad_fn.register_hook(lambda inputs, outputs: self.in_backward(self.pick([inputs, outputs])[0]))

    def in_backward(self, gradient):
        # Whether two branches share one gradient's memory is autograd's own business, so only others are written.
        if gradient is not None and self.rng.random() < 0.5:
            read = self.pick(READS)
            (self.later.append if self.rng.random() < 0.5 else lambda work: work())(
                lambda: self.log.append(read(gradient).clone())
            )
        elif self.shown:
            self.meddle(self.pick(self.shown))

    def finish(self):
        for work in self.later:
            work()
        return self.log


class Block(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.norm = kind, kind.norm(CHANNELS)
        self.register_buffer("gain", torch.randn(CHANNELS, 1, 1, dtype=kind.dtype))
        nn.init.normal_(self.norm.weight, 1, 0.3), nn.init.normal_(self.norm.bias, 0, 0.5)
        if kind.convolves:
            layout = torch.channels_last if kind.channels_last else torch.contiguous_format
            self.conv = nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=not kind.adds).to(memory_format=layout)
            nn.init.normal_(self.norm.running_mean, 0, 0.5), nn.init.uniform_(self.norm.running_var, 0.5, 2)

    def forward(self, given, show):
        kind = self.kind
        half, x = given * 0.5 if kind.adds == "onto" else None, show(given * self.gain, given)
        x = show(x.float(), x) if kind.casts else x
        x = show(self.conv(x), x, self.conv.weight, self.conv.bias) if kind.convolves else x
        y = show(self.norm(x), x, self.norm.weight, self.norm.bias, getattr(self.norm, "running_mean", None))
        if kind.adds:
            y = y.add_(given) if kind.adds == "into" else half.add_(y) if kind.adds == "onto" else given + y
            show(y, x, given)
        y = show(kind.activation(y), y)
        y = show(y.to(kind.dtype), y)
        return y.permute(0, 3, 1, 2) if kind.norm is LayerNorm else y


class Program(nn.Module):
    def __init__(self, kind, seed, blocks=3):
        super().__init__()
        torch.manual_seed(seed)
        self.blocks = nn.ModuleList(Block(kind) for _ in range(blocks))
        layout = torch.channels_last if kind.channels_last else torch.contiguous_format
        shape = 2 + seed // 16 % 4, CHANNELS, 2 + seed % 16, 8 * (1 + seed // 64)
        self.x, self.dy = (torch.randn(shape).to(DEVICE, kind.dtype, memory_format=layout) for _ in range(2))
        self.to(DEVICE)

    def step(self, mode="train", show=None):
        """All that the step computed, and all that was seen of it."""
        show = show or Meddler()
        self.zero_grad(), self.train(mode not in ("evaluate", "infer"))
        x = self.x.clone().requires_grad_()
        with torch.inference_mode() if mode == "infer" else contextlib.nullcontext():
            y = x * 1
            for block in self.blocks:
                if mode in ("checkpoint", "reentrant"):
                    y = show(checkpoint(block, y, Meddler(), use_reentrant=mode == "reentrant"))
                else:
                    y = block(y, show)
            loss = (y * self.dy).sum()
            if mode == "twice":
                loss = torch.autograd.grad(loss, x, create_graph=True)[0].square().mean()
            if mode != "infer":
                loss.backward()
            seen = show.finish()
        return [
            y.detach(),
            x.grad,
            *(each.grad for each in self.parameters()),
            *map(torch.clone, self.buffers()),
            *seen,
        ]
