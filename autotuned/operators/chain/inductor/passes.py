"""Our passes over Inductor's graphs. Their `uuid` is part of its caches' keys, which so never mix ours with others."""

import logging
from pathlib import Path

import torch
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch.fx import Graph, Node

from autotuned.base import settings
from autotuned.dropin.platform import CPU
from autotuned.operators.chain.inductor import contest
from autotuned.operators.chain.inductor.matching import matches
from autotuned.operators.chain.inductor.operators import CHAIN, CHAIN_BACKWARD

_log = logging.getLogger("autotuned")


def _is_repeatable() -> bool:
    return bool(CPU.settings(()).repeatable or settings.get("FLAGS_cudnn_deterministic"))


class _Pass(CustomGraphPass):
    def uuid(self) -> bytes:
        sources = tuple(map(str, sorted(Path(__file__).parent.glob("*.py"))))
        return get_hash_for_files(sources, repr((type(self).__name__, contest.may_search(), _is_repeatable())))


class TakeChains(_Pass):
    """Before autograd."""

    def __call__(self, graph: Graph) -> None:
        found = [] if _is_repeatable() else matches(graph)
        for device in {match.device for match in found}:
            here = [match for match in found if match.device == device]
            try:
                winners = contest.winners({match.chain for match in here}, device)
            except Exception as error:  # Inductor has many ways to fail, and the program asked for none of this
                _log.info("Inductor keeps its batch norms on %s: %s", device, error)
                continue
            # The last come first, so that each one's arguments are still in the graph.
            for match in (match for match in here if match.chain in winners):
                with graph.inserting_after(last := match.nodes[-1]):
                    last.replace_all_uses_with(graph.call_function(CHAIN, match.arguments), propagate_meta=True)
                for node in reversed(match.nodes):
                    graph.erase_node(node)


class AbsorbAdds(_Pass):
    """After autograd, the add of two branches' gradients joins the chain that takes its result."""

    def __call__(self, graph: Graph) -> None:
        for node in graph.find_nodes(op="call_function", target=CHAIN_BACKWARD):
            dy, other, saved, *rest = node.args  # compiled autograd has a graph go through this twice
            is_add = dy.target is torch.ops.aten.add.Tensor and not dy.kwargs and len(dy.users) == 1
            if other is None and saved is not None and is_add and all(_is_like(term, dy) for term in dy.args):
                node.args = (*dy.args, saved, *rest)
                if inputs := node.meta.get("eager_input_vals"):  # whose strides Inductor is to give the operator
                    node.meta["eager_input_vals"] = (inputs[0][0], inputs[0][0], *inputs[0][2:]), inputs[1]
                graph.erase_node(dy)


def _is_like(term: object, total: Node) -> bool:
    value, wanted = term.meta.get("val") if isinstance(term, Node) else None, total.meta["val"]
    return isinstance(value, torch.Tensor) and (value.shape, value.dtype) == (wanted.shape, wanted.dtype)


PASSES = {"pre_grad_custom_pass": TakeChains(), "joint_custom_post_pass": AbsorbAdds()}
