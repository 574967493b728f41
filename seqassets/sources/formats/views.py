"""Arrow's view types as the plain ones, for which pyarrow, DuckDB and `datasets` have kernels."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_PLAIN = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}


def has_views(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return has_views(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return has_views(kind.value_type)
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return True
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return kind.id in (view.id for view in _PLAIN) or any(map(has_views, inner))


def without_views(batch: pa.RecordBatch) -> pa.RecordBatch:
    """The same values, names and metadata. Columns without views are not copied."""
    columns = list(map(_plain, batch.columns))
    fields = map(pa.Field.with_type, batch.schema, (column.type for column in columns))
    return pa.record_batch(columns, pa.schema(fields, batch.schema.metadata))


def _plain(array: pa.Array) -> pa.Array:
    """Built level by level, since pyarrow's cast of a list view gives broken offsets."""
    kind = array.type
    if not has_views(kind):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(array.storage)
    if pa.types.is_dictionary(kind):
        return _plain(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        runs = pa.RunEndEncodedArray.from_arrays(array.run_ends, _plain(array.values))
        return pc.run_end_decode(runs.slice(array.offset, len(array)))
    if pa.types.is_union(kind):
        return array
    if not pa.types.is_nested(kind):
        return array.cast(_PLAIN[kind])
    nulls = array.is_null() if array.null_count else None
    if pa.types.is_struct(kind):
        return pa.StructArray.from_arrays(
            list(map(_plain, array.flatten())), kind.names, mask=nulls
        )
    if pa.types.is_map(kind):
        pair = pa.struct([kind.key_field, kind.item_field])
        return _plain(array.cast(pa.list_(pair)))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    offsets = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
    return pa.ListArray.from_arrays(offsets, _plain(array.flatten()), mask=nulls)
