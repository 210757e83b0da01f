"""A matmul in cuBLASLt's terms, where matrices lie column by column: out.T = b.T @ a.T."""

from typing import NamedTuple

from autotuned.core.epilogue import FIRST, SECOND
from autotuned.operators.matmul.problem import MatmulProblem

PLAIN = "plain"
SWAPPED = "swapped"  # out = a @ b: a result of one row or column is its own transpose
UNFUSED = "unfused"  # a second kernel adds the bias


class Factor(NamedTuple):
    slot: int
    rows: int
    columns: int
    transposed: bool  # its rows are contiguous, and not its columns
    batched: bool

    @property
    def stored(self) -> tuple[int, int]:
        """The length of its contiguous runs, and how many they are."""
        return (self.columns, self.rows) if self.transposed else (self.rows, self.columns)

    def flipped(self) -> "Factor":
        return Factor(self.slot, self.columns, self.rows, not self.transposed, self.batched)


class Gemm(NamedTuple):
    left: Factor
    right: Factor
    batch: int
    bias: bool  # one value for each row of the result


def gemms(problem: MatmulProblem) -> dict[str, Gemm]:
    """The forms in which `problem` can be posed, the likeliest first."""
    m, n, k, batch = problem.m, problem.n, problem.k, problem.batch
    # A vector lies the same either way. As one long run it is aligned, where runs of one element are not.
    transpose_a = m > 1 and (problem.transpose_a or k == 1)
    transpose_b = k > 1 and (problem.transpose_b or n == 1)
    if len(problem.b) == 2 and (k == 1 or not transpose_a):
        m, batch = batch * m, 1
    left = Factor(SECOND, n, k, transpose_b, len(problem.b) == 3)
    right = Factor(FIRST, k, m, transpose_a, len(problem.a) == 3)
    plain, swapped = Gemm(left, right, batch, problem.bias), Gemm(right.flipped(), left.flipped(), batch, False)
    if problem.bias:
        return {PLAIN: plain, UNFUSED: swapped if n == 1 else plain._replace(bias=False)}
    if n == 1:
        return {SWAPPED: swapped, PLAIN: plain}
    return {PLAIN: plain, SWAPPED: swapped} if m == 1 else {PLAIN: plain}
