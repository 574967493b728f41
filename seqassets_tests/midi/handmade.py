"""MIDI files and Jagged corpora, written byte by byte."""

import struct

import pyarrow as pa

from seqassets.midi.columns import parse_midi_files

END = bytes.fromhex("00 ff2f00")


def wait(ticks):
    high = [0x80 | (ticks >> shift) & 0x7F for shift in (21, 14, 7) if ticks >> shift]
    return bytes([*high, ticks & 0x7F])


def chunk(body, tag=b"MTrk"):
    return tag + struct.pack(">I", len(body)) + body


def header(tracks=1, kind=1, division=96):
    return chunk(struct.pack(">HHH", kind, tracks, division), b"MThd")


def midi_file(*bodies, kind=1, division=96):
    return header(len(bodies), kind, division) + b"".join(chunk(body + END) for body in bodies)


def meter(numerator, denominator, after=0):
    return wait(after) + bytes([0xFF, 0x58, 4, numerator, denominator.bit_length() - 1, 24, 8])


def play(notes, channel=0, velocity=80):
    """The events of notes given as (start, length, pitch)."""
    switches = [(start, 0x90, pitch) for start, _, pitch in notes]
    switches += [(start + length, 0x80, pitch) for start, length, pitch in notes]
    body, now = bytearray(), 0
    for tick, kind, pitch in sorted(switches):
        body += wait(tick - now) + bytes([kind | channel, pitch, velocity])
        now = tick
    return bytes(body)


def quarters(pitches, length=96, **options):
    return play([(n * length, length, pitch) for n, pitch in enumerate(pitches)], **options)


def table_of(*files):
    parsed = parse_midi_files(pa.array(files, pa.binary()))
    assert not parsed.rejects
    return pa.table(parsed.pieces)


def with_songs(lab, songs):
    for number, song in enumerate(songs):
        lab.write(f"songs/{number}.mid", song)
    return lab


def notes_of(file):
    """Each note of a file as (onset in its bar, duration, pitch), in 480ths of a quarter."""
    return timings(table_of(file).to_pylist()[0])


def timings(row):
    return [(note["onset"], note["duration"], note["pitch"]) for note in row["notes"]]


def varint(value):
    value &= (1 << 64) - 1
    return bytes([value]) if value < 0x80 else bytes([0x80 | value & 0x7F]) + varint(value >> 7)


def message(*fields):
    """A protobuf message from (field number, integer or bytes)."""
    return b"".join(
        varint(number << 3) + varint(value)
        if isinstance(value, int)
        else varint(number << 3 | 2) + varint(len(value)) + value
        for number, value in fields
    )


def jagged_record(*tracks, signature=(4, 4), resolution=12, kind=10, packed=False):
    """A track is a list of bars, and a bar a list of (time, velocity, pitch, delta)."""
    events, fields = [], []
    for track in tracks:
        bars = []
        for bar in track:
            places = range(len(events), len(events) + len(bar))
            events += [message(*zip((1, 2, 3, 12), event, strict=True)) for event in bar]
            listed = [b"".join(map(varint, places))] if packed else places
            bars.append(message(*((1, at) for at in listed), (8, signature[0]), (9, signature[1])))
        fields.append((1, message(*((1, bar) for bar in bars), (3, 40), (5, kind))))
    return message(*fields, *((2, event) for event in events), (3, resolution))


def jagged_header(items):
    """Items are (split id, start, end, decompressed size)."""
    return message(*((split + 1, message(*enumerate(place, 1))) for split, *place in items))
