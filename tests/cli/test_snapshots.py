import numpy as np

from autotuned.cache.record import Trial
from autotuned.devices.registry import get_device
from tests.support.commands import refusal, report, run
from tests.support.daemons import connected, serve
from tests.support.stores import write_snapshot
from tools.synthetic import make_key, make_record


def test_records_and_pins_move_to_another_store(store, tmp_path):
    file, elsewhere = tmp_path / "a.snapshot", {"AUTOTUNED_DIR": str(tmp_path / "elsewhere")}
    run("pin", store(), "a/usual")
    assert report("export", file)["records"] == 1
    assert "1 record: 1 added" in run("import", file, **elsewhere).stdout
    assert report("ls", **elsewhere) == report("ls", "--snapshot", file) == report("ls")
    assert report("ls", **elsewhere)[0]["pin"] == "a/usual"


def test_a_snapshots_record_is_explained_without_a_store(store, tmp_path):
    file, id = tmp_path / "a.snapshot", store()
    run("pin", id, "a/usual")
    store(batch=3)
    run("export", file)
    explained = report("explain", id)
    run("rm", id)
    assert report("explain", id[:5], "--snapshot", file) == explained
    assert "fits no record" in refusal("explain", "xyz", "--snapshot", file)
    assert f"ls --snapshot={file}" in run("ls", AUTOTUNED_SNAPSHOT=str(file)).stderr


def test_diff_sees_overrides_of_records_that_are_the_same(store, tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    pinned, other = store(), store(batch=3)
    store(Trial("b/only", 1.0), batch=4)
    run("export", a)
    for override, changed in (("pin", pinned, "a/usual"), {pinned}), (("ban", "--all", "quick"), {pinned, other}):
        run(*override)
        run("export", b)
        found = report("diff", a, b)
        assert ({pair["b"]["id"] for pair in found["changed"]}, found["unchanged"]) == (changed, 3 - len(changed))


def test_import_says_which_records_do_not_apply_and_why(store, tmp_path):
    cpu, file = get_device("cpu"), tmp_path / "a.snapshot"
    store(model=cpu.model, library=cpu.library)
    store(model=cpu.model, library=f"numpy {np.__version__}", group="own")
    store(model=cpu.model, library="numpy 0.1", group="own")
    store(model=cpu.model, library=f"{cpu.library.split()[0]} 0.1")
    store(model=f"{cpu.model}00", library=cpu.library)
    store(model=cpu.model, library=cpu.library, version=99)
    store(batch=1), store(batch=2)
    run("export", file)
    found = report("import", file)
    assert (found["records"], found["unchanged"]) == (8, 8)
    reasons = {entry["reason"].partition(", while")[0]: entry["records"] for entry in found["not_applicable"]}
    assert reasons == {
        "made on Card, 8 SMs with vendor 9.1": 2,
        "made with numpy 0.1": 1,
        f"made with {cpu.library.split()[0]} 0.1": 1,
        f"made for jobs with OMP_NUM_THREADS={cpu.model.rpartition('=')[2]}00": 1,
        "made by a release of autotuned that has other keys": 1,
    }


def test_one_damaged_file_keeps_all_from_being_imported(store, tmp_path):
    good, cut, elsewhere = tmp_path / "good", tmp_path / "cut", {"AUTOTUNED_DIR": str(tmp_path / "elsewhere")}
    store()
    run("export", good)
    cut.write_bytes(good.read_bytes()[:-5])
    assert f"{cut} is damaged" in refusal("import", good, cut, **elsewhere)
    assert report("ls", **elsewhere) == []
    cut.write_bytes(good.read_bytes().replace(b"\n", b"\r\n"))
    assert "converted its line ends" in refusal("import", cut, **elsewhere)
    assert "No such file" in refusal("diff", good, tmp_path / "missing")
    assert "can't write" in refusal("export", tmp_path / "missing" / "file")


def test_diff_pairs_records_by_key_or_else_across_library_versions(store, tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    steady, slower, gone = (store(batch=batch) for batch in (1, 2, 3))
    store(Trial("a/ancient", 5.0), batch=4, library="vendor 9.2")
    old = store(batch=4, library="vendor 9.10")
    run("export", a)
    run("rm", gone)
    assert store(Trial("a/quick", 10.3), batch=1, generation=2) == steady
    store(Trial("a/quick", 20.0), batch=2, generation=2)
    upgraded, new = store(Trial("a/novel", 8.0), batch=4, library="vendor 9.11"), store(batch=5)
    run("export", b)

    found = report("diff", a, b)
    assert [(pair["a"]["id"], pair["b"]["id"]) for pair in found["changed"]] == [(slower, slower), (old, upgraded)]
    assert [[entry["id"] for entry in found[side]] for side in ("only_in_a", "only_in_b")] == [[gone], [new]]
    assert found["unchanged"] == 3
    text = run("diff", a, b, "--threshold", 1).stdout
    assert all(part in text for part in ("a/quick -> a/novel", "vendor 9.10 -> vendor 9.11", "0.50x", "3 changed"))


def test_an_empty_store_replaces_no_snapshot(tmp_path):
    (file := tmp_path / "kernels.snapshot").write_bytes(b"yesterday's")
    for arguments in ("tune", "--seen"), ("export", file):
        assert "FLAGS_use_autotune=1" in run(*arguments, status=1).stderr
    assert file.read_bytes() == b"yesterday's"


def test_export_tells_of_problems_that_were_left_untuned(store, tmp_path):
    store()
    connected().note_seen({make_key(0): 3})
    assert "1 problem with no record; `autotuned tune --seen`" in run("export", tmp_path / "file").stderr


def test_import_says_when_the_bound_drops_records(tmp_path):
    serve("--max-records", 2)
    assert "full at 2 records" in run("import", write_snapshot(tmp_path / "file", map(make_record, range(3)))).stderr
