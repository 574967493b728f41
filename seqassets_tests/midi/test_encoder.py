import random

import numpy as np
import pytest

from seqassets.errors import SeqassetsError, UsageError
from seqassets.midi import Encoder, read_midi
from seqassets_tests.midi.handmade import meter, midi_file, notes_of, play, quarters

ENCODERS = [Encoder("yellow"), Encoder("prism"), Encoder("expressive")]


def test_vocabulary_sizes():
    assert [encoder.vocab_size for encoder in ENCODERS] == [647, 843, 964]


def test_four_quarter_notes_and_three_silent_bars():
    ids = Encoder().encode(read_midi(midi_file(quarters([60, 62, 64, 65]))))
    assert " ".join(map(str, ids)) == (
        "0 152 2 43 615 625 638 644 5 20 590 214 293 390 216 293 402 218 293 414 219 293 6 "
        "5 20 6 5 20 6 5 20 6 4"
    )


@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda encoder: encoder.name)
def test_a_decoded_file_encodes_to_the_same_ids(encoder, songs, tmp_path):
    for song in songs:
        piece = read_midi(song)
        melodic = [2, 0, 1]
        ids = encoder.encode(piece, 4, 8, melodic)
        with_infill = encoder.encode(piece, 4, 8, melodic, infill=[(2, 7), (0, 1)])
        assert len(with_infill) == len(ids) + 6
        encoder.decode(with_infill).write(tmp_path / "out.mid")
        assert encoder.encode(read_midi(tmp_path / "out.mid"), 0, 8) == ids


def test_decoding_keeps_drums_meters_silence_and_microtiming():
    late = play([(0, 480, 60), (480 + 10, 480, 62)])
    file = midi_file(meter(3, 4) + late, quarters([36, 38], 480, channel=9), division=480)
    encoder = Encoder("expressive")
    written = encoder.decode(encoder.encode(read_midi(file))).to_bytes()
    assert notes_of(written) == [(0, 480, 60), (490, 480, 62), (0, 40, 36), (480, 40, 38)]
    assert read_midi(written).tracks == [(0, False, 2), (0, True, 2)]
    assert read_midi(written).bar_count == 4
    assert meter(3, 4) in written


def test_more_tracks_than_channels_stay_melodic():
    piece = read_midi(midi_file(*[bytes([0, 0xC0, n]) + quarters([60]) for n in range(40)]))
    assert read_midi(piece.to_bytes()).tracks == [(n, False, 1) for n in range(40)]


def test_decoding_stops_at_padding_and_at_the_next_window(songs):
    encoder = Encoder()
    ids = encoder.encode(read_midi(songs[0]))
    for row in np.array(ids + [0] * 9, np.int16), ids * 2:
        assert encoder.decode(row).to_bytes() == encoder.decode(ids).to_bytes()


@pytest.mark.parametrize("encoder", ENCODERS, ids=lambda encoder: encoder.name)
def test_any_ids_decode_to_a_playable_file(encoder):
    chance, notes = random.Random(0), 0
    for _ in range(50):
        piece = encoder.decode(chance.choices(range(2, encoder.vocab_size), k=2000))
        assert read_midi(piece.to_bytes()).note_count == piece.note_count
        notes += piece.note_count
    assert notes > 500


def test_nearest_rounds_onsets_and_lengths_even_over_a_bar_line():
    exact = [(480 * beat, 480, 60 + beat) for beat in range(32)]
    early = [(max(start - 7, 0), length - 7, pitch) for start, length, pitch in exact]
    on_time, rushed = (read_midi(midi_file(play(notes), division=480)) for notes in (exact, early))
    for start in 0, 3, 4:
        expected = Encoder().encode(on_time, start)
        assert Encoder(quantize="nearest").encode(rushed, start) == expected
        assert Encoder().encode(rushed, start) != expected


def test_nearest_keeps_a_note_that_would_round_out_of_the_piece():
    encoder = Encoder(quantize="nearest")
    piece = read_midi(midi_file(play([(1915, 5, 60)]), division=480))
    assert notes_of(encoder.decode(encoder.encode(piece)).to_bytes()) == [(1880, 40, 60)]


def test_a_drone_counts_towards_polyphony_for_all_its_length():
    drones = [(0, 96 * 4000, 40), (0, 96 * 4000, 41), (0, 96 * 5000, 42)]
    ids = Encoder().encode(read_midi(midi_file(play(drones))))
    assert ids[4:6] == [615 + 0, 625 + 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_bars": 12}, "Choose from: 4, 8"),
        ({"start_bar": -1}, "start_bar -1 is out of range"),
        ({"start_bar": 7}, "runs past the piece's 9 bars"),
        ({"start_bar": 5}, "Bar 8 is in 5/16"),
        ({"tracks": [1]}, "Track 1 is out of range"),
        ({"infill": [(1, 0)]}, "Infill track 1"),
        ({"infill": [(0, 4)]}, "Infill bar 4"),
        ({"genre": "rock"}, "no genre tokens"),
        ({"genre": "jaz"}, 'Did you mean "jazz"'),
        ({"velocity": False}, "Only the expressive"),
    ],
)
def test_impossible_windows_are_refused(options, message):
    piece = read_midi(midi_file(quarters([60] * 32) + meter(5, 16)))
    with pytest.raises(UsageError, match=message):
        Encoder().encode(piece, **options)


def test_other_mistakes_are_explained(tmp_path):
    with pytest.raises(UsageError, match='Did you mean "yellow"'):
        Encoder("yelow")
    with pytest.raises(UsageError, match="id -100 at position 1"):
        Encoder().decode([0, -100])
    with pytest.raises(UsageError, match="one row"):
        Encoder().decode([[0, 152]])
    with pytest.raises(SeqassetsError, match="too many bars"):
        Encoder().decode([2] + [5] * 20_000)
    with pytest.raises(SeqassetsError, match="Cannot write"):
        Encoder().decode([]).write(tmp_path / "absent" / "out.mid")
