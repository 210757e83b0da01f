"""Which of the configurations that cuDNN lists may run, and which are worth a search's time."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from autotuned.backends.cudnn import abi
from autotuned.backends.cudnn.engines import Config
from autotuned.backends.plan import Candidate, Task
from autotuned.ops.batch_norm_problem import BatchNormProblem
from autotuned.ops.convolution import Convolution, Epilogue
from autotuned.ops.problem import Computation

if TYPE_CHECKING:
    from autotuned.backends.cuda.device import CudaDevice

SEARCH_MODES = (abi.CUDNN_HEUR_MODE_A, abi.CUDNN_HEUR_MODE_B, abi.CUDNN_HEUR_MODE_FALLBACK)
GUESS_MODES = (abi.CUDNN_HEUR_MODE_A, abi.CUDNN_HEUR_MODE_FALLBACK)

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


class Listing(NamedTuple):
    config: Config
    mode: int
    place: int  # in its mode's list
    compiles: bool
    notes: set[int]


def is_allowed(listing: Listing, task: Task) -> bool:
    """The numerical notes are those that PyTorch leaves out too."""
    forbidden, conv = {abi.CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS}, task.computation
    if task.deterministic:
        forbidden.add(abi.CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
    if isinstance(conv, Convolution) and conv.dtype == "float32" and not conv.allow_tf32:
        forbidden.add(abi.CUDNN_NUMERICAL_NOTE_TENSOR_CORE)
    epilogue = _epilogue(conv)
    # A precompiled engine may take a scalar's host address for a tensor's, which is a sticky error.
    has_scalars = epilogue.scaled or epilogue.side_input or epilogue.activation == "leaky_relu"
    return not listing.notes & forbidden and (listing.compiles or not has_scalars)


def for_guessing(listed: Sequence[Listing], task: Task, device: "CudaDevice") -> list[Candidate]:
    """A fusion that has to compile is left to the search: the unfused sequence is ready sooner."""
    fused = bool(_epilogue(task.computation))
    return [_candidate(listing, task.computation, device) for listing in listed if not (fused and listing.compiles)]


def for_search(listed: Sequence[Listing], task: Task, device: "CudaDevice") -> list[Candidate]:
    computation = task.computation
    if task.exhaustive:
        return [_candidate(listing, computation, device) for listing in listed]
    dense = isinstance(computation, Convolution) and computation.groups == 1
    compiles_anywhere = (dense and bool(_epilogue(computation))) or all(listing.compiles for listing in listed)
    kept, compiled = list[Candidate](), Counter[int]()
    for listing in listed:
        if listing.compiles:
            full = compiled[listing.config.engine] >= _COMPILED_AN_ENGINE or compiled.total() >= _COMPILED_IN_ALL
            leads = listing.place < _LEADING_PLACES and listing.mode != abi.CUDNN_HEUR_MODE_FALLBACK
            if full or not (compiles_anywhere or leads):
                continue
            compiled[listing.config.engine] += 1
        candidate = _candidate(listing, computation, device)
        if isinstance(computation, BatchNormProblem):
            unlikely = bool(kept) or _own_batch_norm_wins(computation, device)
        else:
            unlikely = not listing.compiles and _is_far_down(listing, task)
        kept.append(dataclasses.replace(candidate, last_resort=candidate.last_resort or unlikely))
    return kept


def _candidate(listing: Listing, conv: Computation, device: "CudaDevice") -> Candidate:
    if not isinstance(conv, Convolution):
        return Candidate(str(listing.config), listing.compiles)
    leads = listing.place == 0 and listing.mode != abi.CUDNN_HEUR_MODE_FALLBACK
    # Such an engine takes a hundred times as long, and one run of each would be most of the search.
    hopeless = device.has_tensor_cores and _needs_tensor_cores(conv) and not leads
    hopeless &= not listing.notes & _FAST_ARITHMETIC
    # The older weight gradients accept unequal padding, and compute as if it were equal.
    suspect = conv.direction == "backward_weight" and conv.padding != conv.padding_after
    return Candidate(str(listing.config), listing.compiles, hopeless, suspect)


def _epilogue(computation: Computation) -> Epilogue:
    return computation.epilogue if isinstance(computation, Convolution) else Epilogue()


def _needs_tensor_cores(conv: Convolution) -> bool:
    if not (conv.allow_tf32 or conv.dtype in ("float16", "bfloat16")):
        return False
    return conv.groups == 1 and min(conv.w[:2]) >= _MANY_CHANNELS and conv.flops >= _HEAVY_FLOPS


def _is_far_down(listing: Listing, task: Task) -> bool:
    conv = task.computation
    depthwise = isinstance(conv, Convolution) and conv.groups > 1 and conv.w[1] == 1
    depth = (_DEPTHWISE_DEPTHS if depthwise else _DEPTHS)[listing.mode]
    return listing.place >= depth and task.workspace_limit >= _AMPLE_WORKSPACE


def _own_batch_norm_wins(problem: BatchNormProblem, device: "CudaDevice") -> bool:
    """cuDNN's keeps up only with channels last, on tensors that don't stay in L2."""
    x = problem.operands[0]
    return not (problem.channels_last or len(problem.input) == 2) or (x is not None and 2 * x.nbytes < device.l2_bytes)
