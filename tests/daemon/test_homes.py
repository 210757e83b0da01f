"""Wherever AUTOTUNED_DIR is, and whatever is wrong with it, the job runs and has a store."""

import os
import pwd
import types
from pathlib import Path

import psutil
import pytest

from autotuned.cache import admin, location
from tests.support.daemons import connected, on_node
from tests.support.jobs import Job
from tests.support.namespaces import with_mounts
from tests.support.stores import by_key, stored_records
from tools.synthetic import make_record


@pytest.fixture
def local_disk(tmp_path, monkeypatch):
    (path := tmp_path / "local").mkdir()
    monkeypatch.setenv("TMPDIR", str(path))
    return path


def store_after_a_round_trip():
    connected().submit(make_record(0))
    assert stored_records() == by_key([make_record(0)])
    return Path(admin.status()["store"])


def tuning_job(**given):
    job = Job(FLAGS_use_autotune=1, **given)
    job.do("from autotuned.cache import admin; admin.Admin(); train([6])")
    return job


@pytest.mark.parametrize("name", ["/".join(["d" * 100] * 4), "a b\n$(c)é\udcff"], ids=["long", "odd"])
def test_any_path_will_do(tmp_path, name):
    with on_node(tmp_path / name):
        assert store_after_a_round_trip().is_relative_to(tmp_path / name)


def test_the_default_follows_xdg_then_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with on_node(None):
        for xdg, base in {"": ".cache", "relative": ".cache", str(tmp_path / "xdg"): "xdg"}.items():
            monkeypatch.setenv("XDG_CACHE_HOME", xdg)
            assert location.configured_directory() == tmp_path / base / "autotuned"


def test_without_a_home_the_store_is_temporary(local_disk, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with on_node(None):
        assert admin.current_location(create=False).live.is_relative_to(local_disk)
        assert store_after_a_round_trip().is_relative_to(local_disk)


@pytest.mark.parametrize("file_system", ["nfs4", "lustre", "fuse.sshfs"])
def test_a_networked_directory_becomes_the_remote(file_system, cache_dir, local_disk, monkeypatch):
    mounts = [*psutil.disk_partitions(all=True), types.SimpleNamespace(mountpoint=str(cache_dir), fstype=file_system)]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    assert store_after_a_round_trip().is_relative_to(local_disk)
    admin.stop()
    assert {path.suffix for path in cache_dir.iterdir()} == {".snapshot", ".origin"}
    (other_node := local_disk / "other").mkdir()
    monkeypatch.setenv("TMPDIR", str(other_node))
    assert connected() and stored_records() == by_key([make_record(0)])


def test_a_read_only_home_still_gives_its_records(cache_dir, local_disk):
    prefix = with_mounts(read_only=[cache_dir])
    tuning_job().finish()
    admin.stop()
    job = tuning_job(prefix=prefix)
    assert job.get("searches()") == 0
    assert Path(job.get("admin.status()['store']")).is_relative_to(local_disk)
    assert job.finish() == ""


def test_a_full_home_sends_the_store_to_local_disk(cache_dir, local_disk):
    job = tuning_job(prefix=with_mounts(small=(cache_dir, 64)))
    assert Path(job.get("admin.status()['store']")).is_relative_to(local_disk)
    assert (job.get("admin.status()['records']"), job.finish()) == (1, "")


def test_a_disk_that_fills_under_a_job_loses_nothing(cache_dir):
    job = tuning_job(prefix=with_mounts(small=(cache_dir, 1024)))
    try:
        job.do("""
            import contextlib
            ballast = os.environ["AUTOTUNED_DIR"] + "/ballast"
            with contextlib.suppress(OSError), open(ballast, "wb", buffering=0) as file:
                file.write(bytes(2 << 20))
            train(range(7, 37))
            assert admin.status()["records"] < 31
            os.unlink(ballast)
            while admin.status()["records"] < 31:
                time.sleep(0.05)
        """)
    finally:
        job.do("admin.stop()")  # its socket can't be seen from outside
    assert job.log().count("is the disk full?") == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_a_directory_that_another_user_made_in_our_name_is_not_used(cache_dir, local_disk):
    (theirs := cache_dir / "uid-0").mkdir()
    os.chown(theirs, 65534, 65534)
    assert store_after_a_round_trip().is_relative_to(local_disk)
    assert not any(theirs.iterdir())
