"""Files that the first release wrote, which every later one must open. Never write them again: add to them."""

import gzip
import shutil

import autotuned as at
from autotuned.cache import admin, codec, snapshot
from autotuned.cache.key import Key
from autotuned.cache.usage import GroupUsage
from tests.support.daemons import serve
from tests.support.formats import KEY, REMOVED_KEY, SAMPLES, STORED, assert_holds_the_samples
from tests.support.stores import exported


def test_a_convolution_keeps_its_key():
    problem = at.ConvProblem(input=(8, 64, 56, 56), weight=(64, 64, 3, 3), padding=1, dtype="float16", layout="NHWC")
    key = Key(problem.group, problem.stored_fields(), KEY.device, KEY.library, alignment=16)
    assert (key, key.digest.hex()) == (KEY, "2adb74c94b06b20e3f5bf0a96eefe988")


def test_a_record_keeps_its_bytes_so_that_releases_agree_on_ties():
    assert codec.encode_record(STORED.record).blob in (SAMPLES / "snapshot").read_bytes()


def test_the_snapshot():
    with snapshot.Snapshot(SAMPLES / "snapshot") as opened:
        assert list(opened.records()) == [STORED]
    with admin.Admin() as cache:
        cache.import_([SAMPLES / "snapshot"])
    assert_holds_the_samples()
    assert exported() == (SAMPLES / "snapshot").read_bytes()


def test_the_store():
    (store := admin.current_location(create=True).store).mkdir()
    (store / "data.mdb").write_bytes(gzip.decompress((SAMPLES / "data.mdb.gz").read_bytes()))
    assert_holds_the_samples()
    with admin.Admin() as cache:
        (job,) = cache.statistics()
        assert (job.name, job.ranks[3].steps) == ("sample", {0: {"conv": GroupUsage(1, 2, 3, 4, 0.5, 0.25)}})
        assert cache.seen() == [(REMOVED_KEY, 7)]
    assert not admin.status()["warnings"]


def test_the_shared_directory(tmp_path):
    serve("--remote", shutil.copytree(SAMPLES / "shared", tmp_path / "shared"))
    assert_holds_the_samples()
