"""Where midigpt's rules give other notes than a file may mean, the piece says so."""

import pytest

from seqassets.midi import read_midi
from seqassets_tests.midi.handmade import midi_file, notes_of, play, quarters, wait

OVERLAPS = "overlapping notes of one pitch may be too long, as after a lost note-off"
UNCLOSED = "notes that never end were dropped"
ELSEWHERE = "notes do not have the instrument that another track chose for their channel"


def switches(pattern, channel=3):
    """One pitch: + starts a note, - ends one, and a dot waits 24 ticks."""
    events = {
        "+": bytes([0, 0x90 | channel, 45, 70]),
        "-": bytes([0, 0x90 | channel, 45, 0]),
        ".": bytes([24, 0xB0, 7, 100]),
    }
    return b"".join(events[sign] for sign in pattern)


def program(number, channel=2, after=0):
    return wait(after) + bytes([0xC0 | channel, number])


def port(number):
    return bytes([0, 0xFF, 0x21, 1, number])


@pytest.mark.parametrize(
    ("pattern", "warnings"),
    [
        pytest.param("+..+.-.+.-.-", [OVERLAPS], id="a late note-off"),
        pytest.param("+.+.-+.-+.-.-", [OVERLAPS], id="a late note-off among notes that touch"),
        pytest.param("++.-.+.-.+.-.-", [OVERLAPS], id="a doubled note-on"),
        pytest.param("-+..+.-.+.-.-", [OVERLAPS], id="a note-off before its note-on"),
        pytest.param("+..+.-", [UNCLOSED, OVERLAPS], id="a lost note-off"),
        pytest.param("+.-.+", [UNCLOSED], id="only the last note-off lost"),
        pytest.param("+.+.-.-." * 3, [], id="single overlaps"),
        pytest.param("+.+.-.+-.+.-.-", [], id="single overlaps between notes that touch"),
        pytest.param("+.+-.+-.+-.-", [], id="each note-on just before the last note-off"),
        pytest.param("++.--." * 3, [], id="doubled notes"),
    ],
)
def test_overlaps_in_a_row_are_told_of(pattern, warnings):
    assert read_midi(midi_file(switches(pattern))).warnings == warnings


def test_overlapping_notes_keep_midigpts_lengths():
    file = midi_file(switches("+..+.-.+.-.-"))
    assert notes_of(file) == [(0, 360, 45), (240, 360, 45), (480, 240, 45)]


def test_drums_may_overlap():
    assert not read_midi(midi_file(switches("+..+.-.+.-.-", channel=9))).warnings


TUNE = quarters([50, 52, 54, 55], channel=2)
LATE_TUNE = play([(500, 10, 70)], channel=2)


@pytest.mark.parametrize(
    ("chunks", "played", "as_midigpt"),
    [
        pytest.param([program(73), TUNE], [73], [0], id="set before"),
        pytest.param([TUNE, program(73)], [73], [0], id="set in a later chunk"),
        pytest.param([program(5), program(73), TUNE], [73], [0], id="the last at one tick"),
        pytest.param([program(73) + TUNE, LATE_TUNE], [73, 73], [73, 0], id="two hands"),
        pytest.param([program(5) + program(73, after=150), TUNE], [5, 73], [0], id="changed"),
        pytest.param([program(73), TUNE + program(5) + TUNE], [5, 73], [0, 5], id="own later"),
        pytest.param([port(1) + program(73), port(1) + TUNE], [73], [0], id="one port"),
        pytest.param([program(25, 9), quarters([36], channel=9)], [25], [0], id="drum kit"),
    ],
)
def test_a_chunk_without_a_program_plays_its_channel_s(chunks, played, as_midigpt):
    piece, old = (read_midi(midi_file(*chunks), as_midigpt=flag) for flag in (False, True))
    assert ([track.instrument for track in piece.tracks], piece.warnings) == (played, [])
    assert ([track.instrument for track in old.tracks], old.warnings) == (as_midigpt, [ELSEWHERE])
    assert piece.note_count == old.note_count


@pytest.mark.parametrize("other", [program(73, after=288), program(0, after=9)])
def test_a_chunk_keeps_the_program_that_it_set_itself(other):
    piece = read_midi(midi_file(program(5) + TUNE, other))
    assert ([track.instrument for track in piece.tracks], piece.warnings) == ([5], [ELSEWHERE])


@pytest.mark.parametrize(
    "chunks",
    [
        pytest.param([program(0), TUNE], id="piano"),
        pytest.param([program(73, channel=1), program(73, channel=3), TUNE], id="other channels"),
        pytest.param([program(73), port(1) + TUNE], id="another port"),
        pytest.param([program(73, after=289), TUNE], id="after the last onset"),
        pytest.param([program(73) + program(0), TUNE], id="taken back"),
        pytest.param([program(73, after=9), program(73) + TUNE], id="the same program"),
        pytest.param([program(5) + TUNE, program(73) + TUNE], id="each its own at one tick"),
        pytest.param([program(5) + TUNE, program(73, after=400) + TUNE], id="taking turns"),
    ],
)
def test_programs_that_change_no_note_are_not(chunks):
    assert not read_midi(midi_file(*chunks)).warnings
