"""The public convolutions against torch.nn.functional in float64, with every kind of tensor."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import autotuned as at
from autotuned.base.layout import dense_strides, same_memory
from autotuned.core.epilogue import ACTIVATIONS
from autotuned.operators.conv.convolution import DIRECTIONS
from tests.support import reference
from tests.support.kinds import ARRANGEMENTS
from tests.support.plans import assert_close, product_tolerance, rounded
from tests.support.problems import pick

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


class Layer:
    """A random layer, with what PyTorch computes for it."""

    def __init__(self, kind, rng, transposed=False, padding=None):
        self.kind, self.rng, self.dtype = kind, rng, pick(rng, *kind.dtypes)
        rank, groups = pick(rng, 1, 2, 2, 3), pick(rng, 1, 1, 2, 8)
        inner, filters = pick(rng, 1, 3, 8), pick(rng, 1, 2, 8)

        def per_axis(*options):
            return tuple(pick(rng, *options) for _ in range(rank))

        stride, dilation, taps = (
            per_axis(1) if padding == "same" else per_axis(1, 2, 3),
            per_axis(1, 2),
            per_axis(1, 2, 3),
        )
        self.options = {
            "stride": stride,
            "padding": padding or per_axis(0, 1, 2),
            "dilation": dilation,
            "groups": groups,
        }
        if transposed:
            self.options["output_padding"] = tuple(
                int(rng.integers(max(pair))) for pair in zip(stride, dilation, strict=True)
            )
        w_shape = (groups * inner, filters, *taps) if transposed else (groups * filters, inner, *taps)
        self.terms = math.prod(taps) * inner
        self.x = self.draw((pick(rng, 1, 2, 3), groups * inner, *per_axis(5, 6, 9)), self.terms**-0.25)
        self.w = self.draw(w_shape, self.terms**-0.25)
        self._leaves = [torch.tensor(values, requires_grad=True) for values in (self.x, self.w)]
        self._y = getattr(F, f"conv{'_transpose' * transposed}{rank}d")(*self._leaves, **self.options)
        self.y = self._y.detach().numpy()
        self.options["allow_tf32"] = False

    def gradients(self, dy):
        return [each.numpy() for each in torch.autograd.grad(self._y, self._leaves, torch.from_numpy(dy))]

    def draw(self, shape, deviation=1):
        return rounded(self.rng.normal(0, deviation, shape), self.dtype)

    def give(self, values):
        return self.kind.make(values, self.dtype, pick(self.rng, *ARRANGEMENTS))

    def check(self, function, arguments, wanted, size=1, **more):
        """`size` bounds the terms that make the result. Half of the calls pass `out`."""
        out = pick(self.rng, None, self.give(np.full(wanted.shape, math.nan)))
        got = function(*arguments, **self.options, **more, out=out)
        assert out is None or got is out
        tolerance = product_tolerance(abs(wanted) + size + wanted.std(), self.dtype, False, self.terms)
        label = f"x={self.x.shape} w={self.w.shape} {self.dtype} {self.options} {at.choices()}"
        assert_close(self.kind.values(got, self.dtype), wanted, tolerance, label)


def rounds(kind, on_cpu):
    """A GPU may have to compile for each."""
    return range(on_cpu if kind.device == "cpu" else on_cpu // 4)


@pytest.mark.parametrize("padding", [None, "same", "valid"])
def test_all_three_directions(kind, rng, padding):
    for _ in rounds(kind, 20):
        layer = Layer(kind, rng, padding=padding)
        dy = layer.draw(layer.y.shape, 0.25)
        dx, dw = layer.gradients(dy)
        layer.check(at.conv, map(layer.give, (layer.x, layer.w)), layer.y)
        layer.check(at.conv_backward_data, (layer.give(dy), layer.give(layer.w), dx.shape), dx)
        layer.check(at.conv_backward_weight, (layer.give(dy), layer.give(layer.x), dw.shape), dw)


def test_transposed(kind, rng):
    for _ in rounds(kind, 40):
        layer = Layer(kind, rng, transposed=True)
        bias = pick(rng, None, layer.draw(layer.y.shape[1]))
        tensors = [layer.give(values) for values in (layer.x, layer.w, bias) if values is not None]
        layer.check(at.conv_transpose, tensors, reference.epilogue(layer.y, bias))


@pytest.mark.parametrize("activation", [None, *ACTIVATIONS])
def test_fused(kind, rng, activation):
    for _ in rounds(kind, 12):
        layer = Layer(kind, rng)
        extras = {"bias": layer.draw(layer.y.shape[1]), "side_input": layer.draw(layer.y.shape, 3)}
        extras = {name: values for name, values in extras.items() if pick(rng, False, True)}
        given = {name: layer.give(values) for name, values in extras.items()}
        # The second call finds the first one's plan, and must not get its numbers.
        for scale in (pick(rng, 1, 3), pick(rng, 1.0, -2.5, 0.0)):
            scalars = {"scale": scale, "side_scale": rng.uniform(-1, 1), "leaky_slope": rng.uniform(-0.5, 0.5)}
            wanted = reference.epilogue(layer.y, **extras, activation=activation, **scalars)
            tensors = map(layer.give, (layer.x, layer.w))
            layer.check(at.conv, tensors, wanted, 8, activation=activation, **given, **scalars)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("transposed", [False, True])
def test_every_candidate_that_find_returns_runs_in_the_workspace_that_it_names(kind, rng, transposed, direction):
    layer, handle = Layer(kind, rng, transposed), at.Handle(kind.device)
    fields = {"input": layer.x.shape, "weight": layer.w.shape, "dtype": layer.dtype, "transposed": transposed}
    problem = at.ConvProblem(**fields, **layer.options, direction=direction, layout=pick(rng, "NCHW", "NHWC"))
    dy = layer.draw(layer.y.shape, 0.25)
    dx, dw = layer.gradients(dy)
    cases = ((layer.x, layer.w, layer.y), (dy, layer.w, dx), (dy, layer.x, dw))
    *operands, wanted = cases[DIRECTIONS.index(direction)]
    layer.options = {}
    results = handle.find(problem)
    assert results
    for result in results[:6]:
        workspace = kind.make(np.zeros(-(-handle.workspace_size(problem, result) // 4)))
        layer.check(
            handle.execute, (problem, *map(layer.give, operands)), wanted, candidate=result, workspace=workspace
        )


@pytest.mark.parametrize("arrangement", ["first", "last"])
def test_results_have_the_callers_layout(kind, arrangement):
    x, w = kind.make(np.ones((2, 4, 5, 5)), arrangement=arrangement), kind.make(np.ones((4, 4, 3, 3)))
    y = at.conv(x, w)
    gradients = at.conv_backward_data(y, w, x.shape), at.conv_backward_weight(y, x, w.shape)
    for result in (y, *gradients, at.conv_transpose(x, w), at.batch_norm(x, None, None, training=True)[0]):
        assert same_memory(result.shape, kind.strides(result), dense_strides(result.shape, arrangement == "last"))


def test_an_empty_batch_gives_empty_results_and_a_zero_weight_gradient(kind):
    x, w = kind.make(np.ones((0, 4, 5, 5))), kind.make(np.ones((6, 4, 3, 3)))
    y = at.conv(x, w, kind.make(np.ones(6)))
    assert kind.values(y, "float32").shape == (0, 6, 3, 3)
    assert at.conv_backward_data(y, w, x.shape).shape == x.shape
    assert at.conv_transpose(y, w).shape == x.shape
    for out in (None, kind.make(np.ones(w.shape))):
        dw = at.conv_backward_weight(y, x, w.shape, out=out)
        np.testing.assert_array_equal(kind.values(dw, "float32"), np.zeros(w.shape))


def test_infinities_and_nans_reach_the_results_that_read_them(kind):
    x = np.ones((2, 8, 20))
    x[0, 0, 0], x[1, 3, -1] = math.inf, math.nan
    y = at.conv(kind.make(x), kind.make(np.ones((8, 8, 3))), allow_tf32=False)
    assert not np.isfinite(kind.values(y, "float32")[[0, 1], :, [0, -1]]).any()


@pytest.mark.parametrize(
    "view",
    [
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        lambda x: x[:, ::-1, ::-1],
        lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
        lambda x: torch.from_numpy(x)[:, :1].expand(x.shape),
        lambda x: torch.from_numpy(x).requires_grad_(),
        lambda x: torch.complex(*[torch.from_numpy(x)] * 2).conj().imag,
    ],
    ids=["read-only", "one byte off", "backwards", "broadcast", "expanded", "requires grad", "lazily negated"],
)
def test_unusual_views_are_read_as_they_print(rng, view):
    x, w = (view(rng.normal(size=shape).astype(np.float32)) for shape in ((2, 4, 6, 6), (8, 4, 3, 3)))
    wanted = F.conv2d(torch.tensor(x.tolist()), torch.tensor(w.tolist()))
    np.testing.assert_allclose(at.conv(x, w).tolist(), wanted, atol=1e-4)
