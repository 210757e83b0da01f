"""The public matmul against NumPy in float64, with every kind of tensor."""

import numpy as np
import pytest
import torch

import autotuned as at
from tests.support import programs, reference, rocm
from tests.support.plans import assert_close, product_tolerance, rounded
from tests.support.problems import pick, random_matmul


class Product:
    """Operands for a problem, laid out as it says, with their float64 result."""

    def __init__(self, kind, rng, problem, arrangement="first"):
        self.kind, self.problem, self.operands = kind, problem, []
        values = [rounded(rng.normal(0, problem.k**-0.25, shape), problem.dtype) for shape in (problem.a, problem.b)]
        for matrix, transposed in zip(values, (problem.transpose_a, problem.transpose_b), strict=True):
            tensor = kind.make(matrix.swapaxes(-1, -2) if transposed else matrix, problem.dtype, arrangement)
            self.operands.append(tensor.swapaxes(-1, -2) if transposed else tensor)
        if problem.bias:
            values.append(rounded(rng.normal(0, 1, problem.n), problem.dtype))
            self.operands.append(kind.make(values[-1], problem.dtype, arrangement))
        self.expected = reference.matmul(*values)

    def check(self, result, label=""):
        p = self.problem
        tolerance = product_tolerance(abs(self.expected) + p.bias, p.dtype, p.allow_tf32, p.k)
        assert_close(self.kind.values(result, p.dtype), self.expected, tolerance, f"{label} on {p}")


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


@pytest.mark.parametrize("arrangement", ["first", "misaligned", "every other", "axes reversed"])
def test_random_products(kind, rng, arrangement):
    for _ in range(20):
        product = Product(kind, rng, random_matmul(rng, dtype=pick(rng, *kind.dtypes)), arrangement)
        product.check(at.matmul(*product.operands))


def test_out_is_filled_and_returned_however_it_lies(kind, rng):
    product = Product(kind, rng, at.MatmulProblem(a=(3, 5, 16), b=(16, 24), bias=True))
    for arrangement in ("first", "misaligned", "axes reversed"):
        out = kind.make(np.zeros((3, 5, 24)), arrangement=arrangement)
        assert at.matmul(*product.operands, out=out) is out
        product.check(out, arrangement)


def test_a_transposed_view_is_its_own_problem(kind, rng):
    problem = at.MatmulProblem(a=(2, 6, 8), b=(8, 4), transpose_a=True, transpose_b=True)
    at.matmul(*Product(kind, rng, problem).operands)
    assert [str(problem) in text for text in at.choices()] == [True]


SEARCHED = {
    "a linear layer": {"a": (2, 96, 256), "b": (256, 192), "transpose_b": True, "bias": True},
    "a long sum": {"a": (24, 40_000), "b": (40_000, 16), "transpose_a": True},
    "odd sizes": {"a": (301, 147), "b": (147, 65), "bias": True},
    "a shared left side": {"a": (32, 27), "b": (5, 27, 49)},
    "one row": {"a": (1, 512), "b": (512, 256), "bias": True},
    "one column": {"a": (256, 512), "b": (512, 1)},
    "one column and a bias": {"a": (3, 40, 64), "b": (3, 64, 1), "bias": True},
}


@pytest.mark.parametrize("name", SEARCHED)
def test_all_that_a_search_finds_is_right(kind, rng, name):
    problem = at.MatmulProblem(**SEARCHED[name], dtype="float16")
    handle, product = at.Handle(kind.device), Product(kind, rng, problem)
    results = handle.find(problem)
    assert results
    for result in results:
        product.check(handle.execute(problem, *product.operands, candidate=result), result.name)


def test_float32_keeps_its_bits_unless_tf32_is_allowed(kind):
    at.set_flags({"FLAGS_use_autotune": True})
    a, identity = np.full((256, 256), 1 + 2.0**-15), np.eye(256)
    operands = kind.make(a), kind.make(identity)
    assert (kind.values(at.matmul(*operands), "float32") == a).all()
    assert_close(kind.values(at.matmul(*operands, allow_tf32=True), "float32"), a, 2.0**-10)


def test_parts_of_a_16_bit_sum_are_kept_in_float32(kind):
    """Each half of the sum overflows float16."""
    problem = at.MatmulProblem(a=(16, 1 << 15), b=(1 << 15, 16), dtype="float16")
    a, b = np.full(problem.a, 64.0), np.full(problem.b, 64.0)
    b[1 << 14 :] *= -1
    handle, operands = at.Handle(kind.device), (kind.make(a, "float16"), kind.make(b, "float16"))
    for result in handle.find(problem):
        assert not kind.values(handle.execute(problem, *operands, candidate=result), "float16").any(), result.name


def test_another_process_runs_the_winner_without_a_search():
    problem = at.MatmulProblem(a=(64, 4096), b=(4096, 32), bias=True)
    winner = at.Handle().find(problem)[0].name
    program = """
        import torch
        a, b, bias = (torch.ones(shape, device=at.Handle().device) for shape in [(64, 4096), (4096, 32), 32])
        print(json.dumps([at.matmul(a, b, bias).unique().tolist(), list(at.choices().values())]))
    """
    assert programs.run(program, AUTOTUNED_FROZEN="1") == [[4097], [winner]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_product_first_met_during_graph_capture():
    a, b, bias = (torch.ones(shape, device="cuda", dtype=torch.bfloat16) for shape in [(40, 64), (64, 72), 72])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = at.matmul(a, b, bias)
    a *= 2
    graph.replay()
    assert (result == 129).all()


def test_empty_products(kind):
    for a, b in [((0, 3), (3, 2)), ((2, 0), (0, 3)), ((0, 2, 3), (3, 4))]:
        result = at.matmul(kind.make(np.ones(a)), kind.make(np.ones(b)))
        assert np.array_equal(kind.values(result, "float32"), np.ones(a) @ np.ones(b))


SQUARE = ones(3, 3)
BAD_CALLS = {
    "as many columns as b has rows": lambda: at.matmul(ones(2, 3), ones(4, 2)),
    "same batch size": lambda: at.matmul(ones(2, 3, 3), ones(4, 3, 3)),
    r"b has shape \(3,\); it needs 2 to 3 dimensions": lambda: at.matmul(SQUARE, ones(3)),
    "a has shape .* 2 to 3 dimensions": lambda: at.matmul(ones(2, 2, 3, 3), SQUARE),
    r"bias has shape \(2,\)": lambda: at.matmul(SQUARE, SQUARE, ones(2)),
    "with no columns": lambda: at.matmul(ones(2, 0), ones(0, 3), ones(3)),
    "b has dtype float64": lambda: at.matmul(SQUARE, ones(3, 3, dtype=np.float64)),
    "a has dtype int32": lambda: at.matmul(ones(3, 3, dtype=np.int32), SQUARE),
    "b is a NoneType": lambda: at.matmul(SQUARE, None),
    "out overlaps a": lambda: at.matmul(SQUARE, ones(3, 3), out=SQUARE),
    "allow_tf32 is 'yes'": lambda: at.matmul(SQUARE, SQUARE, allow_tf32="yes"),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_input(message):
    with pytest.raises((at.ArgumentError, at.ArgumentTypeError), match=message):
        BAD_CALLS[message]()


def test_an_amd_gpu_says_that_it_has_no_matmul(monkeypatch, tmp_path_factory):
    rocm.select(monkeypatch, rocm.compiled(tmp_path_factory))
    with pytest.raises(at.BackendError, match="rocm:0 has no matmul"):
        at.Handle("rocm:0").find(at.MatmulProblem(a=(2, 3), b=(3, 4)))
