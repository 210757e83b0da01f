import pytest

from autotuned.cache import wire
from autotuned.cache.entry import Damaged


def test_frames_come_out_whole_however_the_bytes_arrive():
    messages = [("lookup", b"\0" * 16), (), ("seen", {b"key": 3})]
    buffer, taken = bytearray(), []
    for byte in b"".join(map(wire.frame, messages)):
        buffer.append(byte)
        if (message := wire.take_frame(buffer)) is not None:
            taken.append(message)
    assert (taken, buffer) == (messages, b"")


def test_the_limit_is_met_on_the_length_alone():
    assert wire.take_frame(bytearray(wire.LENGTH.pack(16 << 20))) is None
    with pytest.raises(Damaged, match="limit of 16 MiB"):
        wire.take_frame(bytearray(wire.LENGTH.pack((16 << 20) + 1)))


@pytest.mark.parametrize(
    "payload",
    [b"", b"\xc1", b"\x01", b"\x90\x90", b"\xdd\xff\xff\xff\xff", b"\x91" * 5000 + b"\x90", b"\x91\x81\x90\x01"],
    ids=["empty", "no msgpack", "no array", "two values", "a huge count", "deep", "an array as a key"],
)
def test_a_garbled_frame_is_refused(payload):
    with pytest.raises(Damaged):
        wire.take_frame(bytearray(wire.LENGTH.pack(len(payload)) + payload))
