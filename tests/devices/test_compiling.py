"""Our CUDA kernels through the real NVRTC, which needs no GPU. Only the driver is a stand-in."""

import re
import zlib
from unittest import mock

import pytest

from autotuned._native import nvrtc
from autotuned.base.errors import BackendError, OutOfMemory
from autotuned.core.keys import key_for
from autotuned.core.plan import Task
from autotuned.devices.cuda import libraries, probes
from autotuned.devices.cuda.modules import Modules, Source
from autotuned.devices.registry import get_device
from autotuned.operators import matmul
from autotuned.operators.matmul.problem import MatmulProblem
from autotuned.search.contest import Terms
from autotuned.search.search import Search
from tools import compile_kernels

NVRTC_12_8 = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 101, 120]


@pytest.mark.parametrize("capability", [80, 90])
def test_every_kernel_compiles(capability):
    files = compile_kernels.by_file(compile_kernels.wanted_sources(capability))
    only_on_hopper = {source.file for source in compile_kernels.wanted_sources(90) if not source.portable}
    unreached = compile_kernels.FILES - files.keys() - only_on_hopper
    assert not unreached, "no sample or benchmark of an operator leads to these"
    sources = [source for group in files.values() for source in compile_kernels.varied(group, most=2)]
    assert compile_kernels.errors_of(sources, capability) == []


def test_a_compilers_complaint_is_reported():
    broken = Source(probes.SOURCE.file, (("spin", "1"),))
    (error,) = compile_kernels.errors_of([broken], 80)
    assert "probes.cu" in error and "error" in error


@pytest.mark.parametrize(("architecture", "target"), [("sm_103", "sm_100"), ("sm_121", "sm_120")])
def test_a_gpu_newer_than_nvrtc_gets_ptx(monkeypatch, architecture, target):
    monkeypatch.setattr(nvrtc, "architectures", lambda library: NVRTC_12_8)
    code = probes.SOURCE.compile(architecture)
    assert f".target {target}\n".encode() in code and code.endswith(b"\0")
    assert probes.SOURCE.compile(target).startswith(b"\x7fELF")


def test_a_gpu_older_than_nvrtc_is_told_what_to_install():
    with pytest.raises(BackendError, match="has dropped sm_35; install autotuned's cu12"):
        probes.SOURCE.compile("sm_35")


def node(*refused, error=BackendError):
    """The modules of a GPU whose driver refuses some code."""

    def load_module(code):
        if code in refused:
            raise error("cuModuleLoadData failed")
        return 1

    return Modules(mock.Mock(load_module=load_module), "sm_80")


@pytest.mark.parametrize("suffix", ["", "/99.0"], ids=["as the first release named it", "with its NVRTC"])
def test_nodes_with_different_cudas_each_run_a_build_that_loads(monkeypatch, suffix):
    theirs = {probes.SOURCE.artifact_name("sm_80") + suffix: zlib.compress(b"of a later CUDA")}
    ours = node(b"of a later CUDA").load(probes.SOURCE, theirs).artifacts
    assert [name.rpartition("/")[2] for name in ours] == [nvrtc.version(libraries.compiler())]
    merged = {**theirs, **ours}
    assert len(merged) == 2

    monkeypatch.setattr(Source, "compile", None)
    assert node(b"of a later CUDA").load(probes.SOURCE, merged).artifacts == ours
    assert node(*map(zlib.decompress, ours.values())).load(probes.SOURCE, merged).artifacts == theirs
    with pytest.raises(OutOfMemory):
        node(b"of a later CUDA", error=OutOfMemory).load(probes.SOURCE, theirs)


@pytest.mark.parametrize(
    ("capability", "cudnn", "line", "says"),
    [
        (90, "9.20.0", "NVRTC", r"^[\d.]+ at [^;]*$"),
        (103, "9.20.0", "NVRTC", "older than sm_103, so the driver translates PTX for compute_100"),
        (35, "9.10.2", "NVRTC", "^missing, so only the vendors' kernels are searched: .* dropped sm_35"),
        (70, "9.11.0", "cuDNN", "^missing for sm_70.* install 'nvidia-cudnn-cu12<9.11'"),
        (70, "9.10.2", "cuDNN", "^9.10.2 at "),
        (75, "9.20.0", "cuDNN", "^9.20.0 at "),
    ],
)
def test_the_doctor_says_what_a_card_lacks(monkeypatch, capability, cudnn, line, says):
    monkeypatch.setattr(nvrtc, "architectures", lambda library: NVRTC_12_8)
    with compile_kernels.absent_gpu(capability, like=75, cudnn=cudnn) as device:
        assert re.search(says, device.describe()[line])


def test_a_card_that_nvrtc_has_dropped_is_still_searched(caplog):
    """Host memory stands in for the GPU's, and NumPy's matmul for a vendor's."""
    host, problem = get_device("cpu"), MatmulProblem(a=(5, 7), b=(7, 3))
    memory = {name: getattr(host, name) for name in ("allocate", "free", "copy", "fill", "free_memory")}
    with compile_kernels.absent_gpu(35, like=75) as device:
        vars(device)["context"] = mock.Mock(**memory, elapsed_us=lambda start, end: 600.0)
        families, key = matmul.OPERATOR.families(host)[-1:], key_for(matmul.OPERATOR, problem, host)
        record = Search(key, problem, Task(problem, device), families, Terms(), None).measure()
    assert [(trial.rejected, trial.time_us > 0) for trial in record.trials] == [(None, True)]
    assert caplog.text.count("only the vendors' kernels are searched on cuda:0") == 1
