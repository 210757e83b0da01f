"""A kernel together with the reorders that take its tensors to and from the layouts that it wants."""

from collections.abc import Mapping
from dataclasses import dataclass

from autotuned._native import onednn as native
from autotuned._native.onednn import Attributes, Kernel, Memory, Primitive
from autotuned.base.errors import BackendError
from autotuned.base.layout import Shape, dense_strides
from autotuned.core.sequence import Place, PlanSequence
from autotuned.devices.cpu.onednn import abi

DATA_TYPES = {"float16": abi.dnnl_f16, "bfloat16": abi.dnnl_bf16, "float32": abi.dnnl_f32}


def dense(shape: Shape, dtype: str, channels_last: bool = False) -> Memory:
    return Memory(shape, DATA_TYPES[dtype], dense_strides(shape, channels_last))


@dataclass(frozen=True)
class Tensor:
    place: Place
    memory: Memory


class Program(PlanSequence):
    def call(
        self, kernel: Kernel | None, places: Mapping[int, Place], scalars: Mapping[int, int] | None = None
    ) -> None:
        """Both mappings are by oneDNN's argument; `scalars` gives indices into the run's scalars."""
        if kernel is None:
            raise BackendError("oneDNN has no kernel for a step of this plan")
        self.add(Primitive(kernel, list(places), scalars or {}), *places.values())

    def staging(self, tensor: Tensor, memory: Memory) -> Tensor:
        """Where `tensor` can be held as `memory`: in its own place if that is how it lies, else in the workspace."""
        return tensor if tensor.memory == memory else Tensor(self.temporary(memory.nbytes), memory)

    def move(self, source: Tensor, result: Tensor, scale: int | None = None) -> None:
        """Copy, unless they are one tensor. `scale` is the index of a scalar to multiply by."""
        if source is result:
            return
        attributes, scalars = Attributes(), {}
        if scale is not None:
            attributes.scale(abi.DNNL_ARG_SRC)
            scalars[abi.DNNL_ARG_ATTR_SCALES | abi.DNNL_ARG_SRC] = scale
        kernel = native.reorder(source.memory, result.memory, attributes)
        self.call(kernel, {abi.DNNL_ARG_SRC: source.place, abi.DNNL_ARG_DST: result.place}, scalars)

    def read(self, tensor: Tensor, memory: Memory, scale: int | None = None) -> Place:
        """The place of `tensor`'s values as `memory`."""
        staged = self.staging(tensor, memory) if scale is None else Tensor(self.temporary(memory.nbytes), memory)
        self.move(tensor, staged, scale)
        return staged.place
