"""A kernel's records under the commands, the policies and frozen mode."""

from tests.support.commands import report, run
from tests.support.daemons import eventually

GROUP = "triton::scale_and_sum"


def name(block):
    return f"triton/BLOCK={block},num_warps=4,num_ctas=1,num_stages=3"


def test_commands_show_a_record_and_steer_a_running_job(job):
    job.do("k.launch(kernel); at.step()")
    (record,) = report("ls", "--group", GROUP)
    assert (record["winner"], record["time_us"]) == (name(32), 1000)
    assert record["library"] == job.get("'triton ' + triton.__version__")
    explanation = run("explain", record["id"]).stdout
    assert f"{GROUP} key=(100, 'torch.float32', 'torch.float32', 'torch.int32')" in explanation
    assert "Triton timed these configs, and nothing checked their results" in " ".join(explanation.split())
    assert report("stats")["jobs"][0]["groups"][GROUP]["searches"] == 1

    def after(*command):
        run(*command)
        return job.get("at.step() or at.choices() and k.launch(kernel)")

    assert after("pin", record["id"], name(64)) == [64, 0]
    assert list(job.get("at.choices()").values()) == [name(64)]
    assert after("ban", record["id"], name(64)) == [32, 0]
    assert after("ban", "--all", name(32)) == [16, 0]
    assert after("rm", record["id"]) == [16, 0]
    assert job.get("k.launch(k.make(), 200)") == [16, 2]
    assert after("ban", "--all", "triton") == [16, 0]
    assert job.get("k.launch(k.make(), 200)") == [32, 3]


def test_policies_and_the_switch(job):
    def under(policy, n=100):
        job.do(f"with at.tuning_policy('{policy}'): outcome = k.launch(k.make(), {n})")
        return job.get("outcome")

    job.do("k.launch(kernel); k.fastest = 64")
    assert [under("SEARCH"), under("SEARCH_DB_UPDATE"), under("NONE")] == [[32, 0], [64, 3], [64, 0]]
    job.do("autotuned.torch.enable(search=False)")
    assert [under("DB_UPDATE"), under("NONE", 200), under("NONE", 200)] == [[64, 0], [64, 3], [64, 3]]
    assert [under("SEARCH", 200), under("NONE", 200)] == [[64, 3], [64, 0]]
    job.do("k.launch(k.make(), 300); k.trials.clear()")
    assert job.get("at.settle(), k.trials") == [False, []]
    assert [under("DB_CLEAN"), len(report("ls"))] == [[64, 3], 1]


def test_frozen_mode_misses_only_for_a_kernel_that_the_snapshot_knows(job, start, tmp_path):
    job.do("convolve(8); at.settle()")
    run("export", older := tmp_path / "older")
    job.do("k.launch(kernel)")
    run("export", newer := tmp_path / "newer")
    assert GROUP in run("diff", older, newer).stdout

    frozen = {"FLAGS_use_autotune": "", "AUTOTUNED_FROZEN": 1, "AUTOTUNED_DIR": tmp_path / "unused", "FASTEST": 16}
    before, since = start(frozen | {"AUTOTUNED_SNAPSHOT": older}, frozen | {"AUTOTUNED_SNAPSHOT": newer})
    assert before.get("k.launch(kernel)") == [16, 3]
    since.do("torch.use_deterministic_algorithms(True)")
    assert since.get("k.launch(kernel)") == [32, 0]
    since.do("""
    try:
        k.launch(kernel, 200)
    except at.CacheMiss as error:
        miss = str(error)
    """)
    assert f"no usable record of {GROUP} key=(200," in since.get("miss")
    assert since.get("k.trials") == []


def test_another_node_takes_the_winner_from_the_remote(start, tmp_path):
    shared = {"AUTOTUNED_REMOTE": tmp_path / "remote"}
    (first,) = start(shared)
    assert first.get("k.launch(kernel)") == [32, 3]
    node = shared | {"AUTOTUNED_DIR": tmp_path / "node"}
    eventually(lambda: report("ls", **{name: str(value) for name, value in node.items()}))
    (second,) = start(node | {"FASTEST": 16})
    assert second.get("k.launch(kernel)") == [32, 0]
