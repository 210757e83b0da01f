"""A user's program on rocm:0: `python -m tests.rocm.job ACTION...` prints what each action returns, as JSON."""

import ctypes
import gc
import json
import sys

import numpy as np

import autotuned as at
from autotuned.base.layout import dense_strides
from autotuned.core.device import host_array
from autotuned.devices.registry import get_device
from autotuned.runtime import process
from tests.support import reference

CONV = at.ConvProblem(input=(2, 4, 9, 9), weight=(6, 4, 3, 3), padding=1, bias=True, activation="relu")
BATCH_NORM = at.BatchNormProblem(input=(4, 5, 6, 7), training=True)
DL_ROCM = 10

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class RocmTensor:
    """float32 memory of the double's device, which NumPy can reach as well."""

    def __init__(self, values):
        self._device = get_device("rocm:0")
        self._address = self._device.allocate(4 * values.size)
        self.array = host_array(self._address, "float32", values.shape, dense_strides(values.shape))
        self.array[...] = values

    def __del__(self):
        self._device.free(self._address)

    def __dlpack_device__(self):
        return DL_ROCM, 0

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__()
        # DLTensor's device type follows its data pointer.
        ctypes.c_int.from_address(_capsule_pointer(capsule, b"dltensor") + 8).value = DL_ROCM
        return capsule


def _checked(run):
    rng = np.random.default_rng(0)
    x, w, bias, out = (RocmTensor(rng.normal(size=shape)) for shape in (CONV.input, CONV.weight, (6,), CONV.output))
    for _ in range(3):
        run(x, w, bias, out)
    plain = reference.convolution(CONV.computation, x.array.astype(float), w.array.astype(float))
    np.testing.assert_allclose(out.array, np.maximum(plain + bias.array[:, None, None], 0), atol=1e-4)


def conv(handle):
    _checked(lambda x, w, bias, out: at.conv(x, w, bias, padding=1, activation="relu", out=out))
    return at.choices()[str(CONV)]


def find(handle):
    results = handle.find(CONV)
    for result in results:
        workspace = RocmTensor(np.zeros(handle.workspace_size(CONV, result) // 4 + 1))
        options = {"candidate": result, "workspace": workspace}
        _checked(lambda x, w, bias, out, options=options: handle.execute(CONV, x, w, bias, out=out, **options))
    return [result.name for result in results]


def find_batch_norm(handle):
    return [result.name for result in handle.find(BATCH_NORM)]


def main():
    handle, answers = at.Handle("rocm:0"), []
    for action in sys.argv[1:]:
        name, _, policy = action.partition(":")
        with at.tuning_policy(at.TuningPolicy[policy or "NONE"]):
            answers.append(globals()[name](handle))
    print(json.dumps(answers))
    # With the plans gone, whatever the double still counts has leaked.
    process.shut_down()
    gc.collect()


if __name__ == "__main__":
    main()
