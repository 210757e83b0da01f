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
    log = job.finish()
    assert "left alone" not in log
    assert log == "" or torch.cuda.is_available()  # a job that has used a GPU says that nothing was tuned
    assert report("ls") == []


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


@pytest.mark.parametrize("backend", ["eager", "inductor"])
def test_a_kernel_in_a_compiled_graph(start, backend):
    """Inductor tunes it together with its own kernels. Other backends launch it through Triton's autotuner."""
    if backend == "inductor" and not torch.cuda.is_available():
        pytest.skip("Inductor compiles Triton only for a GPU")
    (job,) = start({"TRITON_INTERPRET": 0})
    job.do(f"""
    @torch.compile(backend="{backend}", fullgraph=True)
    def step(x):
        y = torch.empty_like(x)
        k.doubled[lambda meta: (triton.cdiv(100, meta["BLOCK"]),)](x.sin(), y, 100)
        return y.cos()
    x = torch.rand(100, device=k.DEVICE)
    """)
    is_right = job.get("torch.allclose(step(x), (2 * x.sin()).cos(), atol=1e-5)")
    assert is_right or not torch.cuda.is_available()  # the stand-in runs no kernel
    assert [record["group"] for record in report("ls")] == ["triton::doubled"] * (backend == "eager")
