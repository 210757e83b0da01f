"""A chain as the macros and the arguments that links.cuh takes."""

import math

from autotuned.devices.cuda.kernels.packed import widest
from autotuned.devices.cuda.modules import Argument, Source, pointer
from autotuned.operators.chain.problem import ChainProblem


def longest_run(chain: ChainProblem, length: int) -> int:
    """The most elements that every tensor of x's shape can move at once, in stretches of this length."""
    return math.gcd(*(widest(dtype, length) for dtype in chain.data_dtypes))


def source_of(chain: ChainProblem, file: str, run: int, **macros: object) -> Source:
    macros |= {"X": chain.source, "DY": chain.gradient, "OUT": chain.result}
    macros |= {"PARAMETER": chain.parameter_dtype, "STATISTIC": chain.statistic_dtype}
    macros |= {"FORWARD": int(chain.is_forward), "ADDS": int(chain.adds), "READS_SAVED": int(chain.reads_saved)}
    return Source.beside(__file__, file, T=chain.dtype, RUN=run, ACTIVATION=chain.activation or "none", **macros)


def operands_of(chain: ChainProblem) -> list[Argument]:
    return list(map(pointer, range(len(chain.operands))))
