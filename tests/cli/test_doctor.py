from autotuned.cache import admin
from tests.support import rocm
from tests.support.commands import report, run


def by_name(found):
    return {finding["name"]: (finding["status"], finding["detail"]) for finding in found["findings"]}


def test_doctor_starts_nothing_and_sees_a_daemon_that_runs(cache_dir):
    found = by_name(report("doctor"))
    assert [found[name][0] for name in ("cpu", "daemon", "store")] == ["ok", "absent", "absent"]
    assert not list(cache_dir.iterdir())
    run("ls")
    text = run("doctor").stdout
    assert f"pid {admin.status()['pid']}" in text
    assert "Nothing is broken" in text


def test_each_broken_thing_comes_with_its_cure(tmp_path):
    missing = str(tmp_path / "missing")
    broken = {"AUTOTUNED_THRESHOLD": "-1", "AUTOTUNED_ONEDNN_LIBRARY": missing, "AUTOTUNED_SNAPSHOT": missing}
    found = report("doctor", status=1, AUTOTUNED_REMOTE="ftp://me:secret@host/x", **broken)
    failures = {name: detail for name, (status, detail) in by_name(found).items() if status == "failed"}
    assert set(failures) == {"AUTOTUNED_THRESHOLD", "cpu", "remote", "snapshot"}
    assert "correct or unset AUTOTUNED_ONEDNN_LIBRARY" in failures["cpu"]
    assert "secret" not in str(found)


def test_the_self_test_covers_every_operator_and_stores_nothing(cache_dir):
    found = report("doctor", "--self-test", "--device", "cpu")["findings"]
    passed = [f["name"] for f in found if (f["section"], f["status"]) == ("Self-test on cpu", "ok")]
    assert {name.split()[0] for name in passed} == {"conv", "conv_transpose", "batch_norm", "matmul"}
    assert not list(cache_dir.iterdir())


def test_an_old_miopen_is_told_what_it_lacks(tmp_path_factory, monkeypatch):
    rocm.select(monkeypatch, rocm.compiled(tmp_path_factory, old_release=True))
    status, detail = by_name(report("doctor"))["MIOpen tuning policy"]
    assert (status, "miopenSetTuningPolicy" in detail) == ("warning", True)


def test_a_misspelt_variable_is_noticed():
    found = by_name(
        report("doctor", FLAGS_USE_AUTOTUNE="1", AUTOTUNE_DIR="x", AUTOTUNED_COLOUR="1", FLAGS_use_cinn="1")
    )
    assert found["FLAGS_USE_AUTOTUNE"] == ("warning", "autotuned does not read it; did you mean FLAGS_use_autotune?")
    assert "did you mean AUTOTUNED_DIR?" in found["AUTOTUNE_DIR"][1]
    assert (found["AUTOTUNED_COLOUR"][0], "FLAGS_use_cinn" in found) == ("warning", False)
