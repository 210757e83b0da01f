"""cuBLASLt's algorithms for one product: listed by its heuristics, and rebuilt from their settings."""

import dataclasses
import re
import struct
from dataclasses import dataclass

from autotuned._native.cublaslt import Algorithm, Api, Execution, Layout, Operation, Preference
from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.devices.cuda.cublaslt import abi
from autotuned.operators.matmul.gemm import Gemm

_DATA_TYPES = {
    "float16": abi.CUDA_R_16F,
    "bfloat16": abi.CUDA_R_16BF,
    "float32": abi.CUDA_R_32F,
    "float64": abi.CUDA_R_64F,
}
# Each setting's attribute and its C type.
_SETTINGS = {
    "algo": (abi.CUBLASLT_ALGO_CONFIG_ID, "i"),
    "tile": (abi.CUBLASLT_ALGO_CONFIG_TILE_ID, "I"),
    "stages": (abi.CUBLASLT_ALGO_CONFIG_STAGES_ID, "I"),
    "cluster": (abi.CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, "H"),
    "inner": (abi.CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID, "H"),
    "swizzle": (abi.CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING, "I"),
    "option": (abi.CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, "I"),
    "split": (abi.CUBLASLT_ALGO_CONFIG_SPLITK_NUM, "i"),
    "reduction": (abi.CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, "I"),
}
_ALIGNMENTS = (
    abi.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
    abi.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    abi.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
    abi.CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
)


@dataclass(frozen=True)
class Config:
    algo: int
    tile: int = 0
    stages: int = 0
    cluster: int = 0
    inner: int = 0
    swizzle: int = 0
    option: int = 0
    split: int = 0
    reduction: int = 0

    def __str__(self) -> str:
        return ".".join(f"{name}{value}" for name, value in vars(self).items() if value or name == "algo")

    @classmethod
    def parse(cls, text: str) -> "Config":
        found = {name: int(value) for name, value in re.findall(r"([a-z]+)(-?\d{1,10})", text) if name in _SETTINGS}
        if "algo" not in found or str(cls(**found)) != text:
            raise BackendError(f"{text!r} names no algorithm of cuBLASLt")
        return cls(**found)

    def with_split(self, parts: int) -> "Config":
        return dataclasses.replace(self, split=parts, reduction=abi.CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE)


def _read(algorithm: Algorithm) -> Config:
    values = (struct.unpack(kind, algorithm.get(name, struct.calcsize(kind))) for name, kind in _SETTINGS.values())
    return Config(**{setting: value for setting, (value,) in zip(_SETTINGS, values, strict=True)})


class Algorithms:
    def __init__(self, api: Api, gemm: Gemm, dtype: str, allow_tf32: bool) -> None:
        self._api, self._gemm, self._data_type = api, gemm, _DATA_TYPES[dtype]
        compute_type = abi.CUBLAS_COMPUTE_32F_FAST_TF32 if allow_tf32 else abi.CUBLAS_COMPUTE_32F
        types = (abi.CUBLAS_COMPUTE_64F, abi.CUDA_R_64F) if dtype == "float64" else (compute_type, abi.CUDA_R_32F)
        self._types = (*types, self._data_type)
        left, right = gemm.left, gemm.right
        layouts = [self._layout(*factor.stored, factor.batched) for factor in (left, right)]
        operation = Operation(api, *types, (*layouts, self._layout(left.rows, right.columns, True)))
        for name, factor in ((abi.CUBLASLT_MATMUL_DESC_TRANSA, left), (abi.CUBLASLT_MATMUL_DESC_TRANSB, right)):
            operation.set(name, struct.pack("i", abi.CUBLAS_OP_T if factor.transposed else abi.CUBLAS_OP_N))
        if gemm.bias:
            operation.set(abi.CUBLASLT_MATMUL_DESC_EPILOGUE, struct.pack("I", abi.CUBLASLT_EPILOGUE_BIAS))
            operation.expect_bias()
        self._operation = operation

    def suggested(self, most: int, workspace: int, reductions: int, alignment: int) -> list[Config]:
        """The heuristics' best first. `reductions` is a mask of the ways in which a split sum may be added up."""
        preference = Preference(self._api)
        preference.set(abi.CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, struct.pack("Q", workspace))
        preference.set(abi.CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, struct.pack("I", reductions))
        for name in _ALIGNMENTS:
            preference.set(name, struct.pack("I", alignment))
        configs = map(_read, self._operation.suggested(preference, most))
        return [config for config in configs if config.split in (0, 1) or not config.reduction & ~reductions]

    def accepts(self, config: Config) -> bool:
        try:
            self.execution(config)
        except OutOfMemory:
            raise
        except BackendError:
            return False
        return True

    def execution(self, config: Config) -> Execution:
        """Executions of one instance share its descriptors, and take turns."""
        try:
            algorithm = self._api.algorithm(*self._types, config.algo)
            defaults = vars(_read(algorithm))
            for setting, value in vars(config).items():
                if value != defaults[setting]:
                    name, kind = _SETTINGS[setting]
                    algorithm.set(name, struct.pack(kind, value))
        except (struct.error, OverflowError):
            raise BackendError(f"{config} names no algorithm of cuBLASLt") from None
        return Execution(self._operation, algorithm, self._gemm.left.slot, self._gemm.right.slot)

    def _layout(self, length: int, runs: int, batched: bool) -> Layout:
        layout = Layout(self._api, self._data_type, length, runs)
        if self._gemm.batch > 1:
            layout.set(abi.CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, struct.pack("i", self._gemm.batch))
            layout.set(abi.CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, struct.pack("q", length * runs * batched))
        return layout
