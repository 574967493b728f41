import datasets
import pyarrow as pa
import pytest

from seqassets.errors import UsageError
from seqassets.midi import read_midi
from seqassets.midi.columns import PIECE_SCHEMA, parse_midi_files
from seqassets.midi.synthetic import synthetic_song
from seqassets_tests.midi.handmade import meter, midi_file, play, quarters, table_of


def test_every_row_is_a_piece_or_a_reject(songs):
    files = [b"text", songs[0], None, midi_file(b""), songs[1][:-9], songs[2]]
    parsed = parse_midi_files(pa.array(files))
    assert parsed.rows.tolist() == [1, 4, 5]
    assert parsed.rejects == [(0, "not MIDI"), (2, "empty file"), (3, "no notes")]
    assert {row for row, _ in parsed.warnings} == {4}
    parsed.pieces.validate(full=True)
    assert parsed.pieces.schema == PIECE_SCHEMA
    assert parsed.pieces.take([0, 2]).to_pylist() == table_of(songs[0], songs[2]).to_pylist()


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary(), pa.binary_view()])
def test_any_binary_column_will_do(songs, pieces, kind):
    whole = pa.array(songs, kind)
    for column in whole[3:9], pa.chunked_array([whole[3:5], whole[5:9]]):
        assert pa.table(parse_midi_files(column).pieces) == pieces.slice(3, 6)
    for nothing in whole[:0], pa.array([], kind), pa.chunked_array([], kind):
        assert parse_midi_files(nothing).pieces.num_rows == 0


def test_text_is_no_column_of_files():
    with pytest.raises(UsageError, match="holds string"):
        parse_midi_files(pa.array(["song.mid"]))


def test_pieces_open_in_datasets(pieces, tmp_path):
    datasets.Dataset(pieces).save_to_disk(tmp_path)
    loaded = datasets.load_from_disk(tmp_path)
    assert loaded[3] == pieces.to_pylist()[3]
    assert loaded.data.table.schema.equals(PIECE_SCHEMA)


def test_the_hash_follows_the_notes_alone():
    high, low = [60, 62, 64, 65], [40, 41]
    original = midi_file(quarters(high), quarters(low))
    copies = [
        midi_file(quarters(low, channel=3), b"\0\xc0\x28" + quarters(high, velocity=9)),
        midi_file(quarters(high, 480), quarters(low, 480), division=480),
        midi_file(meter(3, 4), quarters(high), quarters(low)),
    ]
    others = [
        midi_file(quarters(high)),
        midi_file(quarters(high), quarters(low), quarters(low)),
        midi_file(quarters(high), quarters([41, 40])),
        midi_file(quarters(high), play([(0, 96, 40), (96, 95, 41)])),
        midi_file(quarters(high), play([(0, 96, 40), (96 + 384, 96, 41)])),
    ]
    assert len(table_of(original, *copies)["notes_hash"].unique()) == 1
    assert len(table_of(original, *others)["notes_hash"].unique()) == 1 + len(others)


def test_the_index_counts_tracks_that_play_in_three_bars_of_four():
    def in_bars(*bars):
        return play([(384 * bar, 384, 60) for bar in bars])

    tracks = in_bars(*range(8)), in_bars(0, 1, 3, 4), meter(5, 16, after=384 * 8)
    (row,) = table_of(midi_file(*tracks)).to_pylist()
    assert row["window_tracks"][:9] == [2, 2, 1, 1, 1, 0, 0, 0, 0]
    assert row["most_tracks"] == [2, 1, 0, 0]


def test_synthetic_songs_are_seeded_varied_and_clean(songs, pieces):
    assert synthetic_song(5) == songs[5]
    assert len(pieces["notes_hash"].unique()) == len(songs)
    assert not any(read_midi(song).warnings for song in songs)
    assert min(min(most) for most in pieces["most_tracks"].to_pylist()) >= 3


def test_the_hash_never_changes():
    """Splits are drawn from it, so a new one would move songs from test to train."""
    (notes_hash,) = table_of(midi_file(quarters([60, 62, 64, 65])))["notes_hash"].to_pylist()
    assert notes_hash == 10071970257026492453
