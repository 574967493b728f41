"""The ids must be those that MIDI-GPT's published checkpoints were trained on."""

import json
import random
from collections import Counter

import midigpt
import pytest
from midigpt import _core as oracle
from midigpt.tokenizer.tokenizer import Tokenizer

from seqassets.errors import UsageError
from seqassets.midi import Encoder, read_midi
from seqassets.midi.encoder import GENRES

ENCODERS = ("yellow", "prism", "expressive")
# midigpt refuses or misreads these. test_real_files.py says what they should give.
BEYOND_MIDIGPT = {
    *("test-2-tracks-type-2.mid", "test-empty-file.mid", "test-not-a-midi-file.mid"),
    *("test-running-status-sysex.mid", "riff-rmid.mid", "smpte-25fps-40.mid"),
}


@pytest.fixture(scope="module")
def readings(data):
    """Each file's name, our piece, and midigpt's tracks that have notes."""
    found = []
    for path in sorted((data / "midi").glob("*/*.mid")):
        if path.name not in BEYOND_MIDIGPT:
            tracks = midigpt.Score.from_midi(str(path)).tracks
            played = [track for track in tracks if any(bar.notes for bar in track.bars)]
            found.append((path.name, read_midi(path, as_midigpt=True), played))
    return found


@pytest.mark.parametrize("name", ENCODERS)
def test_reference_windows(data, name):
    lines = (data / "midi/golden-tokens" / f"{name}.jsonl").read_text().splitlines()
    assert len(lines) == 60
    for window in map(json.loads, lines):
        piece = read_midi(data / "midi" / window.pop("file"), as_midigpt=True)
        ids = window.pop("ids")
        assert Encoder(name).encode(piece, **window) == ids, window


def test_every_file_has_midigpts_tracks_and_bars(readings):
    assert len(readings) == 177
    for name, piece, tracks in readings:
        expected = [
            (track.instrument, track.track_type == "drum", sum(len(b.notes) for b in track.bars))
            for track in tracks
        ]
        assert piece.tracks == expected, name
        assert {len(track.bars) for track in tracks} <= {piece.bar_count}, name


def has_unstable_chord(bars):
    """midigpt orders a chord of 17 or more notes unstably, which shows if a pitch repeats."""
    for bar in bars:
        for step, size in Counter(note.onset_ticks // 40 for note in bar.notes).items():
            pitches = {note.pitch for note in bar.notes if note.onset_ticks // 40 == step}
            if size >= 17 and len(pitches) < size:
                return True
    return False


@pytest.mark.parametrize("name", ENCODERS)
def test_random_windows(data, readings, name):
    table = (data / "midi/encoder-tables" / f"{name}_encoder.json").read_text()
    tokenizer, encoder = Tokenizer(oracle.EncoderConfig.from_json(table)), Encoder(name)
    meters = json.loads(table)["time_signatures"]
    assert encoder.vocab_size == tokenizer.vocab_size()

    chance, compared = random.Random(name), 0
    while compared < 700:
        file, piece, tracks = chance.choice(readings)
        length = chance.choice(json.loads(table)["num_bars_map"])
        if piece.bar_count < length or not tracks:
            continue
        start = chance.randint(0, piece.bar_count - length)
        chosen = chance.sample(range(len(tracks)), chance.randint(1, min(len(tracks), 4)))
        share = chance.choice((0, 0.3))
        cells = [(track, bar) for track in range(len(chosen)) for bar in range(length)]
        infill = [cell for cell in cells if chance.random() < share]
        window = [
            midigpt.Track(track.bars[start : start + length], track.instrument, track.track_type)
            for track in (tracks[index] for index in chosen)
        ]
        if any(f"{bar.ts_numerator}/{bar.ts_denominator}" not in meters for bar in window[0].bars):
            with pytest.raises(UsageError, match="meter"):
                encoder.encode(piece, start, length, chosen)
            continue
        if any(has_unstable_chord(track.bars) for track in window):
            continue

        options, switches = oracle.EncodeOptions(), {}
        options.multi_fill = set(infill)
        if name != "yellow" and chance.random() < 0.2:
            options.genre = chance.randrange(len(GENRES))
            switches["genre"] = GENRES[options.genre]
        if name == "expressive":
            switches["velocity"] = options.use_velocity = chance.random() < 0.8
            switches["microtiming"] = options.use_microtiming = chance.random() < 0.8
        ids = encoder.encode(piece, start, length, chosen, infill, **switches)
        expected = tokenizer.encode(midigpt.Score(window, resolution=480), options)
        assert ids == expected, (file, start, length, chosen, infill, switches)
        compared += 1
