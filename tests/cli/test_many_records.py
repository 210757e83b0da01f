"""Commands on more records than they sort, or decode in one process."""

import dataclasses

import psutil
import pytest

from autotuned.cache import admin
from autotuned.cache.record import Trial
from autotuned.cli.spread import FEW_RECORDS
from tests.support.commands import report, run, start
from tests.support.daemons import eventually, has_exited
from tests.support.stores import fill, write_snapshot
from tools.synthetic import make_record

RECORDS = [make_record(index, trials=2) for index in range(FEW_RECORDS + 1200)]


def changed(record, **key):
    return dataclasses.replace(record, key=dataclasses.replace(record.key, **key))


def test_ls_prints_each_record_once_with_its_overrides(tmp_path):
    fill([*RECORDS, rare := changed(RECORDS[0], group="cudnn")])  # a word that all the others have, too
    with admin.Admin() as cache:
        cache.pin(rare.key, rare.trials[1].name)
        cache.ban(None, rare.trials[0].name)
        cache.export(file := tmp_path / "file")
    ids, listed, done = sorted(record.key.id for record in (*RECORDS, rare)), report("ls"), run("ls")
    assert [entry["id"] for entry in listed] == [line.split()[0] for line in done.stdout.splitlines()[1:]] == ids
    assert f"{len(ids):,} records." in done.stderr
    assert {entry["winner"] for entry in listed} == {rare.trials[1].name}
    assert report("ls", "--snapshot", file) == listed
    assert [(entry["id"], entry["pin"]) for entry in report("ls", "--group", "cudnn")] == [
        (rare.key.id, rare.trials[1].name)
    ]


def test_ls_that_is_killed_while_its_reader_waits_leaves_no_process():
    fill(RECORDS)
    with start("ls") as command:
        assert command.stdout.readline().startswith("id ")
        children = psutil.Process(command.pid).children()
        command.kill()
    eventually(lambda: all(has_exited(child.pid) for child in children))


def test_unban_counts_the_records_that_were_searched_during_the_ban():
    passed_over = Trial("cudnn/other", rejected="banned")
    fill([*RECORDS[3:], *(dataclasses.replace(each, trials=(*each.trials, passed_over)) for each in RECORDS[:3])])
    run("ban", "--all", "other")
    assert "no time in 3 records" in run("unban", "--all", "other").stderr


@pytest.mark.parametrize("library", ["cudnn 9.19.0", "cudnn 9.20.0"])
def test_diff_puts_the_worst_loss_first(tmp_path, library):
    def slowed(record, factor):
        trials = (dataclasses.replace(record.trials[0], time_us=record.trials[0].time_us * factor),)
        return changed(dataclasses.replace(record, trials=trials), library=library)

    earlier = [make_record(index, trials=1) for index in range(len(RECORDS))]
    later = [slowed(record, 2 + index) for index, record in enumerate(earlier[1:])]
    files = write_snapshot(tmp_path / "a", earlier), write_snapshot(tmp_path / "b", later)
    *rows, _, totals = run("diff", *files).stdout.splitlines()[1:]
    assert [row.split()[1] for row in rows[:-1]] == [record.key.id for record in reversed(later)]
    assert rows[-1].split()[:4] == ["only", "in", "A", RECORDS[0].key.id]
    assert totals.startswith(f"{len(later):,} changed, 0 unchanged, 1 only in")
