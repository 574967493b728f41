import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqassets.store.hashing import content_hash, digest

VALUES = {
    pa.int16(): st.integers(-5, 5),
    pa.bool_(): st.booleans(),
    pa.string(): st.text("ab", max_size=2),
    pa.large_binary(): st.binary(max_size=2),
    pa.list_(pa.string()): st.lists(st.none() | st.text("ab", max_size=2), max_size=2),
    pa.list_(pa.int8(), 2): st.lists(st.integers(0, 1), min_size=2, max_size=2),
    pa.struct({"a": pa.int8()}): st.fixed_dictionaries({"a": st.none() | st.integers(0, 1)}),
    pa.map_(pa.string(), pa.int8()): st.lists(
        st.tuples(st.just("k"), st.integers(0, 1)), max_size=2
    ),
    pa.dictionary(pa.int8(), pa.string()): st.text("ab", max_size=2),
    pa.null(): st.none(),
}


@pytest.mark.parametrize("kind", VALUES, ids=str)
@settings(max_examples=40)
@given(st.data())
def test_content_is_equal_exactly_when_values_are(kind, data):
    first, second = (data.draw(st.lists(st.none() | VALUES[kind], max_size=4)) for _ in range(2))
    cut = data.draw(st.integers(0, len(first)))
    within_others = pa.array(second + first + second, kind).slice(len(second), len(first))
    pieces = pa.chunked_array([within_others[:cut], within_others[cut:]], kind)

    def content(column):
        return digest(pa.table({"x": column}))

    assert content(pieces) == content(pa.array(first, kind))
    assert (content(pieces) == content(pa.array(second, kind))) == (first == second)


def test_what_lies_under_a_null_does_not_count():
    mask = np.array([False, True])
    tables = [pa.table({"x": pa.array(np.array([1, hidden]), mask=mask)}) for hidden in (2, 3)]
    assert digest(tables[0]) == digest(tables[1])


def test_names_types_metadata_and_boundaries_count():
    tagged = pa.schema([pa.field("x", pa.string(), metadata={"k": "v"})])
    tables = [
        pa.table({"x": ["ab", "c"]}),
        pa.table({"x": ["a", "bc"]}),
        pa.table({"y": ["ab", "c"]}),
        pa.table({"x": pa.array(["ab", "c"], pa.large_string())}),
        pa.table({"x": ["ab", "c"]}, tagged),
    ]
    assert len({digest(table) for table in tables}) == len(tables)


def test_nulls_around_json_are_hashed_however_they_are_cut():
    calls = pa.ListArray.from_arrays(
        [0, 0, 1], pa.array(["{}"], pa.json_()), mask=pa.array([True, False])
    )
    table = pa.table({"calls": calls})
    assert content_hash(pa.Table.from_batches(table.to_batches(1))) == content_hash(table)
