import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets.columns.gather import Gatherer, NativeColumn

NUMBERS = st.integers(0, 99)
NATIVE = {
    pa.int16(): NUMBERS,
    pa.timestamp("s"): NUMBERS,
    pa.string(): st.text(max_size=3),
    pa.large_binary(): st.binary(max_size=3),
    pa.list_(pa.int16()): st.lists(NUMBERS, max_size=3),
    pa.large_list(pa.float64()): st.lists(NUMBERS, max_size=3),
}
OTHERS = {
    pa.bool_(): st.booleans(),
    pa.list_(pa.int32(), 2): st.lists(NUMBERS, min_size=2, max_size=2),
    pa.list_(pa.int8()): st.lists(st.none() | NUMBERS, max_size=3),
    pa.list_(pa.string()): st.lists(st.text(max_size=2), max_size=3),
    pa.struct({"a": pa.int8()}): st.fixed_dictionaries({"a": NUMBERS}),
}


@pytest.mark.parametrize("kind", NATIVE | OTHERS, ids=str)
@settings(max_examples=25)
@given(st.data())
def test_any_rows_of_any_chunks_equal_pyarrow_s_take(kind, data):
    values = st.lists((NATIVE | OTHERS)[kind] | st.none(), min_size=2, max_size=10)
    chunks = [
        pa.array(rows, kind)[1:] for rows in data.draw(st.lists(values, min_size=1, max_size=3))
    ]
    table = pa.table({"x": pa.chunked_array([chunks[0][:0], *chunks])})
    rows = np.array(data.draw(st.lists(st.integers(0, len(table) - 1), min_size=1)))
    taken = pa.Table.from_batches(Gatherer(table, 4).take(rows))
    taken.validate(full=True)
    assert taken.equals(table.take(rows))
    assert kind not in NATIVE or NativeColumn.handles(table["x"])


@pytest.mark.parametrize("middle", [-1, 1_000_000, 2**31 - 1])
def test_a_damaged_offset_is_an_error_and_not_a_crash(middle):
    offsets = pa.py_buffer(np.array([0, middle, 4], np.int32))
    lists = pa.Array.from_buffers(
        pa.list_(pa.int8()), 2, [None, offsets], 0, 0, [pa.array([1] * 4, "i1")]
    )
    column = NativeColumn("ids", pa.chunked_array([lists]))
    for row in (0, 1):
        with pytest.raises(SeqassetsError, match='"ids" is damaged'):
            column.take(np.array([row]))
    with pytest.raises(IndexError):
        column.take(np.array([2]))
