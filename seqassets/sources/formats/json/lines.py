"""JSON Lines. Arrow reads blocks that fit the types seen so far; the rest go line by line."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from seqassets.sources.chunk import Chunk
from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.json.values import RowBuilder, too_deep

_FIRST_LINES = 64
_FEW_LINES = 512
_PARTS = 8


def read_lines(stream: TextStream, builder: RowBuilder) -> Iterator[Chunk]:
    for block in stream.blocks():
        lines, numbers = block.filled_lines()
        # The first lines show Arrow what types to expect.
        first = 0 if builder.types else _FIRST_LINES
        if first:
            yield _parse_exactly(stream, builder, lines[:first], numbers[:first])
        if len(lines) > first:
            yield from _parse(stream, builder, lines[first:], numbers[first:])


def _parse(
    stream: TextStream, builder: RowBuilder, lines: pa.StringArray, numbers: NDArray[np.intp]
) -> Iterator[Chunk]:
    if (rows := _parse_tidy(lines, builder.types)) is not None:
        yield stream.chunk(rows, numbers)
    elif len(lines) <= _FEW_LINES:
        yield _parse_exactly(stream, builder, lines, numbers)
    else:
        # One odd line should not slow a whole block.
        step = -(-len(lines) // _PARTS)
        for start in range(0, len(lines), step):
            part = slice(start, start + step)
            yield from _parse(stream, builder, lines[part], numbers[part])


def _parse_exactly(
    stream: TextStream, builder: RowBuilder, lines: pa.StringArray, numbers: NDArray[np.intp]
) -> Chunk:
    for number, line in zip(numbers.tolist(), lines.to_pylist(), strict=True):
        try:
            value = json.loads(line)
        except ValueError as error:
            builder.refuse(number, f"broken JSON ({getattr(error, 'msg', error)})", line)
        except RecursionError:
            raise too_deep(stream.file.name, number) from None
        else:
            builder.add(number, value, line)
    return builder.flush()


def _parse_tidy(lines: pa.StringArray, types: dict[str, pa.DataType]) -> pa.RecordBatch | None:
    # No value can span lines that each start with "{" and end with "}".
    if _all_match(lines, r'^\{\s*"') and _all_end_with(lines, "}"):
        return _read(lines, pa.schema(types))
    if types != {"text": pa.string()}:
        return None
    arrays = _all_match(lines, r'^\[\s*"')
    if not arrays and not _all_match(lines, '^"'):
        return None
    wrapped = pc.binary_join_element_wise('{"text":', lines, "}", "")
    rows = _read(wrapped, pa.schema({"text": pa.list_(pa.string()) if arrays else pa.string()}))
    if arrays and rows is not None:
        return pa.record_batch({"text": pc.list_element(rows.column(0), 0)})
    return rows


def _all_match(lines: pa.StringArray, pattern: str) -> bool:
    return not pc.match_substring_regex(lines, pattern).false_count


def _all_end_with(lines: pa.StringArray, character: str) -> bool:
    return not pc.ends_with(lines, character + "\n").false_count


def _read(lines: pa.StringArray, schema: pa.Schema) -> pa.RecordBatch | None:
    _, offsets, data = lines.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[lines.offset, lines.offset + len(lines)]]
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data[start:end]),
            pyarrow.json.ReadOptions(use_threads=False, block_size=end - start + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if table.num_rows != len(lines):
        return None
    rows = table.combine_chunks().to_batches()[0]
    return None if any(map(_may_be_rounded, rows.columns)) else rows


def _may_be_rounded(array: pa.Array) -> bool:
    """Whether a float is large enough to have been an integer that it cannot hold."""
    if pa.types.is_struct(array.type):
        return any(map(_may_be_rounded, array.flatten()))
    if pa.types.is_list(array.type):
        return _may_be_rounded(array.flatten())
    if pa.types.is_floating(array.type):
        return bool(pc.less(pc.abs(array), 2.0**53).false_count)
    return False
