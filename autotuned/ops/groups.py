"""The built-in operators, by the name of their group. Any other group is a user's `tunable` function."""

from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.conv_problem import ConvProblem
from autotuned.ops.layer_norm_problem import LayerNormProblem
from autotuned.ops.matmul_problem import MatmulProblem
from autotuned.ops.max_pool_problem import MaxPoolProblem
from autotuned.ops.problem import Problem

PROBLEM_TYPES: dict[str, type[Problem]] = {
    kind.group: kind for kind in (ConvProblem, BatchNormProblem, MatmulProblem, MaxPoolProblem, LayerNormProblem)
}
