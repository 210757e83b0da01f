import dataclasses
import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from autotuned.cache import codec
from autotuned.cache.entry import MAX_ENTRY_BYTES, Damaged, pack, parse, salvage, seal, unpack
from autotuned.cache.key import Key
from autotuned.cache.record import Coverage, Record, Stored, Trial
from tools import fuzz_decoders
from tools.synthetic import make_key, make_record

text, sizes, times = st.text(max_size=8), st.integers(0, 2**63 - 1), st.floats(0, 1e9)
values = st.recursive(st.none() | st.booleans() | sizes | times | text, lambda inner: st.lists(inner).map(tuple))
keys = st.builds(Key, text, st.dictionaries(text, values, max_size=4), text, text, st.booleans(), sizes)
trials = st.builds(Trial, text, times, times, times, sizes, st.none() | text, st.booleans())
records = st.builds(
    Record,
    keys,
    sizes,
    st.builds(Coverage, st.frozensets(text), sizes),
    st.lists(trials, max_size=4).map(tuple),
    st.none() | text,
    sizes,
    times,
    st.dictionaries(text, st.binary(), max_size=2),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(records)
def test_a_record_comes_back_as_it_was(record):
    assert codec.decode_record(parse(codec.encode_record(record).blob)) == record


def test_every_part_of_a_key_tells_records_apart_and_the_order_of_fields_does_not():
    key = make_key(0)
    parts = {"group": "x", "device": "x", "library": "x", "deterministic": True, "alignment": 4, "version": 2}
    others = [dataclasses.replace(key, **{name: value}) for name, value in parts.items()]
    others += [dataclasses.replace(key, problem={**key.problem, name: "x"}) for name in key.problem]
    assert len({other.digest for other in [key, *others]}) == len(others) + 1
    assert dataclasses.replace(key, problem=dict(reversed(key.problem.items()))).digest == key.digest


def test_any_changed_or_missing_byte_is_noticed():
    blob = codec.encode_record(make_record(0, trials=2)).blob
    for at in range(len(blob)):
        for damaged in (blob[:at], blob[:at] + bytes([blob[at] ^ 1]) + blob[at + 1 :]):
            with pytest.raises(Damaged):
                parse(damaged)


def with_body(entry, **changes):
    return seal(entry.address, entry.rank, entry.subject, pack(unpack(entry.body) | changes))


@pytest.mark.parametrize("time_us", [-1.0, math.nan, "fast", None])
def test_a_record_that_makes_no_sense_is_a_miss_that_keeps_its_generation(time_us):
    entry = with_body(
        codec.encode_record(make_record(0, generation=3)), trials=[("a", time_us, 0.0, 0.0, 0, None, False)]
    )
    assert codec.assemble(make_key(0), [entry]) == Stored(None, 3)


def test_a_key_that_no_job_would_spell_so_is_damaged():
    packed = Key("conv", {}, "cpu", "oneDNN", alignment=16).packed
    assert codec.decode_key(packed).alignment == 16
    with pytest.raises(Damaged):
        codec.decode_key(packed[:-1] + b"\xcc\x10")  # the same number in two bytes


def test_a_record_under_another_keys_digest_is_a_miss():
    entry = codec.encode_record(make_record(0))
    misfiled = seal(codec.RECORD + make_key(1).digest, entry.rank, entry.subject, entry.body)
    assert codec.assemble(make_key(1), [misfiled]).record is None


def test_fields_that_a_later_release_adds_are_passed_over():
    entry = codec.encode_record(record := make_record(0))
    longer = [(*row, "more") for row in unpack(entry.body)["trials"]]
    assert codec.decode_record(with_body(entry, trials=longer, energy=1.5)) == record


def test_a_record_that_is_too_large_loses_only_its_compiled_code():
    record = dataclasses.replace(make_record(0), artifacts={"plan": bytes(MAX_ENTRY_BYTES)})
    assert codec.decode_record(codec.encode_record(record)) == make_record(0)


def test_salvage_finds_whole_entries_wherever_they_lie(tmp_path):
    entries = [codec.encode_record(make_record(index)) for index in range(3)]
    across_blocks = bytes((1 << 20) - 2)
    (path := tmp_path / "file").write_bytes(across_blocks + entries[0].blob + entries[1].blob[:-9] + entries[2].blob)
    with io.FileIO(path) as file:
        assert list(salvage(file)) == [entries[0], entries[2]]


def test_a_short_fuzz_run():
    outcomes = fuzz_decoders.fuzz(cases=1500, seed=1)
    assert all(outcomes[target, outcome] for target in fuzz_decoders.TARGETS for outcome in ("taken", "refused"))
