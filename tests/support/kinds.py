"""Each framework's tensors, to and from float64 NumPy arrays, in every arrangement that memory can have."""

import math

import numpy as np
import torch

from tests.support.problems import DTYPES

ARRANGEMENTS = ("first", "last", "misaligned", "every other", "axes reversed")


class NumpyKind:
    device, dtypes, module = "cpu", ("float32", "float16", "float64"), np

    def make(self, values, dtype="float32", arrangement="first"):
        """`values` as a view into a buffer of NaNs."""
        order = list(range(values.ndim))
        if arrangement == "last" and values.ndim > 2:
            order.append(order.pop(1))
        if arrangement == "axes reversed":
            order.reverse()
        start, step = int(arrangement == "misaligned"), 1 + (arrangement == "every other")
        flat = np.full(start + step * values.size, math.nan)
        flat[start::step] = values.transpose(order).ravel()
        tensor = self.upload(flat, dtype)[start::step].reshape([values.shape[axis] for axis in order])
        return self.permute(tensor, np.argsort(order).tolist())

    def upload(self, flat, dtype):
        return self.module.asarray(flat.astype(dtype))

    def permute(self, tensor, order):
        return tensor.transpose(order)

    def values(self, tensor, dtype):
        """Also checks that `tensor` is of this kind, device and dtype."""
        assert (type(tensor), tensor.dtype) == (self.module.ndarray, dtype)
        return np.array(tensor.tolist(), np.float64).reshape(tensor.shape)

    def strides(self, tensor):
        return [stride // tensor.itemsize for stride in tensor.strides]


class CupyKind(NumpyKind):
    device = "cuda:0"

    @property
    def module(self):
        import cupy

        return cupy


class TorchKind(NumpyKind):
    dtypes = DTYPES

    def __init__(self, device):
        self.device = device

    def upload(self, flat, dtype):
        return torch.from_numpy(flat).to(self.device, getattr(torch, dtype))

    def permute(self, tensor, order):
        return tensor.permute(order)

    def values(self, tensor, dtype):
        assert (type(tensor), str(tensor.device), tensor.dtype) == (torch.Tensor, self.device, getattr(torch, dtype))
        return tensor.cpu().double().numpy().copy()

    def strides(self, tensor):
        return tensor.stride()
