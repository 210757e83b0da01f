"""cuDNN's convolutions: which of the configurations that it lists may run, and which are worth a search's time."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from autotuned.core.plan import Candidate, Task
from autotuned.devices.cuda.cudnn import abi
from autotuned.devices.cuda.cudnn.family import HEURISTIC_MODES, SEARCH_MODES, CudnnFamily, Listing
from autotuned.devices.cuda.cudnn.graph import Graph
from autotuned.operators.conv.convolution import Convolution
from autotuned.operators.conv.cudnn_graph import conv_graph

# How far down each mode's list winners are found. A depthwise layer's later entries take ten times as long or more.
_DEPTHS = dict(zip(SEARCH_MODES, (10, 6, 2), strict=True))
_DEPTHWISE_DEPTHS = dict(zip(SEARCH_MODES, (4, 2, 1), strict=True))
_AMPLE_WORKSPACE = 1 << 30  # with less, the leaders may not fit
# Compiling takes about a second a configuration.
_COMPILED_AN_ENGINE = 2
_COMPILED_IN_ALL = 4
_LEADING_PLACES = 2
_FAST_ARITHMETIC = {
    abi.CUDNN_NUMERICAL_NOTE_TENSOR_CORE,
    abi.CUDNN_NUMERICAL_NOTE_FFT,
    abi.CUDNN_NUMERICAL_NOTE_WINOGRAD,
}
_HEAVY_FLOPS = 4e9
_MANY_CHANNELS = 16


class CudnnConvolution(CudnnFamily[Convolution]):
    kind = Convolution

    def _can_compute(self, conv: Convolution) -> bool:
        return min(*conv.padding, *conv.padding_after) >= 0

    def _graph(self, computation: Convolution) -> Graph:
        return conv_graph(self._device.cudnn, computation)

    def is_allowed(self, listing: Listing, task: Task[Convolution]) -> bool:
        conv, epilogue = task.computation, task.computation.epilogue
        if conv.dtype == "float32" and not conv.allow_tf32 and abi.CUDNN_NUMERICAL_NOTE_TENSOR_CORE in listing.notes:
            return False
        # A precompiled engine may take a scalar's host address for a tensor's, which is a sticky error.
        has_scalars = epilogue.scaled or epilogue.side_input or epilogue.activation == "leaky_relu"
        return super().is_allowed(listing, task) and (listing.compiles or not has_scalars)

    def heuristics(self, task: Task[Convolution]) -> list[Candidate]:
        """A fusion that has to compile is left to the search: the unfused sequence is ready sooner."""
        conv, listed = task.computation, self._listed(task, HEURISTIC_MODES)
        return [self.candidate(listing, conv) for listing in listed if not (conv.epilogue and listing.compiles)]

    def candidates(self, task: Task[Convolution]) -> list[Candidate]:
        return self.shortlist(self._listed(task, SEARCH_MODES), task)

    def shortlist(self, listed: Sequence[Listing], task: Task[Convolution]) -> list[Candidate]:
        conv = task.computation
        if task.exhaustive:
            return [self.candidate(listing, conv) for listing in listed]
        compiles_anywhere = (conv.groups == 1 and conv.epilogue) or all(listing.compiles for listing in listed)
        kept, compiled = list[Candidate](), Counter[int]()
        for listing in listed:
            if listing.compiles:
                full = compiled[listing.config.engine] >= _COMPILED_AN_ENGINE or compiled.total() >= _COMPILED_IN_ALL
                leads = listing.place < _LEADING_PLACES and listing.mode != abi.CUDNN_HEUR_MODE_FALLBACK
                if full or not (compiles_anywhere or leads):
                    continue
                compiled[listing.config.engine] += 1
            candidate, unlikely = self.candidate(listing, conv), not listing.compiles and _is_far_down(listing, task)
            kept.append(dataclasses.replace(candidate, last_resort=candidate.last_resort or unlikely))
        return kept

    def candidate(self, listing: Listing, conv: Convolution) -> Candidate:
        leads = listing.place == 0 and listing.mode != abi.CUDNN_HEUR_MODE_FALLBACK
        # Without tensor cores an engine takes a hundred times as long, and its one run would be most of the search.
        hopeless = self._device.has_tensor_cores and _needs_tensor_cores(conv) and not leads
        hopeless &= not listing.notes & _FAST_ARITHMETIC
        # The older weight gradients accept unequal padding, and compute as if it were equal.
        suspect = conv.direction == "backward_weight" and conv.padding != conv.padding_after
        # A fused ReLU may turn a NaN into 0, whatever the graph asks for.
        return Candidate(str(listing.config), listing.compiles, hopeless, suspect or bool(conv.epilogue.activation))


def _needs_tensor_cores(conv: Convolution) -> bool:
    if not (conv.allow_tf32 or conv.dtype in ("float16", "bfloat16")):
        return False
    return conv.groups == 1 and min(conv.w[:2]) >= _MANY_CHANNELS and conv.flops >= _HEAVY_FLOPS


def _is_far_down(listing: Listing, task: Task[Convolution]) -> bool:
    conv = task.computation
    depthwise = conv.groups > 1 and conv.w[1] == 1
    depth = (_DEPTHWISE_DEPTHS if depthwise else _DEPTHS)[listing.mode]
    return listing.place >= depth and task.workspace_limit >= _AMPLE_WORKSPACE
