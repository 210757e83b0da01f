"""Compiles our CUDA kernels for GPUs that need not be there, and fails on an error.

It finds them as a search would: by asking each operator's families about the operator's samples and benchmarks.
"""

import contextlib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import click

import autotuned
from autotuned._native import nvrtc
from autotuned.base.errors import ArgumentError, ArgumentTypeError, BackendError
from autotuned.core.operator import Operator
from autotuned.core.plan import Task
from autotuned.core.problem import Problem
from autotuned.devices.cuda import abi, libraries, probes
from autotuned.devices.cuda.cudnn.family import CudnnFamily
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.modules import Source
from autotuned.operators.registry import OPERATORS

# By compute capability: multiprocessors, MiB of L2, and the KiB of shared memory that a block may have.
GPUS = {
    75: (40, 4, 64),  # T4
    80: (108, 40, 163),  # A100
    86: (84, 6, 99),  # A40
    89: (142, 96, 99),  # L40S
    90: (132, 50, 227),  # H100
    100: (148, 126, 227),  # B200
    120: (170, 96, 99),  # RTX 5090
}
DTYPES = ("bfloat16", "float16", "float32", "float64")
PACKAGE = Path(autotuned.__file__).parent
FILES = set(PACKAGE.rglob("*.cu"))


class _WantedSources:
    """Takes the place of a device's modules, and notes which sources are asked for."""

    def __init__(self) -> None:
        self.sources: dict[Source, None] = {}

    def is_loaded(self, source: Source) -> bool:
        self.sources[source] = None
        return False


@contextlib.contextmanager
def absent_gpu(capability: int, like: int | None = None, cudnn: str = "9.20.0") -> Iterator[CudaDevice]:
    """A device with the properties of the GPU `like`, by default that of its capability, and no vendor's kernels."""
    processors, l2_mib, shared_kib = GPUS[like or capability]
    attributes = {
        abi.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: capability // 10,
        abi.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: capability % 10,
        abi.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: processors,
        abi.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: l2_mib << 20,
        abi.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: shared_kib << 10,
    }
    driver = mock.Mock(attribute=lambda ordinal, attribute: attributes[attribute], version=lambda: 13000)
    with (
        mock.patch.object(libraries, "driver", return_value=driver),
        mock.patch.multiple(
            CudaDevice.__module__, cudnn_version=lambda: cudnn, cudnn_library=mock.Mock(), Context=mock.Mock()
        ),
        mock.patch.object(CudnnFamily, "_listed", return_value=[]),
        mock.patch("autotuned.operators.matmul.cuda.families", return_value=[]),
    ):
        yield CudaDevice(0)


def _problems(operator: Operator) -> Iterator[Problem]:
    for problem, dtype in itertools.product((*operator.samples, *operator.benchmarks), DTYPES):
        with contextlib.suppress(ArgumentError, ArgumentTypeError):
            yield type(problem)(**problem.stored_fields() | {"dtype": dtype})


def wanted_sources(capability: int) -> list[Source]:
    wanted: Any = _WantedSources()
    with absent_gpu(capability) as device:
        vars(device)["modules"] = wanted
        wanted.is_loaded(probes.SOURCE)
        for operator in (operator for operator in OPERATORS.values() if "cuda" in operator.platforms):
            for problem in _problems(operator):
                for family in operator.families_for(problem, device):
                    list(family.candidates(Task(problem.computation, device)))
    return list(wanted.sources)


def by_file(sources: Iterable[Source]) -> dict[Path, list[Source]]:
    grouped = defaultdict(list)
    for source in sources:
        grouped[source.file].append(source)
    return grouped


def varied(sources: Sequence[Source], most: int | None = None) -> list[Source]:
    """Few of one file's sources that have every value of every macro among them, or the `most` that have the most."""
    chosen: list[Source] = []
    unseen = {macro for source in sources for macro in source.macros}
    while not chosen or (unseen and len(chosen) != most):
        chosen.append(max(sources, key=lambda source: len(unseen.intersection(source.macros))))
        unseen.difference_update(chosen[-1].macros)
    return chosen


def errors_of(sources: Iterable[Source], capability: int) -> list[str]:
    def error_of(source: Source) -> str:
        try:
            source.compile(f"sm_{capability}")
        except BackendError as error:
            return f"{' '.join(source.options(f'sm_{capability}'))}: {error}"
        return ""

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as compilers:
        return list(filter(None, compilers.map(error_of, sources)))


@click.command(help=__doc__)
@click.argument("capabilities", nargs=-1, type=click.Choice(list(GPUS)))
@click.option("--every", is_flag=True, help="Every combination of macros, and not only every value of each.")
def main(capabilities: Sequence[int], every: bool) -> None:
    click.echo(f"NVRTC {nvrtc.version(libraries.compiler())}")
    failed, hoppers = False, {source.file for source in wanted_sources(90) if not source.portable}
    for capability in capabilities or GPUS:
        files = by_file(wanted_sources(capability))
        sources = [source for group in files.values() for source in (group if every else varied(group))]
        errors, missed = errors_of(sources, capability), FILES - files.keys()
        click.echo(f"sm_{capability}: {len(sources) - len(errors)} of {len(sources)} builds compile")
        errors += [f"{file.relative_to(PACKAGE)} was never reached" for file in missed - hoppers]
        for file in missed & hoppers:
            click.echo(f"  {file.relative_to(PACKAGE)} is left out: it uses instructions that only sm_90a has")
        for error in errors:
            click.echo(f"  {error}")
        failed |= bool(errors)
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
