"""Random calls of the light operators, and running them on our kernels whatever their size."""

import contextlib
import functools
import math
import types

import torch
import torch.nn.functional as F

import autotuned.torch
from autotuned.core.operator import Operator
from autotuned.devices.registry import get_device
from autotuned.dropin import install
from autotuned.dropin.kernel import Kernel
from autotuned.dropin.platform import CPU, GPU
from autotuned.operators.registry import OPERATORS
from tests.support.emulated_gpu import emulated_gpu

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
DTYPES = [torch.bfloat16, torch.float16, torch.float32]
_SIZES = [1, 2, 3, 5, 7, 8, 12, 16, 24, 33]


@contextlib.contextmanager
def light_operators(monkeypatch, *groups, least_bytes=0):
    """The drop-in takes their calls of any size, and no other operator's. Without a GPU, it does so on the CPU."""
    autotuned.torch.enable(), autotuned.torch.disable()  # lists the kernels
    usual, module_for = list(install._kernels), Operator._module_for
    listed = install.kernels_of([OPERATORS[group] for group in groups], [GPU])
    install._kernels[:] = [
        Kernel(
            number,
            each.operator,
            GPU if HAS_GPU else CPU,
            each.aten._replace(light=each.aten.light._replace(least_bytes=least_bytes)),
        )
        for number, each in enumerate(listed)
    ]

    def emulated(operator, device):
        if "cpu" in operator.platforms:
            return module_for(operator, device)
        cuda = operator.module("cuda")
        return types.SimpleNamespace(families=lambda _: cuda.families(emulated_gpu()))

    with monkeypatch.context() as patch:
        if not HAS_GPU:
            patch.setattr(Operator, "_module_for", emulated)
            patch.setattr(emulated_gpu(), "families_by_operator", {}, raising=False)
            patch.setitem(vars(get_device("cpu")), "families_by_operator", {})
        try:
            yield
        finally:
            autotuned.torch.disable()
            install._kernels[:] = usual


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _shape(rng, rank, most=6000):
    while math.prod(shape := [_pick(rng, _SIZES) for _ in range(rank)]) > most:
        pass
    return shape


def _tensor(rng, shape, dtype, permuted=0.0, gaps=0.0):
    """The last two are the chances of its axes being shuffled in memory, and of each being cut out of a longer one."""
    order = rng.permutation(len(shape)).tolist() if rng.random() < permuted else list(range(len(shape)))
    whole = [shape[axis] + _pick(rng, [1, 8]) * (rng.random() < gaps) for axis in order]
    tensor = torch.tensor(rng.normal(size=whole), dtype=dtype, device=DEVICE)[
        tuple(slice(shape[axis]) for axis in order)
    ]
    return tensor.permute([order.index(axis) for axis in range(len(shape))])


def _images(rng, rank, least=1, channels=None):
    sizes = [max(size, least) for size in _shape(rng, rank, 600)]
    x = _tensor(rng, [_pick(rng, [1, 2, 3]), channels or _pick(rng, [2, 3, 8, 12]), *sizes], _pick(rng, DTYPES))
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if rng.random() < 0.5 else x


# Each returns a function and its tensors.


def elementwise(rng):
    shape, dtype = _shape(rng, rng.integers(1, 6)), _pick(rng, DTYPES)
    other = [size if rng.random() < 0.7 else 1 for size in shape[rng.integers(len(shape)) * (rng.random() < 0.3) :]]
    a, b = _tensor(rng, shape, dtype, 0.4, 0.2), _tensor(rng, other, _pick(rng, [dtype, dtype, *DTYPES]), 0.3, 0.2)
    name = _pick(rng, ["copy_", "copy_", "copy_", "add", "add_", "sub", "mul", "mul_", "div"])
    return getattr(torch.Tensor, name), ([a, b] if name.endswith("_") or rng.random() < 0.7 else [b, a])


def cat(rng):
    shape, dtype = _shape(rng, rng.integers(1, 5), 1500), _pick(rng, DTYPES)
    axis = int(rng.integers(len(shape)))
    shapes = [[*shape[:axis], _pick(rng, [8, 16]), *shape[axis + 1 :]] for _ in range(rng.integers(1, 9))]
    return lambda *tensors: torch.cat(tensors, axis - len(shape)), [
        _tensor(rng, each, dtype, 0.2, 0.1) for each in shapes
    ]


def reduction(rng):
    shape = [max(size, 2) for size in _shape(rng, 3, 3000)]
    shape[rng.integers(3)] *= _pick(rng, [1, 1, 10, 64])
    axes, x = _pick(rng, [[0], [1], [-1], [0, 1], [1, 2], [0, 2]]), _tensor(rng, shape, _pick(rng, DTYPES), 0.1, 0.1)
    options = {"dim": axes, "keepdim": bool(rng.integers(2)), "dtype": _pick(rng, [None, None, torch.float32])}
    return functools.partial(_pick(rng, [torch.sum, torch.mean]), **options), [x]


def group_norm(rng):
    groups = _pick(rng, [1, 2, 4])
    shape = [_pick(rng, [1, 3]), groups * _pick(rng, [1, 3, 5]), _pick(rng, [3, 8, 40]), _pick(rng, [4, 7, 136])]
    x = _tensor(rng, shape, _pick(rng, DTYPES))
    vectors = [_tensor(rng, shape[1:2], x.dtype) for _ in range(_pick(rng, [0, 2, 2]))]
    return lambda x, *vectors: F.group_norm(x, groups, *vectors, eps=0.01), [x, *vectors]


def upsampling(rng):
    rank, options = int(rng.integers(1, 4)), {}
    if rng.random() < 0.6:
        options = {"mode": ("linear", "bilinear", "trilinear")[rank - 1], "align_corners": bool(rng.integers(2))}
    # Elsewhere the rounding of a position may pick another pixel on a CPU than on a GPU.
    if rng.random() < 0.5 and (options or HAS_GPU):
        options["size"] = _shape(rng, rank, 2000)
    else:
        options["scale_factor"] = _pick(rng, [0.5, 2, 3, 4, *[0.7, 1.7, 2.3] * (bool(options) or HAS_GPU)])
    return functools.partial(F.interpolate, **options), [_images(rng, rank, 2)]


def _geometry(rng, rank, longest):
    window = rng.integers(1, longest + 1, rank)
    options = {"kernel_size": window, "stride": rng.integers(1, 4, rank), "padding": rng.integers(window // 2 + 1)}
    return {name: values.tolist() for name, values in options.items()} | {"ceil_mode": bool(rng.integers(2))}


def average_pool(rng):
    rank = int(rng.integers(2, 4))
    if rng.random() < 0.5:
        sizes = rng.integers(2, 10, rank).tolist()
        return functools.partial(getattr(F, f"adaptive_avg_pool{rank}d"), output_size=sizes), [_images(rng, rank)]
    options = _geometry(rng, rank, 6) | {"count_include_pad": bool(rng.integers(2))}
    x = _images(rng, rank, 6)
    return functools.partial(getattr(F, f"avg_pool{rank}d"), **options), [x if HAS_GPU or rank == 2 else x.float()]


def padding(rng):
    rank = int(rng.integers(1, 4))
    x, sides = _images(rng, rank, 4), rng.integers(4, size=2 * rank).tolist()
    return functools.partial(F.pad, pad=sides, mode=_pick(rng, ["reflect", "replicate"])), [
        x[0] if rng.random() < 0.2 else x
    ]


def max_pool3d(rng):
    return functools.partial(F.max_pool3d, **_geometry(rng, 3, 3)), [_images(rng, 3, 3)]


def log_softmax(rng):
    x = 5 * _tensor(rng, [_pick(rng, [1, 3]), _pick(rng, [4096, 4099, 5002, 20000])], _pick(rng, DTYPES))
    return functools.partial(F.log_softmax, dim=-1), [x]


def matmul(rng):
    (m, n, k), dtype, batch = _shape(rng, 3), _pick(rng, DTYPES), [3] * (rng.random() < 0.3)
    a, b = (_tensor(rng, [*batch, *sizes], dtype) for sizes in ((m, k), (k, n)))
    a, b = (each.mT.contiguous().mT if rng.random() < 0.5 else each for each in (a, b))
    return (torch.matmul, [a, b]) if batch or rng.random() < 0.5 else (torch.addmm, [_tensor(rng, [n], dtype), a, b])


def matmul_into(rng):
    function, tensors = matmul(rng)
    function = function if function is torch.addmm else torch.bmm if tensors[0].ndim == 3 else torch.mm

    def call(*tensors):
        assert function(*tensors[:-1], out=tensors[-1]) is tensors[-1]
        return tensors[-1]

    return call, [*tensors, _tensor(rng, function(*tensors).shape, tensors[0].dtype, 0.1, 0.1)]


# By group: its makers of calls, and whether they have a backward pass of its own.
CALLS = {
    "aten::elementwise": ([elementwise], False),
    "aten::cat": ([cat], False),
    "aten::reduction": ([reduction], False),
    "aten::group_norm": ([group_norm], True),
    "aten::resample": ([upsampling, average_pool, padding], True),
    "aten::max_pool3d": ([max_pool3d], True),
    "aten::log_softmax": ([log_softmax], True),
    "matmul": ([matmul, matmul_into], False),
}
