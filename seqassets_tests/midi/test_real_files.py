from collections import defaultdict

import pyarrow as pa
import pytest

from seqassets.midi import read_midi
from seqassets.midi.columns import parse_midi_files
from seqassets_tests.midi.handmade import notes_of, table_of

FOUR_QUARTERS = [(0, 480, 60), (480, 480, 62), (960, 480, 64), (1440, 480, 65)]


def test_only_files_without_bars_or_notes_are_set_aside(data):
    paths = sorted((data / "midi").glob("*/*.mid"))
    assert len(paths) == 183
    parsed = parse_midi_files(pa.array([path.read_bytes() for path in paths]))

    assert {paths[row].name: why for row, why in parsed.rejects if why != "no notes"} == {
        "test-2-tracks-type-2.mid": "type 2 (independent sequences)",
        "test-empty-file.mid": "empty file",
        "test-not-a-midi-file.mid": "not MIDI",
        "smpte-25fps-40.mid": "SMPTE division (no bars)",
    }
    silent = [paths[row] for row, why in parsed.rejects if why == "no notes"]
    assert [read_midi(path).note_count for path in silent] == [0] * 14
    flawed = defaultdict(list)
    for row, warning in parsed.warnings:
        flawed[warning].append(paths[row].stem)
    assert flawed == {
        "tracks beyond the header's count were passed over": ["test04"],
        "notes that never end were dropped": ["chuggachugga"],
        "overlapping notes of one pitch may be too long, as after a lost note-off": [
            "chuggachugga",
            "05-Boring-afternoon",
            "07-Transport-chaos",
            "10-Easy-driving",
            "13-Stephenson-blues",
            "14-Last-journey-of-the-Niagara",
            "27-March-Winds",
            "30-On-the-waterfront",
            "33-Journey-to-times-gone-by",
            "42-Stranger-Echoes",
        ],
    }
    stored = parsed.pieces["notes"].value_lengths().to_pylist()
    assert stored == [read_midi(paths[row]).note_count for row in parsed.rows]


@pytest.mark.parametrize(
    "name",
    [
        "bad-key-signature",
        "baseline",
        "no-end-of-track",
        "program-in-other-track",
        "riff-rmid",
        "running-status-after-meta",
        "trailing-crlf",
        "velocity0-running-status",
    ],
)
def test_odd_spellings_of_four_notes(data, name):
    path = data / "midi/odd" / f"{name}.mid"
    assert notes_of(path.read_bytes()) == FOUR_QUARTERS
    assert read_midi(path).tracks == [(40 * (name == "program-in-other-track"), False, 4)]
    assert not read_midi(path).warnings


def test_other_odd_files(data):
    files = {path.stem: path.read_bytes() for path in (data / "midi/odd").glob("*.mid")}
    assert notes_of(files["overlap-same-pitch"]) == [(0, 480, 60), (240, 720, 60)]
    assert [onset for onset, _, _ in notes_of(files["timesig-mid-bar"])] == [0, 480, 0, 480]
    assert read_midi(files["tpq-32767"]).bar_count == 120
    assert read_midi(files["unclosed-drum-notes"]).note_count == 0


@pytest.mark.parametrize("name", ["running-status-sysex", "running-status-metaevent"])
def test_running_status_survives_other_events(data, name):
    notes = notes_of((data / "midi/jazz-soft" / f"test-{name}.mid").read_bytes())
    assert [pitch for _, _, pitch in notes] == [60, 62, 64, 65, 67, 69, 71, 72]


def test_real_songs_keep_their_notes_when_written(real_songs):
    for path in real_songs:
        piece = read_midi(path)
        assert read_midi(piece.to_bytes()).tracks == piece.tracks, path.name


def test_only_copies_of_a_song_share_a_hash(real_songs):
    pieces = table_of(*(path.read_bytes() for path in real_songs))
    names = defaultdict(list)
    for path, notes_hash in zip(real_songs, pieces["notes_hash"].to_pylist(), strict=True):
        names[notes_hash].append(path.stem)
    copies = [group for group in names.values() if len(group) > 1]
    assert copies == [["test18", "test19"], ["test20", "test21"]]
