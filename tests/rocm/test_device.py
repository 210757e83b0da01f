import ctypes
import shutil
import subprocess
import sys

import pytest

from autotuned.base import settings
from autotuned.base.errors import BackendError, DeviceLost, OutOfMemory
from autotuned.core.plan import Task
from autotuned.devices.registry import device_count, get_device, present_devices
from autotuned.operators.batch_norm.problem import BatchNormProblem
from autotuned.operators.conv.problem import ConvProblem
from tests.support import rocm
from tests.support.families import families_for
from tests.support.plans import check_plan

CONV = ConvProblem(input=(2, 4, 9, 9), weight=(6, 4, 3, 3)).computation
STREAM = 4096


def test_two_models_in_one_host_differ_in_key_and_identity(double):
    first, second = get_device("rocm:0"), get_device("rocm:1")
    assert first.model == "Stand-in, gfx942:sramecc+:xnack-, 304 compute units"
    assert first.model != second.model and first.identity != second.identity
    assert first.library == second.library == "MIOpen 3.5.0, HIP 6.4"


def test_the_thread_keeps_its_current_device(double, rng):
    second = get_device("rocm:1")
    task, (family,) = Task(CONV, second), families_for(CONV, second)
    check_plan(second, family.build(task, family.candidates(task)[0].detail, {}), CONV, rng)
    current = ctypes.c_int(-1)
    double.library.hipGetDevice(ctypes.byref(current))
    assert current.value == 0


def test_no_visible_gpu_is_no_error(double, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    assert device_count("rocm") == 0
    assert "rocm:0" not in [device.name for device in present_devices()]


@pytest.mark.parametrize("variable", rocm.SETTINGS)
def test_a_wrong_path_names_its_setting(double, tmp_path, variable):
    settings.update({variable: tmp_path / "absent.so"})
    with pytest.raises(BackendError, match=f"absent.so.*correct or unset {variable}"):
        get_device("rocm:0")


def test_libraries_come_from_the_process_then_from_wheels_then_from_rocm_path(tmp_path_factory, tmp_path, monkeypatch):
    def installed(hip, miopen):
        paths = tmp_path / hip / "libamdhip64.so.7", tmp_path / miopen / "libMIOpen.so.1"
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(rocm.compiled(tmp_path_factory), path)
        return paths

    def is_found(paths, loaded=()):
        program = (
            "import ctypes, sys; from autotuned.devices.registry import get_device;"
            "[ctypes.CDLL(path) for path in sys.argv[1:]]; print(get_device('rocm').describe());"
            "assert 'torch' not in sys.modules"
        )
        described = subprocess.check_output([sys.executable, "-c", program, *loaded], text=True)
        return all(str(path) in described for path in paths)

    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site-packages"))
    assert is_found(installed("rocm/lib", "rocm/lib"))
    assert is_found(installed("site-packages/_rocm_sdk_core/lib", "site-packages/_rocm_sdk_libraries_gfx1151/lib"))
    bundled = installed("bundled copy", "bundled copy")
    assert is_found(bundled, loaded=bundled)


def test_errors_have_their_kinds_and_are_not_left_for_the_framework(double, device):
    with pytest.raises(OutOfMemory, match=str(2**40)):
        device.allocate(2**40)
    assert double.library.hipGetLastError() == 0
    double.library.stand_in_lose_device(True)
    with pytest.raises(DeviceLost, match="illegal memory access"):
        device.synchronize()


def test_time_is_the_devices_own_for_each_call(double, device, family):
    plans = [family.build(Task(CONV, device), detail, {}) for detail in ("implicit_gemm-107", "naive-85")]
    pointers = [device.allocate(operand.nbytes) if operand else 0 for operand in CONV.operands]
    times = device.time([lambda plan=plan: plan.run(pointers, 0, 0, ()) for plan in plans], 3)
    assert [device_us for device_us, _ in times] == pytest.approx([400, 20_000])
    assert all(host_us > 0 for _, host_us in times)
    events = double.events()
    assert (events["solution 107"], events["solution 85"], events["live events"]) == (3, 3, 0)


def test_a_capture_is_seen_and_gets_every_launch(double, device):
    problem = BatchNormProblem(input=(4, 5, 6, 7), training=True)
    plan = families_for(problem, device)[0].build(Task(problem, device), "spatial-centred", {})
    pointers = [device.allocate(operand.nbytes) for operand in problem.operands]
    assert not device.is_capturing(STREAM)
    double.library.hipStreamBeginCapture(ctypes.c_void_p(STREAM), 0)
    assert device.is_capturing(STREAM) and device.is_capturing(0) and not device.is_capturing(2 * STREAM)
    with device.outside_capture():
        workspace = device.allocate(plan.workspace)
    with pytest.raises(BackendError):
        device.allocate(1)
    plan.run(pointers, workspace, STREAM, problem.scalars)
    events = double.events()
    assert events[f"launches on stream {STREAM}"] > 0 == events["launches on stream 0"]
