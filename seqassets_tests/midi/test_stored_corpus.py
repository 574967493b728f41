"""The sampler reads a mapped file in place, and trusts nothing in it."""

import gc
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from seqassets.errors import SeqassetsError
from seqassets.midi.columns import borrow_chunks
from seqassets.midi.sampler import Sampler
from seqassets.midi.settings import SamplingSettings


def serialize(table):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, max_chunksize=5)
    return sink.getvalue().to_pybytes()


def draw(table, **settings):
    return Sampler(table, SamplingSettings(**settings)).draw(0, range(64), threads=2).arrays()


def editable(pieces):
    """A copy of the table, and writable views of its first chunk's offsets and values."""
    memory = bytearray(serialize(pieces))
    table = pa.ipc.open_stream(pa.py_buffer(memory)).read_all()
    base = np.frombuffer(memory, np.uint8).ctypes.data

    def unlock(view):
        return np.frombuffer(memory, view.dtype, len(view), view.ctypes.data - base)

    return table, {name: [*map(unlock, views)] for name, views in borrow_chunks(table)[0].items()}


def test_a_mapped_file_is_read_in_place_and_kept_open(pieces, tmp_path):
    (tmp_path / "pieces.arrow").write_bytes(serialize(pieces))
    with pa.memory_map(str(tmp_path / "pieces.arrow")) as file:
        mapped = file.read_buffer()
    table = pa.ipc.open_stream(mapped).read_all().slice(2)
    views = [view for chunk in borrow_chunks(table) for pair in chunk.values() for view in pair]
    assert all(0 <= view.ctypes.data - mapped.address < mapped.size for view in views)

    sampler = Sampler(table, SamplingSettings())
    del table, mapped, views, file
    gc.collect()
    np.testing.assert_equal(sampler.draw(0, range(64)).arrays(), draw(pieces.slice(2)))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("notes.onset", 2**32 - 1, "a note is out of range"),
        ("notes.pitch", 128, "a note is out of range"),
        ("notes.velocity", 0, "a note is out of range"),
        ("tracks.instrument", 200, "a track is out of range"),
        ("tracks.is_drum", 2, "a track is out of range"),
        ("bars.denominator", 0, "index disagrees"),
        ("bars.steps", 60_000, "longer than its meter"),
        ("cells", 0, "index disagrees"),
        ("window_tracks", 0, "index disagrees"),
    ],
)
def test_impossible_values_name_the_piece(pieces, column, value, message):
    table, columns = editable(pieces)
    columns[column][1][:] = value
    with pytest.raises(SeqassetsError, match=rf"damage in .*piece [0-4]: .*{message}.*verify"):
        draw(table)


def test_cells_beyond_the_notes(pieces):
    table, columns = editable(pieces)
    columns["cells"][1] += 2**31
    with pytest.raises(SeqassetsError, match="a cell lies outside the notes"):
        draw(table)


@pytest.mark.parametrize("column", ["notes.pitch", "tracks.is_drum", "cells", "most_tracks"])
@pytest.mark.parametrize(("place", "offset"), [(2, -1), (2, 0), (2, 2**31 - 1), (-1, 2**31 - 1)])
def test_impossible_offsets(pieces, column, place, offset):
    table, columns = editable(pieces)
    columns[column][0][place] = offset
    with pytest.raises(SeqassetsError, match="damage in"):
        draw(table)


@pytest.mark.parametrize("notes", [None, [None], [{"onset": 0}]])
def test_nulls(pieces, notes):
    table = pa.Table.from_pylist([pieces.to_pylist()[0] | {"notes": notes}], pieces.schema)
    with pytest.raises(SeqassetsError, match="damage in"):
        draw(table)


def test_random_damage_gives_an_error_or_valid_ids(pieces):
    chance, outcomes = random.Random(0), Counter()
    for _ in range(300):
        table, columns = editable(pieces.slice(0, 3))
        raw = chance.choice(chance.choice(list(columns.values()))).view(np.uint8)
        for _ in range(chance.randint(1, 8)):
            raw[chance.randrange(len(raw))] = chance.randrange(256)
        try:
            ids = draw(table, encoder="expressive", quantize=chance.choice(("floor", "nearest")))
        except SeqassetsError:
            outcomes["refused"] += 1
        else:
            assert 0 <= ids["input_ids"].min() <= ids["input_ids"].max() < 964
            outcomes["drawn"] += 1
    assert min(outcomes["refused"], outcomes["drawn"]) > 20
