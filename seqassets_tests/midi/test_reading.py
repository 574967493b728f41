import struct

import pytest

from seqassets.errors import SeqassetsError
from seqassets.midi import read_midi
from seqassets_tests.midi.handmade import (
    END,
    chunk,
    header,
    meter,
    midi_file,
    notes_of,
    play,
    quarters,
    table_of,
    wait,
)

hexes = bytes.fromhex
TUNE = quarters([60, 62, 64, 65])
NOTES = [(0, 480, 60), (480, 480, 62), (960, 480, 64), (1440, 480, 65)]


def riff(file):
    odd_chunk = b"DISP" + struct.pack("<I", 3) + b"abc\0"
    body = b"RMID" + odd_chunk + b"data" + struct.pack("<I", len(file)) + file
    return b"RIFF" + struct.pack("<I", len(body)) + body


def with_running_status(between):
    rest = hexes("60 3c00 00 3e50 60 3e00 00 4050 60 4000 00 4150 60 4100")
    return midi_file(hexes("00 903c50") + between + rest)


WHOLE = {
    "riff wrapper": riff(midi_file(TUNE)),
    "no end of track": header() + chunk(TUNE),
    "bytes after the end of track": header() + chunk(TUNE + END + TUNE),
    "bytes after the last chunk": midi_file(TUNE) + b"\x1a" * 50,
    "unknown chunk": header() + chunk(b"junk!", b"XFIH") + chunk(TUNE + END),
    "long header": chunk(hexes("0001 0001 0060 beef"), b"MThd") + chunk(TUNE + END),
    "running status": with_running_status(b""),
    "running status over meta": with_running_status(hexes("00 ff01 01 41")),
    "running status over sysex": with_running_status(hexes("00 f0 02 7ef7")),
    "running status over cable messages": with_running_status(hexes("00 f8 00 f2 0102")),
    "nonsense key signature": midi_file(hexes("00 ff59 02 ffff") + TUNE),
    "pedal and tempo": midi_file(hexes("00 b0407f 00 ff5103 010203 00 d040") + TUNE),
    "32,767 ticks a quarter": midi_file(quarters([60, 62, 64, 65], 32767), division=32767),
}
FLAWED = {
    "fewer tracks than stated": (header(3) + chunk(TUNE + END), "fewer tracks"),
    "more tracks than stated": (midi_file(TUNE) + chunk(TUNE + END), "beyond the header"),
    "cut in an event": (midi_file(TUNE + hexes("00 903c50"))[:-5], "cut short"),
    "meta longer than its track": (midi_file(TUNE + hexes("00 ff01 7f")), "cut short"),
    "endless quantity": (midi_file(TUNE + hexes("ffffffffff")), "no event"),
    "data before any status": (midi_file(TUNE, hexes("00 3c50")), "no event"),
    "controller above 127": (midi_file(hexes("00 b007ff") + TUNE), "impossible values"),
    "meter of 0": (midi_file(meter(0, 4) + TUNE), "impossible values"),
    "meter over 2**200": (midi_file(meter(4, 2**200) + TUNE), "impossible values"),
    "unclosed note": (midi_file(hexes("00 992450") + TUNE), "never end"),
    "note on the bar's last tick": (
        midi_file(quarters([60, 62, 64, 65], 9600), play([(38399, 1, 70)]), division=9600),
        "past their bar",
    ),
}
REFUSED = {
    "type 2": midi_file(TUNE, kind=2),
    "SMPTE": midi_file(TUNE, division=0xE728),
    "empty": b"",
    "not MIDI": b"<html>Not found</html>",
    "damaged header": midi_file(TUNE, division=0),
    "too many bars": midi_file(play([(0, 2**28 - 1, 60)]), division=1),
    "too many empty bars": midi_file(*[play([(0, 16_000 * 4, 60)])] * 100, division=1),
}


@pytest.mark.parametrize("name", WHOLE)
def test_odd_files_give_all_their_notes(name):
    assert notes_of(WHOLE[name]) == NOTES
    assert not read_midi(WHOLE[name]).warnings


@pytest.mark.parametrize("name", FLAWED)
def test_flawed_files_give_their_notes_and_a_warning(name):
    file, expected = FLAWED[name]
    assert notes_of(file) == NOTES
    (warning,) = read_midi(file).warnings
    assert expected in warning


@pytest.mark.parametrize("reason", REFUSED)
def test_files_without_bars_are_refused(reason, tmp_path):
    path = tmp_path / "song.mid"
    path.write_bytes(REFUSED[reason])
    with pytest.raises(SeqassetsError, match=f"song.mid: {reason}"):
        read_midi(path)


def test_too_many_notes_are_refused():
    with pytest.raises(SeqassetsError, match="too many notes"):
        read_midi(midi_file(hexes("00 903c50") + hexes("00 3c50") * 2**22))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(SeqassetsError, match=r"absent\.mid: No such file"):
        read_midi(tmp_path / "absent.mid")


def test_a_file_cut_anywhere_keeps_its_whole_notes():
    file, first_event = midi_file(TUNE), len(header()) + 8
    for size in range(len(header()), len(file)):
        piece = read_midi(file[:size])
        assert piece.note_count == max(size - first_event, 0) // 8
        assert piece.warnings


def test_ticks_may_pass_32_bits():
    silence = (wait(32767 * 8000) + hexes("ff0100")) * 20
    file = midi_file(meter(16, 4) + silence + quarters([60], 32767), division=32767)
    assert read_midi(file).bar_count == 10_001
    assert notes_of(file) == [(0, 480, 60)]


def test_type_0_is_split_by_channel_and_program():
    body = quarters([36], channel=9) + hexes("00 c105") + quarters([50, 51], channel=1)
    body += hexes("00 c103") + quarters([52], channel=1) + TUNE
    tracks = read_midi(midi_file(body, kind=0)).tracks
    assert tracks == [(0, False, 4), (3, False, 1), (5, False, 2), (0, True, 1)]


def test_chunks_share_programs_but_not_open_notes():
    piece = read_midi(midi_file(hexes("00 c028 00 903c50"), hexes("10 803c00") + TUNE))
    assert piece.tracks == [(40, False, 4)]


def test_an_end_closes_the_oldest_note_and_empty_notes_stay():
    body = hexes("00 903c50 30 3c50 30 3c00 60 3c00 00 3e50 00 3e00")
    assert notes_of(midi_file(body)) == [(0, 480, 60), (240, 720, 60), (960, 1, 62)]


def test_every_meter_starts_a_bar_and_the_last_at_a_tick_wins():
    changes = meter(4, 4, after=96) + meter(5, 4, after=96), meter(6, 8, after=192)
    (row,) = table_of(midi_file(*changes, meter(2, 4, after=480), TUNE)).to_pylist()
    bars = [tuple(bar.values()) for bar in row["bars"]]
    assert bars == [(4, 4, 48), (4, 4, 48), (6, 8, 36), (2, 4, 24)]
    assert row["cells"] == [0, 1, 2, 4, 4]


def test_a_huge_chord_is_sorted():
    pitches = list(range(127, -1, -1)) * 20
    starts, ends = (b"".join(bytes([0, 0x90, p, force]) for p in pitches) for force in (80, 0))
    assert [pitch for _, _, pitch in notes_of(midi_file(starts + ends))] == sorted(pitches)
