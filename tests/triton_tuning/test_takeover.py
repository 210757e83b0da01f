"""Loading, unloading, and living beside torch.compile."""

import importlib.util
import shutil
from pathlib import Path

import pytest
import torch

from tests.support.commands import report, run
from tests.support.jobs import Job

KERNELS = "from tests.support import triton_kernels as k"


def doctors_line(**variables):
    (line,) = [finding for finding in report("doctor", **variables)["findings"] if finding["name"] == "triton"]
    return line


def test_triton_may_be_imported_before_or_after_pytorch_and_is_not_imported_for_us():
    before, after = Job(FLAGS_use_autotune=1), Job(FLAGS_use_autotune=1)
    before.do(f"import triton; assert 'torch' not in sys.modules; {KERNELS}")
    after.do(f"import torch; assert 'triton' not in sys.modules; {KERNELS}")
    assert [job.get("k.launch(k.make())") for job in (before, after)] == [[32, 3], [32, 0]]


def test_disable_gives_triton_back_and_enable_takes_kernels_that_exist(start):
    (job,) = start({"FLAGS_use_autotune": ""})
    job.do("stock = dict(vars(triton.runtime.Autotuner)), list(sys.meta_path); idle = k.make()")
    job.do("autotuned.torch.enable(); k.launch(kernel); k.fastest = 64")
    assert job.get("k.launch(idle)") == [32, 0]
    run("rm", "--all")
    job.do("at.step(); autotuned.torch.disable()")
    assert job.get("stock == (dict(vars(triton.runtime.Autotuner)), sys.meta_path)")
    assert job.get("k.launch(kernel), k.launch(kernel, 200), kernel.cache_results") == [[32, 0], [64, 3], False]
    assert report("ls") == []


def test_an_unknown_triton_is_left_alone_and_doctor_says_so(start, tmp_path, monkeypatch):
    assert doctors_line()["status"] == "ok"
    installed = Path(importlib.util.find_spec("triton").origin).parent
    shutil.copytree(installed, tmp_path / "triton", copy_function=lambda file, link: Path(link).symlink_to(file))
    autotuner = tmp_path / "triton" / "runtime" / "autotuner.py"
    source = autotuner.read_text()
    autotuner.unlink()
    autotuner.write_text(source.replace("self.bench_time = ", "self.bench_time = self.novelty = "))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")

    line = doctors_line()
    assert (line["status"], "is left alone" in line["detail"]) == ("warning", True)
    (job,) = start({})
    assert job.get("k.launch(kernel), k.launch(k.make())") == [[32, 3], [32, 3]]
    assert job.finish() == ""


def test_dynamo_compiles_none_of_our_frames(job):
    """Dynamo looks at every frame under a compiled function, also below one that it has left to run eagerly."""
    job.do("""
    import torch._dynamo
    looked_at, convert = [], torch._dynamo.convert_frame.CatchErrorsWrapper.__call__
    def spy(self, frame, *arguments):
        looked_at.append(frame.f_code.co_filename)
        return convert(self, frame, *arguments) if frame.f_code.co_name == "step" else stay_eager()
    stay_eager = torch._dynamo.types.ConvertFrameReturn
    torch._dynamo.convert_frame.CatchErrorsWrapper.__call__ = spy

    eagerly = torch.compiler.disable(lambda: k.launch(kernel), recursive=False)
    def step(x):
        return x + eagerly()[0]
    """)
    assert job.get("torch.compile(step, backend='eager')(torch.zeros(1)).item()") == 32
    assert job.get("k.launch(k.make())") == [32, 0]
    files = {Path(file) for file in job.get("looked_at")}
    assert "autotuner.py" in {file.name for file in files}
    assert not {file.name for file in files} & {"chooser.py", "internals.py", "client.py"}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="Inductor compiles Triton only for a GPU")
def test_inductor_tunes_its_own_kernels_and_those_of_the_user(job):
    job.do("""
    kernel = k.make(do_bench=None, reset_to_zero=None)
    def step(x):
        y, total, ran = x.sin(), x.new_zeros(1), x.new_zeros(1, dtype=torch.int32)
        kernel[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](y, total, ran, 100, MOST=64)
        return y.cumsum(0)
    x = torch.rand(100, device="cuda")
    """)
    assert job.get("torch.allclose(torch.compile(step, fullgraph=True)(x), (2 * x.sin()).cumsum(0))")
