from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from seqassets import SeqassetsError
from seqassets.columns.music import first_row_notes, first_row_piece
from seqassets.midi import read_midi
from seqassets.midi.synthetic import synthetic_song
from seqassets_tests.midi.handmade import meter, midi_file, play, table_of, with_songs
from seqassets_tests.test_docs import blocks

WALTZ = midi_file(meter(3, 4), play([(0, 96, 60), (384, 240, 64)]), play([(48, 24, 36)], channel=9))


def listed(notes):
    return list(zip(notes.start, notes.end, notes.pitch, notes.track, strict=True))


def test_notes_come_in_quarters_from_pieces_and_from_files(songs):
    expected = [(0, 1, 60, 0), (4, 6.5, 64, 0), (0.5, 0.75, 36, 1)]
    assert listed(first_row_notes(table_of(songs[0], WALTZ, songs[1]).slice(1))) == expected
    assert listed(first_row_notes(pa.record_batch({"music": [WALTZ]}))) == expected


def test_the_notes_of_token_ids_are_those_of_their_window(corpus):
    rows = corpus.asset("batches").arrow().slice(9)
    (window,) = rows["windows"][0].as_py()
    piece = corpus.asset("splits").arrow().slice(window["piece"], 1)
    whole, found = first_row_notes(piece), first_row_notes(rows)
    beats = piece["bars"][0][0]["numerator"].as_py()
    start = whole.start - beats * window["start_bar"]
    for place, track in enumerate(window["tracks"]):
        wanted = (whole.track == track) & (start >= 0) & (start < 4 * beats)
        shift = 0 if piece["tracks"][0][track]["is_drum"].as_py() else window["transposition"]
        np.testing.assert_array_equal(found.start[found.track == place], start[wanted])
        np.testing.assert_array_equal(
            found.pitch[found.track == place], whole.pitch[wanted] + shift
        )


@pytest.mark.parametrize(
    "rows",
    [
        pa.table({"input_ids": [[0, 152, 2]]}),
        pa.table({"music": [b"ID3"]}),
        pa.table({"music": ["jazz"], "notes": ["none"]}),
        table_of(WALTZ).slice(0, 0),
    ],
)
def test_other_rows_hold_no_music(rows):
    assert first_row_notes(rows) is None
    assert first_row_piece(rows) is None


def test_columns_that_disagree_are_an_error():
    rows = table_of(WALTZ)
    cells = pa.array([[0, 1, 2, 3, 4, 5, 1 << 31]], rows["cells"].type)
    with pytest.raises(SeqassetsError, match="disagree"):
        first_row_notes(rows.set_column(3, "cells", cells))


def test_real_pieces_keep_their_notes_when_written(real_songs):
    for path in real_songs[::4]:
        stored = table_of(path.read_bytes())
        written = table_of(first_row_piece(stored).to_bytes())
        assert written["tracks"] == stored["tracks"], path.name
        assert sorted(listed(first_row_notes(written))) == sorted(listed(first_row_notes(stored)))


def test_the_starter_builds_and_its_rows_can_be_heard(lab):
    lab.run("init", "midi")
    lab.build()
    asset = lab.project.asset("midi/batches")
    assert asset.splits == ["train", "valid", "test"]
    lab.run("show", "midi/batches", "--row", 300, "--midi", "row.mid")
    piece = read_midi(lab.folder / "row.mid")
    row = asset.arrow().slice(300, 1).to_pylist()[0]
    assert piece.note_count == sum(154 <= token < 282 for token in row["input_ids"]) > 0
    shown = lab.run("show", "midi/batches", "--row", 300, "--rows", 1).stdout
    assert "Row 300 of train" in shown
    assert f"4 bars, {piece.note_count} notes" in shown

    refused = lab.run("show", "midi/raw", "--midi", "stray.mid", status=2)
    assert "no music in row 0" in refused.stderr
    assert "has 62 rows" in lab.run("show", "midi/raw", "--row", 62, status=2).stderr


def test_the_manuals_examples_work(lab, monkeypatch):
    # With fewer songs, a split of 5% gets none.
    songs = [synthetic_song(seed) for seed in range(60)]
    project, _ = blocks("docs/midi.md", "yaml")
    lab.write("seqassets.yaml", project.replace("train: 1000, valid: 50", "train: 1"))
    lab.write("song.mid", songs[0])
    with_songs(lab, songs).build()
    monkeypatch.chdir(lab.folder)
    sizes = []

    def model(input_ids, attention_mask, labels):
        sizes.append(len(input_ids))
        return SimpleNamespace(loss=0)

    for example in blocks("docs/midi.md", "python"):
        exec(example, {"model": model})
    assert sizes == [32] * 1000
    assert len(read_midi("out.mid").tracks) == 2
