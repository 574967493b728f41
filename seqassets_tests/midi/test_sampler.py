from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from seqassets.errors import UsageError
from seqassets.midi import Encoder, read_midi
from seqassets.midi.sampler import Sampler
from seqassets.midi.settings import SamplingSettings
from seqassets_tests.midi.handmade import meter, midi_file, quarters, table_of

PLAIN = {"transpose": 0, "velocity_jitter": 0}
# Where yellow's ids of each kind begin.
PITCH, DURATION, FILL_IN = 154, 282, 602


def draw(pieces, count=200, epoch=0, split="train", **settings):
    """Each row's real ids, with its first window."""
    batch = Sampler(pieces, SamplingSettings(**settings), split=split).draw(epoch, range(count))
    rows = zip(
        batch.arrays()["input_ids"], batch.lengths(), batch.windows().to_pylist(), strict=True
    )
    return [(ids[:length].tolist(), windows[0]) for ids, length, windows in rows]


def encode_again(encoder, piece, window):
    bars = range(window["num_bars"])
    infill = [
        (at, bar) for at, bits in enumerate(window["infill"]) for bar in bars if bits >> bar & 1
    ]
    return encoder.encode(piece, window["start_bar"], len(bars), window["tracks"], infill)


def between(ids, first, end):
    return [token - first for token in ids if first <= token < end]


@pytest.mark.parametrize("quantize", ["floor", "nearest"])
@pytest.mark.parametrize("name", ["yellow", "prism", "expressive"])
def test_rows_of_real_songs_are_whole_windows_that_fit(real_songs, name, quantize):
    table = table_of(*(path.read_bytes() for path in real_songs))
    read, stored = [read_midi(path) for path in real_songs], table["cells"].to_pylist()
    settings = {"encoder": name, "quantize": quantize, "num_bars": [4, 8], "max_length": 600}
    rows = draw(table, 1000, max_tracks=5, **settings, **PLAIN)
    for ids, window in rows:
        piece = read[window["piece"]]
        assert ids == encode_again(Encoder(name, quantize=quantize), piece, window)
        assert 2 <= len(set(window["tracks"])) == len(window["tracks"]) <= 5
        for track in window["tracks"]:
            first = track * piece.bar_count + window["start_bar"]
            cells = stored[window["piece"]][first : first + window["num_bars"] + 1]
            assert np.count_nonzero(np.diff(cells)) >= 0.75 * window["num_bars"]
    assert max(len(ids) for ids, _ in rows) == 600
    assert {window["num_bars"] for _, window in rows} == {4, 8}


def test_transposition_moves_pitches_and_spares_drums(pieces, songs):
    encoder, seen = Encoder(), Counter()
    for ids, window in draw(pieces, 400, velocity_jitter=0):
        original = encode_again(encoder, read_midi(songs[window["piece"]]), window)
        # Only a melodic note is followed by a duration.
        melodic = [DURATION <= after < DURATION + 96 for after in [*original[1:], 0]]
        shift = window["transposition"]
        assert ids == [
            token + shift * moves for token, moves in zip(original, melodic, strict=True)
        ]
        seen[shift] += 1
        seen["drum notes"] += len(between(ids, PITCH, DURATION)) - sum(melodic)
    assert seen.pop("drum notes") > 1000
    assert sorted(seen) == list(range(-6, 7))


def test_transposition_keeps_pitches_in_range():
    tracks = quarters([2, 126] * 8), quarters([0, 127] * 8, channel=9)
    rows = draw(table_of(midi_file(*tracks)))
    assert {window["transposition"] for _, window in rows} == {-2, -1, 0, 1}


def test_one_factor_scales_all_velocities_within_range():
    tracks = [quarters([60] * 16, velocity=velocity) for velocity in (1, 60, 120)]
    rows = draw(table_of(midi_file(*tracks)), encoder="expressive")
    for ids, window in rows:
        scaled = {min(round(v * window["velocity_factor"]), 127) for v in (1, 60, 120)}
        assert set(between(ids, 590, 718)) == scaled
    factors = [window["velocity_factor"] for _, window in rows]
    assert 0.8 <= min(factors) < 0.82 < 1.18 < max(factors) <= 1.2


@pytest.mark.parametrize("share", [0, 0.75, 1])
def test_infill_comes_as_often_as_asked(pieces, share):
    rows = draw(pieces, 2000, infill=share)
    filled = [(ids, window) for ids, window in rows if ids[0] == 1]
    assert len(filled) / len(rows) == pytest.approx(share, abs=0.03 if 0 < share < 1 else 0)
    assert all((FILL_IN in ids) == (ids[0] == 1) for ids, _ in rows)
    if filled:
        cells = [ids.count(FILL_IN) / (4 * len(window["tracks"])) for ids, window in filled]
        assert np.mean(cells) == pytest.approx(0.26, abs=0.02)


def test_pieces_starts_and_orders_are_drawn_evenly():
    short, long, solo = ([quarters([60] * 4 * bars)] * n for bars, n in ((4, 3), (8, 3), (8, 1)))
    rows = draw(table_of(midi_file(*short), midi_file(*solo), midi_file(*long)), 6000)
    places = Counter((window["piece"], window["start_bar"]) for _, window in rows)
    assert places == pytest.approx({(0, 0): 3000} | {(2, bar): 600 for bar in range(5)}, rel=0.12)
    orders = Counter(tuple(window["tracks"]) for _, window in rows)
    assert list(orders.values()) == pytest.approx([1000] * 6, rel=0.12)


def test_meters_without_a_token_are_never_drawn():
    changes = meter(5, 16, after=384 * 5) + meter(4, 4, after=120)
    rows = draw(table_of(midi_file(changes, *[quarters([60] * 37)] * 2)))
    assert {window["start_bar"] for _, window in rows} == {0, 1, 6}


@pytest.mark.parametrize(
    ("max_length", "tracks", "bars"), [(383, 3, 8), (382, 2, 8), (255, 3, 4), (202, 2, 4)]
)
def test_long_windows_lose_tracks_and_then_bars(max_length, tracks, bars):
    table = table_of(midi_file(*[quarters([60] * 32)] * 3))  # 7 tokens a track and 15 a bar
    for ids, window in draw(table, 20, num_bars=8, infill=0, max_length=max_length):
        assert (len(window["tracks"]), window["num_bars"]) == (tracks, bars)
        assert len(ids) == 2 + tracks * (7 + 15 * bars)


def test_no_max_length_lifts_the_limit(pieces):
    rows = draw(pieces, max_length=50, no_max_length=True)
    assert min(len(ids) for ids, _ in rows) > 50


def test_a_row_depends_on_seed_epoch_and_number_alone(pieces):
    rows = draw(pieces, 64)
    assert len({tuple(ids) for ids, _ in rows}) == 64
    for other in draw(pieces, 64, epoch=1), draw(pieces, 64, seed=1):
        assert not any(row in rows for row in other)

    sampler = Sampler(pieces, SamplingSettings())
    whole = sampler.draw(0, range(64))
    for threads in 2, 3, 100:
        batch = sampler.draw(0, range(64), threads=threads)
        np.testing.assert_equal(batch.arrays(), whole.arrays())
        assert batch.windows() == whole.windows()
    with ThreadPoolExecutor(4) as pool:
        alone = pool.map(
            lambda row: sampler.draw(0, [row]).arrays()["input_ids"], range(63, -1, -1)
        )
    assert [ids[0].tolist() for ids in alone] == [ids for ids, _ in reversed(rows)]


def test_chunks_slices_and_reordering_change_nothing(pieces, songs):
    slices = [pieces.slice(at, size) for at, size in ((0, 1), (1, 0), (1, 7), (8, 16))]
    assert draw(pa.concat_tables(slices)) == draw(pieces)
    assert draw(pieces.slice(5, 9)) == draw(table_of(*songs[5:14]))
    assert draw(pieces.take([9, 2, 17])) == draw(table_of(songs[9], songs[2], songs[17]))
    named = pieces.add_column(0, "name", [list(map(str, range(24)))])
    assert draw(named.select(named.column_names[::-1])) == draw(pieces)


def test_evaluation_repeats_without_augmentation(pieces):
    rows = draw(pieces, split="valid")
    assert rows == draw(pieces, split="valid", epoch=3) == draw(pieces, **PLAIN)
    assert rows == draw(pieces, is_training=False, epoch=3)
    assert draw(pieces, split="valid", is_training=True) == draw(pieces) != rows


def test_padding(pieces):
    batch = Sampler(pieces, SamplingSettings(pad_value=-7)).draw(0, range(16))
    ids, mask, labels = (batch.arrays()[key] for key in ("input_ids", "attention_mask", "labels"))
    assert ids.dtype == mask.dtype == labels.dtype == np.int64
    np.testing.assert_equal(mask, np.arange(batch.lengths().max()) < batch.lengths()[:, None])
    np.testing.assert_equal(labels, np.where(mask, ids, -7))
    assert set(ids[mask == 0]) == {0}

    bert = Sampler(pieces, SamplingSettings(arch="bert"))
    np.testing.assert_equal(
        bert.draw(0, range(16)).arrays(), {"input_ids": ids, "attention_mask": mask}
    )
    assert bert.draw(0, []).arrays()["input_ids"].shape == (0, 0)


def test_xl_lays_windows_end_to_end(pieces, songs):
    batch = Sampler(pieces, SamplingSettings(arch="xl", **PLAIN)).draw(0, range(8), threads=2)
    ids = batch.arrays()["input_ids"]
    np.testing.assert_equal(batch.arrays(), {"input_ids": ids, "labels": ids})
    for row, windows in zip(ids, batch.windows().to_pylist(), strict=True):
        parts = [encode_again(Encoder(), read_midi(songs[w["piece"]]), w) for w in windows]
        assert row.tolist() == np.concatenate(parts)[:2048].tolist()
        assert sum(map(len, parts[:-1])) < 2048 == len(row)


def test_a_corpus_without_a_window_names_the_setting_to_relax(pieces):
    for table, settings, message in [
        (pieces, {"min_tracks": 9}, "Lower min_tracks to 4"),
        (pieces, {"max_length": 40}, "Raise max_length"),
        (table_of(midi_file(quarters([60] * 16))), {"num_bars": 8}, "Lower num_bars"),
        (pieces.slice(0, 0), {}, "no pieces"),
        (pieces.drop_columns("cells"), {}, 'no column "cells"'),
    ]:
        with pytest.raises(UsageError, match=f'split "test" of songs/splits.*{message}'):
            Sampler(table, SamplingSettings(**settings), split="test", place="songs/splits")


@pytest.mark.parametrize(("epoch", "rows"), [(0, [-1]), (0, [0.5]), (0, [[0]]), (-1, [0])])
def test_impossible_rows_are_refused(pieces, epoch, rows):
    with pytest.raises(UsageError):
        Sampler(pieces, SamplingSettings()).draw(epoch, rows)


def test_a_batch_too_large_for_memory_is_refused(pieces):
    with pytest.raises(UsageError, match="Lower max_length or batch_size"):
        Sampler(pieces, SamplingSettings()).draw(0, np.arange(4_000_000), threads=2)


def test_a_seed_draws_the_same_rows_in_every_build():
    """Stored batches must go on matching live ones."""
    files = midi_file(*[quarters(range(40, 80))] * 4), midi_file(*[quarters(range(50, 90))] * 3)
    assert [tuple(window.values()) for _, window in draw(table_of(*files), 2, 2, seed=1)] == [
        (0, 0, 4, [2, 1, 0, 3], [4, 15, 0, 4], 5, pytest.approx(1.008865)),
        (1, 1, 4, [0, 1, 2], [6, 0, 0], 3, pytest.approx(0.828705)),
    ]
