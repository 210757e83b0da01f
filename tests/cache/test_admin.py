import pytest

from autotuned.base import settings
from autotuned.base.errors import ArgumentError
from autotuned.cache import admin
from autotuned.cache.client import Client
from tests.support.stores import fill
from tools.synthetic import make_key, make_record

KEY = make_key(0)


@pytest.fixture
def cache():
    fill(map(make_record, range(40)))
    with admin.Admin() as opened:
        yield opened


def test_an_id_may_be_cut_short_while_it_fits_one_record(cache):
    assert cache.resolve(f" {KEY.id[:7].upper()} ").record == make_record(0)
    for id, cause in {
        KEY.id[0]: "fits several",
        "0" * 12: "no record",
        "conv": "not a record's id",
        "": "not a",
    }.items():
        with pytest.raises(ArgumentError, match=cause):
            cache.resolve(id)


def test_overrides_are_made_and_undone(cache):
    cache.pin(KEY, "a/1")
    cache.pin(KEY, "a/2")
    cache.ban(KEY, "a/3")
    cache.ban(None, "a/4")
    stored = cache.resolve(KEY.id)
    assert (stored.pin, stored.bans, cache.bans_everywhere()) == ("a/2", {"a/3", "a/4"}, {"a/4"})
    assert cache.resolve(make_key(1).id).bans == {"a/4"}
    for were_there in (True, False):
        assert [cache.unpin(KEY), cache.unban(KEY, "a/3"), cache.unban(None, "a/4")] == [were_there] * 3
    stored = cache.resolve(KEY.id)
    assert (stored.pin, stored.bans) == (None, set())


def test_a_removed_record_comes_back_only_by_a_new_search(cache):
    cache.ban(KEY, "a/1")
    assert [cache.remove(KEY), cache.remove(KEY), cache.remove(None), admin.status()["records"]] == [1, 0, 39, 0]
    stored = Client().submit(make_record(0, seed=5))
    assert (stored.record, stored.generation, stored.bans) == (None, 1, {"a/1"})
    assert Client().submit(again := make_record(0, generation=2)).record == again
    assert admin.status()["records"] == 1


def test_frozen_mode_reads_and_changes_nothing(cache):
    settings.update({"AUTOTUNED_FROZEN": True})
    with pytest.raises(ArgumentError, match="AUTOTUNED_FROZEN"):
        cache.remove(None)
    assert len(list(cache.records())) == 40


def test_seen_problems_add_up_and_leave_when_tuned(cache):
    for calls in ({100: 1, 101: 5, 0: 9}, {100: 7, 102: 2}):
        (client := Client()).note_seen({make_key(index): count for index, count in calls.items()})
        client.lookup(KEY)  # its reply shows that the daemon has read what came before
    assert cache.seen() == [(make_key(100), 8), (make_key(101), 5), (make_key(102), 2)]
    client.submit(make_record(101))
    assert [key for key, _ in cache.seen()] == [make_key(100), make_key(102)]
