"""cuBLASLt's algorithms as candidates."""

from collections.abc import Iterator, Sequence

from autotuned._native import cublaslt
from autotuned.base.caching import cached_property
from autotuned.base.dtypes import accumulator
from autotuned.base.errors import BackendError
from autotuned.base.layout import ceil_div
from autotuned.core.epilogue import Epilogue, Finish
from autotuned.core.families import Families
from autotuned.core.plan import Artifacts, Candidate, Family, Plan, Task
from autotuned.core.problem import Scalars
from autotuned.devices.cuda.cublaslt import abi
from autotuned.devices.cuda.cublaslt.library import cublaslt_library, cublaslt_version
from autotuned.devices.cuda.device import CudaDevice
from autotuned.devices.cuda.kernels.finish import FinishFamily
from autotuned.operators.elementwise.cuda import ElementwiseFamily
from autotuned.operators.matmul.algorithms import Algorithms, Config
from autotuned.operators.matmul.gemm import UNFUSED, Gemm, gemms
from autotuned.operators.matmul.padded import PaddedFamily
from autotuned.operators.matmul.problem import MatmulProblem

_WORKSPACE_BYTES = 128 << 20
# How many suggestions are tried: with a workspace, and with none.
_HEURISTIC, _SEARCHED, _EXHAUSTIVE = (1, 1), (8, 3), (64, 16)
_LARGEST_SIZE = 2**31 - 1
_USUAL_TILE = 128
_SHORTEST_PART = 1024


def families(device: CudaDevice) -> Families:
    products = CublasLtFamily(device)
    return [products, PaddedFamily([products, *device.passes, ElementwiseFamily(device)])]


def library(device: CudaDevice) -> str:
    return f"cublaslt {cublaslt_version()}"


class _Product:
    def __init__(self, execution: cublaslt.Execution) -> None:
        self.workspace, self.run = execution.workspace, execution.run

    def artifacts(self) -> Artifacts:
        return {}


class _ProductThenBias:
    def __init__(self, product: Plan, finish: Plan) -> None:
        self.workspace, self.artifacts = product.workspace, finish.artifacts
        self._product, self._finish = product, finish

    def run(self, pointers: Sequence[int], workspace: int, stream: int, scalars: Scalars) -> None:
        self._product.run(pointers, workspace, stream, scalars)
        self._finish.run([*pointers, 0], 0, stream, (1.0, 1.0, 0.0))


class CublasLtFamily(Family[MatmulProblem]):
    """Raises BackendError where the library is missing."""

    kind = MatmulProblem

    def __init__(self, device: CudaDevice) -> None:
        # A convolution's key holds only cuDNN's version, and an algorithm's number means nothing to another release.
        self.name = f"cublaslt.{cublaslt_version()}"
        self._device, self._finish = device, FinishFamily(device)

    @cached_property
    def _api(self) -> cublaslt.Api:
        return cublaslt.Api(cublaslt_library(), self._device.context)

    def candidates(self, task: Task[MatmulProblem]) -> Iterator[Candidate]:
        return self._listed(task, _EXHAUSTIVE if task.exhaustive else _SEARCHED)

    def heuristics(self, task: Task[MatmulProblem]) -> Iterator[Candidate]:
        return self._listed(task, _HEURISTIC)

    def build(self, task: Task[MatmulProblem], detail: str, artifacts: Artifacts) -> Plan:
        form, _, config = detail.partition(".")
        problem, gemm = task.computation, _forms(task).get(form)
        if gemm is None:
            raise BackendError(f"cuBLASLt has no algorithm {detail!r} for {problem}")
        algorithms = Algorithms(self._api, gemm, problem.dtype, problem.allow_tf32)
        product = _Product(algorithms.execution(Config.parse(config)))
        if form != UNFUSED:
            return product
        bias_task, bias = self._adding_bias(problem)
        return _ProductThenBias(product, self._finish.build(bias_task, bias.detail, artifacts))

    def _adding_bias(self, problem: MatmulProblem) -> tuple[Task[Finish], Candidate]:
        finish = Finish((1, problem.n, problem.batch * problem.m), problem.dtype, True, Epilogue(bias=True))
        task = Task(finish, self._device)
        return task, next(iter(self._finish.heuristics(task)))

    def _listed(self, task: Task[MatmulProblem], counts: tuple[int, int]) -> Iterator[Candidate]:
        problem, found = task.computation, False
        reductions = _allowed_reductions(problem, task.deterministic)
        for form, gemm in _forms(task).items():
            # Kernels for vectors may take no bias; elsewhere a second pass can't win.
            if form == UNFUSED and found and min(gemm.left.rows, gemm.right.columns) > 1:
                continue
            algorithms = Algorithms(self._api, gemm, problem.dtype, problem.allow_tf32)
            roomy, lean = (
                algorithms.suggested(count, workspace, reductions, self._device.alignment)
                for count, workspace in zip(counts, (_WORKSPACE_BYTES, 0), strict=True)
            )
            splits = [] if counts == _HEURISTIC else _splits(gemm, roomy + lean, self._device.processors)
            compiles = form == UNFUSED and self._adding_bias(problem)[1].compiles
            # Rewrites take only the first few, which are then of every kind.
            ordered = [*roomy[:2], *filter(algorithms.accepts, splits), *lean[:1], *roomy[2:], *lean[1:]]
            found = found or bool(ordered)
            yield from (Candidate(f"{form}.{config}", compiles) for config in dict.fromkeys(ordered))


def _forms(task: Task[MatmulProblem]) -> dict[str, Gemm]:
    return {
        form: gemm
        for form, gemm in gemms(task.computation).items()
        if max(*gemm.left.stored, *gemm.right.stored, gemm.batch) <= _LARGEST_SIZE
    }


def _allowed_reductions(problem: MatmulProblem, deterministic: bool) -> int:
    """The other two ways keep partial sums in the result's type, and one of them adds into the result itself."""
    allowed = abi.CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
    if problem.dtype == accumulator(problem.dtype):
        allowed |= abi.CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE
        allowed |= 0 if deterministic else abi.CUBLASLT_REDUCTION_SCHEME_INPLACE
    return allowed


def _splits(gemm: Gemm, suggested: Sequence[Config], processors: int) -> list[Config]:
    """For a long sum with a small result: each kind of kernel, in enough parts to fill the device once or thrice."""
    tiles = gemm.batch * ceil_div(gemm.left.rows, _USUAL_TILE) * ceil_div(gemm.right.columns, _USUAL_TILE)
    if 2 * tiles > processors or gemm.left.columns < 4 * _SHORTEST_PART:
        return []
    leaders: dict[int, Config] = {}
    for config in suggested:
        leaders.setdefault(config.algo, config)
    counts = [min(waves * processors // tiles, gemm.left.columns // _SHORTEST_PART) for waves in (1, 3)]
    return [config.with_split(parts) for config in list(leaders.values())[:3] for parts in counts]
