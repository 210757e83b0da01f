import dataclasses

from hypothesis import given, settings
from hypothesis import strategies as st

from autotuned.cache import codec
from autotuned.cache.entry import merge, seal
from autotuned.cache.record import Coverage
from tools.synthetic import make_key, make_record

KEY = make_key(0)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def rival(generation=1, families="a", limit=0, seed=0, index=0):
    record = make_record(index, seed=seed, trials=1, generation=generation)
    return codec.encode_record(dataclasses.replace(record, coverage=Coverage(frozenset(families), limit)))


few = st.integers(0, 2)
records = st.builds(rival, st.integers(1, 3), st.sampled_from(["a", "b", "ab"]), few, few, few)
pins = st.builds(lambda stamp, body: seal(codec.pin_address(KEY.digest), (stamp,), b"", body), few, st.binary())
stores = st.lists(records | records.map(codec.tombstone) | pins, max_size=8)


def merged(*parts):
    return sorted(merge(entry for part in parts for entry in part).values())


@seeded
@given(stores, stores, stores)
def test_merging_is_commutative_associative_and_idempotent(a, b, c):
    assert merged(a, b) == merged(b, a)
    assert merged(merged(a, b), c) == merged(a, merged(b, c))
    assert merged(a, a) == merged(merged(a), a) == merged(a)


def test_generation_counts_first_then_removal_then_coverage():
    ascending = [
        rival(1, "a", 0),
        rival(1, "a", 100),
        rival(1, "ab", 0),
        codec.tombstone(rival(1)),
        rival(2, "a", 0),
    ]
    for index, lower in enumerate(ascending):
        for higher in ascending[index + 1 :]:
            assert merged([lower, higher]) == merged([higher, lower]) == [higher]


def test_a_tie_goes_to_the_lower_checksum():
    rivals = [rival(seed=seed) for seed in range(10)]
    assert merged(rivals) == [min(rivals, key=lambda entry: entry.checksum)]


def test_an_override_outranks_what_its_maker_saw_even_from_a_clock_that_is_ahead():
    ahead = codec.encode_pin(KEY.digest, "cudnn/a", [])
    ahead = seal(ahead.address, (2 * ahead.rank[0],), ahead.subject, ahead.body)
    assert codec.assemble(KEY, [ahead]).pin == "cudnn/a"
    assert codec.assemble(KEY, [codec.encode_pin(KEY.digest, None, [ahead]), ahead]).pin is None


def test_bans_of_different_candidates_are_no_rivals():
    bans = [codec.encode_ban(KEY.digest, "a/1", True, []), codec.encode_ban(codec.EVERYWHERE, "a/2", True, [])]
    assert codec.assemble(KEY, bans, suspended=["a/3"]).bans == {"a/1", "a/2", "a/3"}
