"""An operation graph under construction, and where its tensors come from at run time."""

from collections.abc import Sequence

from autotuned._native.cudnn import Descriptor
from autotuned.base.dtypes import accumulator
from autotuned.base.layout import dense_strides
from autotuned.devices.cuda.cudnn import abi
from autotuned.devices.cuda.cudnn.session import Attribute, Session, descriptors, integers

_DATA_TYPES = {
    "float16": abi.CUDNN_DATA_HALF,
    "bfloat16": abi.CUDNN_DATA_BFLOAT16,
    "float32": abi.CUDNN_DATA_FLOAT,
    "float64": abi.CUDNN_DATA_DOUBLE,
}


def data_type(dtype: str) -> Attribute:
    return (abi.CUDNN_TYPE_DATA_TYPE, [_DATA_TYPES[dtype]])


class Graph:
    """Tensors are numbered as they are made, so that a stored plan fits the same graph made again."""

    def __init__(self, session: Session, dtype: str, channels_last: bool) -> None:
        self.session = session
        self.wide = accumulator(dtype)
        self.slots: dict[int, int] = {}
        self.scalars: dict[int, int] = {}
        self._channels_last = channels_last
        self._operations: list[Descriptor] = []
        self._last_uid = 0

    def operand(self, slot: int, shape: Sequence[int], dtype: str) -> Descriptor:
        tensor = self._tensor(shape, dtype, {})
        self.slots[self._last_uid] = slot
        return tensor

    def scalar(self, index: int, ndim: int) -> Descriptor:
        tensor = self._tensor([1] * ndim, self.wide, {abi.CUDNN_ATTR_TENSOR_IS_BY_VALUE: (abi.CUDNN_TYPE_BOOLEAN, [1])})
        self.scalars[self._last_uid] = index
        return tensor

    def intermediate(self, shape: Sequence[int]) -> Descriptor:
        return self._tensor(shape, self.wide, {abi.CUDNN_ATTR_TENSOR_IS_VIRTUAL: (abi.CUDNN_TYPE_BOOLEAN, [1])})

    def add(self, kind: int, tensors: dict[int, Descriptor], others: dict[int, Attribute]) -> None:
        attributes = others | {name: descriptors(tensor) for name, tensor in tensors.items()}
        self._operations.append(self.session.make(kind, attributes))

    def finish(self, handle: Attribute) -> Descriptor:
        attributes = {
            abi.CUDNN_ATTR_OPERATIONGRAPH_OPS: descriptors(*self._operations),
            abi.CUDNN_ATTR_OPERATIONGRAPH_HANDLE: handle,
        }
        return self.session.make(abi.CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, attributes)

    def _tensor(self, shape: Sequence[int], dtype: str, others: dict[int, Attribute]) -> Descriptor:
        self._last_uid += 1
        attributes = {
            abi.CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT: integers(16),
            abi.CUDNN_ATTR_TENSOR_DATA_TYPE: data_type(dtype),
            abi.CUDNN_ATTR_TENSOR_DIMENSIONS: integers(*shape),
            abi.CUDNN_ATTR_TENSOR_STRIDES: integers(*dense_strides(shape, self._channels_last)),
            abi.CUDNN_ATTR_TENSOR_UNIQUE_ID: integers(self._last_uid),
        }
        return self.session.make(abi.CUDNN_BACKEND_TENSOR_DESCRIPTOR, attributes | others)
