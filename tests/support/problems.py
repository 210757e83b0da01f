"""Seeded random computations with odd sizes. Any keyword fixes that field."""

from autotuned.core.epilogue import ACTIVATIONS, Epilogue
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.conv.convolution import DIRECTIONS, Convolution
from autotuned.operators.matmul.problem import MatmulProblem
from autotuned.operators.max_pool.problem import MaxPoolProblem

DTYPES = ("float32", "float16", "bfloat16", "float64")


def pick(rng, *options):
    return options[rng.integers(len(options))]


def random_epilogue(rng, **fixed):
    """One that does something."""
    flags = {name: pick(rng, False, True) for name in ("bias", "side_input", "scaled")}
    epilogue = Epilogue(**flags | {"activation": pick(rng, None, *ACTIVATIONS)} | fixed)
    return epilogue or random_epilogue(rng, **fixed)


def random_convolution(rng, rank=None, **fixed):
    """Dense, grouped or depthwise, with no epilogue unless given; the padding after an axis may be negative."""
    rank = rank or pick(rng, 1, 2, 2, 3)
    groups, inner, filters = pick(
        rng,
        (1, pick(rng, 1, 3, 5, 17), pick(rng, 1, 2, 7, 19)),
        (1, pick(rng, 8, 16, 24), pick(rng, 8, 16, 32)),
        (pick(rng, 2, 3), pick(rng, 1, 3, 8), pick(rng, 2, 5, 8)),
        (pick(rng, 3, 8, 16, 20), 1, 1),
    )
    pointwise = rng.random() < 0.15
    axes = []
    while len(axes) < rank:
        taps = 1 if pointwise else pick(rng, 1, 2, 3, 3, 5 if rank < 3 else 3)
        size, stride, dilation = int(rng.integers(1, (40, 18, 9)[rank - 1])), pick(rng, 1, 1, 2, 3), pick(rng, 1, 1, 2)
        before = 0 if pointwise else pick(rng, 0, taps // 2, taps // 2, taps)
        after = before + pick(rng, 0, 0, 0, 0, 1, -1)
        positions = (size + before + after - dilation * (taps - 1) - 1) // stride + 1
        if positions > 0:
            axes.append((size, taps, positions, stride, before, dilation))
    sizes, taps, positions, stride, padding, dilation = zip(*axes, strict=True)
    batch = pick(rng, 1, 2, 3, 5)
    fields = {
        "direction": pick(rng, *DIRECTIONS),
        "x": (batch, groups * inner, *sizes),
        "w": (groups * filters, inner, *taps),
        "y": (batch, groups * filters, *positions),
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
        "dtype": pick(rng, *DTYPES),
        "channels_last": pick(rng, False, True),
        "allow_tf32": False,
    }
    return Convolution(**fields | fixed)


def random_batch_norm(rng, ndim=None, **fixed):
    ndim = ndim or pick(rng, 2, 3, 4, 4, 5)
    spatial = [int(rng.integers(1, (70, 15, 7)[ndim - 3])) for _ in range(ndim - 2)]
    fields = {
        "input": (pick(rng, 3, 4, 7), pick(rng, 1, 3, 8, 16, 19, 40), *spatial),
        "dtype": pick(rng, *DTYPES),
        "layout": pick(rng, "NCHW", "NHWC"),
        "direction": pick(rng, "forward", "backward"),
        "training": pick(rng, False, True, True),
        **{name: pick(rng, False, True, True) for name in ("weight", "bias", "running_stats")},
    } | fixed
    return BatchNormProblem(**fields | {"running_stats": fields["running_stats"] or not fields["training"]})


def random_matmul(rng, **fixed):
    m, n, k = (pick(rng, 1, 3, 8, 17, 64, 101) for _ in range(3))
    batch = (pick(rng, 1, 2, 5),)
    fields = {
        "a": (*pick(rng, (), batch), m, k),
        "b": (*pick(rng, (), batch), k, n),
        "dtype": pick(rng, *DTYPES),
        **{name: pick(rng, False, True) for name in ("transpose_a", "transpose_b", "bias")},
    }
    return MatmulProblem(**fields | fixed)


def random_max_pool(rng, **fields):
    window, stride = [((3, 3), (2, 2)), ((2, 2), (2, 2)), ((5, 4), (1, 3)), ((1, 2), (3, 1))][rng.integers(4)]
    drawn = {
        "input": (rng.choice([1, 3]), rng.choice([2, 3, 12, 16]), *(size + rng.integers(20) for size in window)),
        "window": window,
        "stride": stride,
        "padding": tuple(rng.integers(size // 2 + 1) for size in window),
        "ceil_mode": rng.random() < 0.5,
        "dtype": str(rng.choice(DTYPES)),
        "layout": str(rng.choice(["NCHW", "NHWC"])),
    }
    return MaxPoolProblem(**drawn | fields)
