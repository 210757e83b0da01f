"""What a kernel's author and its caller see."""

import pytest

from autotuned.cache import admin
from tests.support.commands import report

CALLS_OF_OURS = """
def calls_of_ours(action):
    files = []
    sys.setprofile(lambda frame, event, _: files.append(frame.f_code.co_filename))
    action()
    sys.setprofile(None)
    return sum(file.startswith(at.__path__[0]) for file in files)
"""


def test_the_key_holds_all_that_decides_the_winner(job):
    assert job.get("k.launch(kernel), k.launch(k.make())") == [[32, 3], [32, 0]]
    for other in (
        "k.launch(k.make(), 128)",
        "k.launch(k.make(), dtype=torch.float64)",
        "k.launch(k.make(k.thrice), factor=3)",
        "k.launch(k.make(blocks=(16, 32, 128)))",
        "k.launch(k.make(key=['n', 'MOST']))",
    ):
        assert job.get(f"{other}, {other}") == [[32, 3], [32, 0]], other
    job.do("os.environ['DISABLE_LLVM_OPT'] = '1'")
    assert job.get("k.launch(k.make())") == [32, 3]
    job.do("triton.__version__ += '.post1'")
    assert job.get("k.launch(k.make())") == [32, 3]


def test_pruning_and_hooks_work_as_their_author_meant(job):
    job.do("small = {'early_config_prune': lambda configs, *_, **__: configs[:2]}; k.fastest = 64")
    assert job.get("k.launch(kernel), k.launch(k.make(prune_configs_by=small))") == [[64, 3], [16, 2]]

    job.do("seen = []; hook = lambda arguments: seen.append(arguments['BLOCK'])")
    assert job.get("k.launch(k.make(config_hook=hook), 7), seen.clear()")[0] == [64, 3]
    assert job.get("k.launch(k.make(config_hook=hook), 7), sorted(set(seen))") == [[64, 0], [64]]

    # Stock Triton zeroes `total` at a first launch, so a caller that leaves it unset must get the same from a hit.
    assert job.get("k.launch(warm := k.make(), total=5)") == [64, 0]
    assert job.get("sorted(warm.configs_timings.values())") == job.get("sorted(kernel.configs_timings.values())")

    job.do("""
    k.before_trial.append(lambda: 1 / 0)
    try:
        k.launch(kernel, 9)
    except ZeroDivisionError:
        k.before_trial.clear()
    """)
    assert admin.status()["leases"] == 0
    assert job.get("k.launch(kernel, 9)") == [64, 3]


def test_a_launch_with_a_known_key_runs_none_of_our_code(job):
    job.do(CALLS_OF_OURS)
    assert job.get("calls_of_ours(lambda: k.launch(kernel))") > 0
    assert job.get("at.step(), calls_of_ours(lambda: k.launch(kernel))") == [None, 0]


def test_what_we_cannot_serve_is_left_to_triton(job):
    job.do("""
    def subclassed(*methods):
        passing_on = {name: lambda self, *a, name=name, **kw: getattr(base, name)(self, *a, **kw) for name in methods}
        made = k.make()
        made.__class__ = type("Subclass", (base,), passing_on)
        return made
    base = triton.runtime.Autotuner

    class Wrapper:
        def __init__(self, fn):
            self.fn, self.run = fn, fn.run
    wrapped, warmed, keyed_by_tensor = k.make(), k.make(do_bench=lambda launch, quantiles: 1.0), k.make(key=["x"])
    wrapped.fn = Wrapper(wrapped.fn)
    """)
    assert job.get("k.launch(kernel), k.launch(subclassed('run'))") == [[32, 3], [32, 0]]
    for left in ("subclassed('_bench')", "subclassed('check_disk_cache')", "wrapped", "keyed_by_tensor"):
        assert job.get(f"k.launch({left})") == [32, 3], left
    job.do("warmed.run(*k.start(kernel), 55, MOST=64, grid=(1,), warmup=True)")
    job.do("torch.use_deterministic_algorithms(True); k.fastest = 16")
    assert job.get("k.launch(k.make())") == [16, 3]
    assert len(report("ls")) == 1


@pytest.fixture
def compiling_jobs(start):
    """Two jobs under Triton's compiler, which count what they compile."""
    jobs = start({"TRITON_INTERPRET": 0}, {"TRITON_INTERPRET": 0})
    for job in jobs:
        job.do("""
        compiled = []
        triton.knobs.runtime.jit_post_compile_hook = lambda **_: compiled.append(1)
        def outcome(kernel, **options):
            compiled.clear(), k.trials.clear(), k.start(kernel, **options)
            return kernel.best_config.kwargs["BLOCK"], len(k.trials), len(compiled)
        """)
    return jobs


def test_a_hit_compiles_only_the_winner_and_one_that_fails_to_is_a_miss(compiling_jobs):
    cold, warm = compiling_jobs
    assert cold.get("outcome(kernel)") == [32, 3, 3]
    assert warm.get("outcome(kernel)") == [32, 0, 1]
    assert warm.get("outcome(k.make(k.thrice))") == [32, 3, 3]

    assert warm.get("outcome(k.make(), most=16)") == [16, 1, 1]
    assert cold.get("outcome(k.make(), most=16)") == [16, 0, 1]

    cold.do("too_wide = k.make(); too_wide.configs[1].num_warps = 64")
    assert cold.get("outcome(too_wide)")[:2] == [16, 2]
    reasons = {one["rejected"] for record in report("ls") for one in report("explain", record["id"])["candidates"]}
    assert reasons - {"raised PTXASError"} >= {None, "raised CompileTimeAssertionFailure"}
    assert reasons & {"raised OutOfResources", "raised PTXASError"}

    # A kernel that is left to Triton keeps Triton's own disk cache, which the interpreter lacks.
    cold.do("torch.use_deterministic_algorithms(True)")
    assert cold.get("[outcome(k.make(cache_results=asked))[1] for asked in (True, True, False)]") == [3, 0, 3]
