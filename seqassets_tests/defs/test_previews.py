"""A musician can read a MIDI asset in `show`. `test_ui.py` has the same for the UI."""

from seqassets.catalog.instruments import PROGRAMS
from seqassets_tests.midi.handmade import meter, midi_file, play

VIOLIN = bytes([0, 0xC0, 40])
TUNE = [(0, 96, 64), (0, 96, 60), (96, 96, 70), (576, 96, 72)]
WALTZ = midi_file(meter(3, 4), play([(48, 24, 36)], channel=9), VIOLIN + play(TUNE))
OPENING = "Violin, from bar 1: C4+E4 Bb4 | rest | C5"
SUMMARY = "3 bars, 5 notes in 3/4: Drums (1), Violin (4)"


def write_songs(lab):
    """A file that is not MIDI lies between two that are."""
    for name, content in {"a": WALTZ, "b": b"ID3", "c": WALTZ}.items():
        lab.write(f"songs/{name}.mid", content)
    return {
        "source": {"path": "songs", "format": "midi"},
        "stages": {"pieces": {"use": "parse_midi"}},
    }


def test_show_has_words_and_its_json_keeps_the_numbers(lab):
    songs = lab.define_all(p=write_songs(lab))
    songs.build()
    for asset in ("p/raw", "p/pieces"):
        rows = songs.run("show", asset).stdout.partition("Row 0")[2]
        assert OPENING in rows and SUMMARY in rows and "onset" not in rows
    assert songs.json("show", "p/pieces")["first_rows"][0]["notes"][0]["pitch"] == 36


def test_programs_have_their_general_midi_names():
    families = "Piano Celesta Organ Guitar Bass Violin Ensemble Trumpet Sax Piccolo Lead Pad Rain"
    words = [*families.split(), "Sitar", "Bell", "Fret"]
    assert all(word in name for word, name in zip(words, PROGRAMS[::8], strict=True))
    assert PROGRAMS[127:] == ["Gunshot"]
