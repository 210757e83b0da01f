"""Finding chains in the graph that Dynamo has traced, where calls are still as the program wrote them.

A chain's calls follow each other directly, and nothing else uses their results. So nothing can change its inputs or
the thread's modes in between, and one call can take their place.
"""

import inspect
import operator
import re
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch._functorch import config as partitioning
from torch._subclasses import FakeTensor
from torch.fx import Graph, Node

from autotuned.base.dtypes import NEGLIGIBLE
from autotuned.base.errors import ArgumentError, ArgumentTypeError
from autotuned.base.layout import dense_strides
from autotuned.operators.chain.inductor.operators import chain_of
from autotuned.operators.chain.problem import LARGE_BYTES, ChainProblem

_VECTORS = ("running_mean", "running_var", "weight", "bias")
_TRANSFORMS = re.compile("_increment_nesting|_dual")  # our operators have no rules for vmap or forward gradients


def _spellings(*names: str) -> dict[Any, str]:
    """Each function and method of these names, in place or not."""
    spelled = [(name, f"{name}{ending}") for name in names for ending in ("", "_")]
    return {getattr(owner, text, text): name for name, text in spelled for owner in (None, torch, F)}


_ADDS = {operator.add, operator.iadd, *_spellings("add")}
_ACTIVATIONS = _spellings("relu", "relu6", "hardtanh", "leaky_relu", "silu", "hardswish", "gelu")
_CONVOLUTIONS = {F.conv2d, F.conv3d}
_READERS = {*_CONVOLUTIONS, F.max_pool2d, F.max_pool3d}


class Match(NamedTuple):
    nodes: list[Node]
    arguments: tuple[Any, ...]  # of the operator that takes their place
    chain: ChainProblem  # the forward pass
    device: torch.device


def matches(graph: Graph) -> list[Match]:
    """Only those whose input and result are in memory anyway, so that Inductor loses no fusion around them."""
    # A chain that is run again, to save memory, would find its running statistics changed.
    recomputes = partitioning.activation_memory_budget < 1 or partitioning.aggressive_recomputation
    if recomputes or any(_TRANSFORMS.search(str(node.target)) for node in graph.nodes if node.op == "call_function"):
        return []
    # A longer stack is that of a subgraph, such as a checkpointed block.
    outermost = (node for node in reversed(graph.nodes) if len(node.meta.get("source_fn_stack", ())) <= 1)
    found = filter(None, (_match(node) for node in outermost if node.target is F.batch_norm))
    return [match for match in found if any(user.target in _READERS for user in match.nodes[-1].users)]


def _example(node: Any) -> Any:
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    return value if type(value) is FakeTensor and all(type(size) is int for size in value.shape) else None


def _match(norm: Node) -> Match | None:
    call = inspect.signature(F.batch_norm).bind(*norm.args, **norm.kwargs)
    call.apply_defaults()
    given, x = call.arguments, _example(call.arguments["input"])
    if x is None or not _is_taken(given, x) or not getattr(_example(norm), "requires_grad", False):
        return None
    nodes, other, activation, leak = [norm], None, None, 0.0
    if (add := _next_link(norm)) and (other := _residual(add, norm, x)):
        nodes.append(add)
    link = _next_link(nodes[-1])
    if link and (found := _activation(link, nodes[-1])) and (not other or found[0] == "relu"):
        nodes, (activation, leak) = [*nodes, link], found
    try:
        chain = chain_of(x, activation, adds=bool(other))
    except (ArgumentError, ArgumentTypeError):
        return None
    scalars = given["momentum"], given["eps"], leak
    return Match(nodes, (given["input"], other, *map(given.get, _VECTORS), activation, *scalars), chain, x.device)


def _is_taken(given: dict[str, Any], x: torch.Tensor) -> bool:
    source, vectors = given["input"], [_example(given[name]) for name in _VECTORS]
    # Inductor would fuse a convolution's bias into the norm.
    if source.target not in _CONVOLUTIONS or [*source.args[2:3], source.kwargs.get("bias")][0] is not None:
        return False
    if any(one is None or one.dtype != torch.float32 or not one.is_contiguous() for one in vectors):
        return False
    is_plain = given["training"] is True and type(given["momentum"]) is type(given["eps"]) is float
    is_large = x.numel() * x.element_size() >= LARGE_BYTES
    return is_plain and given["eps"] >= NEGLIGIBLE and is_large and x.stride() == dense_strides(tuple(x.shape), True)


def _next_link(node: Node) -> Node | None:
    return node.next if list(node.users) == [node.next] else None


def _residual(add: Node, norm: Node, x: torch.Tensor) -> Any:
    """In place, the sum must go to the norm's result, which nothing else can see."""
    if add.target not in _ADDS or add.kwargs or len(add.args) != 2:
        return None
    first, second = add.args
    other = second if first is norm else first if add.target in (operator.add, torch.add, "add") else None
    like = _example(other) if other is not norm else None
    is_alike = like is not None and (like.shape, like.stride(), like.dtype) == (x.shape, x.stride(), x.dtype)
    return other if is_alike else None


def _activation(link: Node, operand: Node) -> tuple[str, float] | None:
    if link.args[:1] != (operand,) or link.all_input_nodes != [operand]:
        return None
    options = [*link.args[1:], *(value for name, value in link.kwargs.items() if name != "inplace")]
    match _ACTIVATIONS.get(link.target), [option for option in options if not isinstance(option, bool)]:
        case (("relu" | "relu6" | "silu" | "hardswish" | "gelu") as name, []):
            return name, 0.0
        case "hardtanh", [0, 6] if len(link.args) > 2:
            return "relu6", 0.0
        case "leaky_relu", [float(leak)]:
            return "leaky_relu", leak
        case "gelu", ["none" | "tanh" as form]:
            return "gelu" if form == "none" else "gelu_tanh", 0.0
    return None
