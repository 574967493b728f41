"""Timed events as the bytes of a MIDI file."""

import struct
from collections.abc import Iterable, Sequence

QUARTER = 480
"""Ticks to a quarter note, which are also the units of stored pieces."""
DRUM_CHANNEL = 9

Event = tuple[int, bytes]
"""A tick and a message."""

_LONGEST_WAIT = (1 << 28) - 1


def meter_event(numerator: int, denominator: int) -> bytes:
    return bytes([0xFF, 0x58, 4, numerator, (denominator >> 1).bit_length(), 24, 8])


def midi_file(tracks: Sequence[Iterable[Event]]) -> bytes:
    """A file of type 1. A track's events at one tick keep their order."""
    header = struct.pack(">4sIHHH", b"MThd", 6, 1, len(tracks), QUARTER)
    return header + b"".join(map(_chunk, tracks))


def _chunk(events: Iterable[Event]) -> bytes:
    body, now = bytearray(), 0
    for tick, message in sorted(events, key=lambda event: event[0]):
        rests, wait = divmod(tick - now, _LONGEST_WAIT)
        body += b"\xff\xff\xff\x7f\xff\x01\x00" * rests  # the longest wait, before an empty text
        body.extend(0x80 | (wait >> shift) & 0x7F for shift in (21, 14, 7) if wait >> shift)
        body += bytes([wait & 0x7F]) + message
        now = tick
    body += b"\x00\xff\x2f\x00"
    return struct.pack(">4sI", b"MTrk", len(body)) + body
