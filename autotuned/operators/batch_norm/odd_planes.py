"""The batch norms that MIOpen gets wrong, whether we call it or PyTorch does."""

import math

from autotuned.operators.batch_norm.problem import BatchNormProblem

VECTOR = 4  # MIOpen's kernel for large planes reads this many elements at once.


def sums(problem: BatchNormProblem) -> bool:
    return problem.direction == "backward" or bool(problem.training)


def misreads(problem: BatchNormProblem) -> bool:
    """Whether MIOpen's heuristic picks a kernel whose last vector of a plane reaches into the next channel.

    No check could be relied on to notice: in a large batch, the stray terms are lost in a long sum's tolerance.
    """
    batch, plane = problem.input[0], math.prod(problem.input[2:])
    if problem.channels_last or plane % VECTOR == 0 or not sums(problem):
        return False
    if problem.direction == "forward":
        return plane >= 4096
    return plane > 1024 or (plane > 512 and batch >= 32) or (60 < plane < 200 and problem.dtype == "float16")
