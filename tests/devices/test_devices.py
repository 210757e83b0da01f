"""Memory and the clock, on every device."""

import numpy as np
import pytest

from autotuned.base.dtypes import encode
from autotuned.base.errors import OutOfMemory
from autotuned.core.plan import WORKSPACE_ALIGNMENT
from autotuned.devices.cpu import host
from tests.support.problems import DTYPES


@pytest.mark.parametrize("dtype", DTYPES)
def test_scanning_and_gathering(any_device, rng, dtype):
    stored = encode(rng.uniform(-60000, 60000, 300_001), dtype)
    address = any_device.allocate(stored.nbytes)
    assert address % WORKSPACE_ALIGNMENT == 0
    any_device.copy(address, stored.ctypes.data, stored.nbytes)
    offsets = np.array([len(stored) - 1, 0, 77, 77])
    assert (any_device.gather(address, dtype, offsets) == stored[offsets]).all()
    assert any_device.count_nonfinite(address, dtype, len(stored)) == 0
    for value in (np.nan, np.inf, -np.inf):
        last = encode(np.array([value]), dtype)
        any_device.copy(address + stored.nbytes - last.nbytes, last.ctypes.data, last.nbytes)
        assert any_device.count_nonfinite(address, dtype, len(stored)) == 1
        assert any_device.count_nonfinite(address, dtype, len(stored) - 1) == 0
    any_device.free(address)


def test_more_memory_than_there_is(any_device):
    assert 0 < any_device.free_memory() < 2**60
    with pytest.raises(OutOfMemory):
        any_device.allocate(2**60)


@pytest.mark.parametrize(
    ("line", "mount", "limit", "held"),
    [("0::", "", "memory.max", "anon"), ("4:memory:", "memory", "memory.limit_in_bytes", "total_rss")],
)
def test_free_memory_keeps_to_the_limit_of_an_enclosing_cgroup(tmp_path, line, mount, limit, held):
    job = tmp_path / "sys/fs/cgroup" / mount / "job"
    files = {
        tmp_path / "proc/self/cgroup": f"7:cpu:/other\n{line}/job/step\n",
        job / "step" / limit: "max\n",
        job / limit: "5000000\n",
        job / "memory.stat": f"file 3000000\n{held} 1000000\n",
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert host.free_memory(tmp_path) == 4_000_000
