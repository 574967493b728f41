"""JSON Lines. Arrow reads blocks that fit the types so far; the rest go line by line."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from seqassets.sources.chunk import Chunk
from seqassets.sources.files.decoding import count_byte
from seqassets.sources.files.text_stream import Block, TextStream
from seqassets.sources.formats.json.limits import check_containers, is_surely_dense, too_deep
from seqassets.sources.formats.json.rows import RowBuilder, item_names
from seqassets.sources.formats.json.values import DECODER, with_json_as
from seqassets.sources.shaping.schemas import conform

_FIRST_LINES = 64
_FEW_LINES = 512
_PARTS = 8
_LONG_LINE_BYTES = 1 << 20
# Arrow's parser takes many times the room of its text. For a whole block, that comes anew from
# the system each time.
_PARSED_AT_ONCE_BYTES = 1 << 20
# In UTF-8, half a surrogate pair would start with this byte.
_SURROGATE_START = 0xED


def read_lines(stream: TextStream, builder: RowBuilder) -> Iterator[Chunk]:
    for block in stream.blocks():
        lines, numbers = block.filled_lines()
        for index in np.flatnonzero(pc.binary_length(lines).to_numpy() > _LONG_LINE_BYTES):
            check_containers(
                stream.file, _text(lines[index : index + 1]).to_pybytes(), numbers[index]
            )
        # The first lines show Arrow what types to expect.
        first = 0 if builder.types else _FIRST_LINES
        if first:
            yield from _parse_exactly(stream, builder, lines[:first], numbers[:first])
        if len(lines) > first:
            yield from _parse(stream, builder, lines[first:], numbers[first:])


def learn_types(stream: TextStream, builder: RowBuilder, head: Block, before_line: int) -> None:
    """Have a later range start with the types of the file's first lines, as its first did."""
    lines, numbers = head.filled_lines()
    count = min(_FIRST_LINES, int(np.searchsorted(numbers, before_line)))
    for _ in _parse_exactly(stream, builder, lines[:count], numbers[:count]):
        pass


def _parse(
    stream: TextStream, builder: RowBuilder, lines: pa.StringArray, numbers: NDArray[np.intp]
) -> Iterator[Chunk]:
    if (rows := _parse_tidy(lines, builder, stream.file.settings.names)) is not None:
        yield builder.tidy_chunk(rows, numbers, len(_text(lines)))
    elif len(lines) <= _FEW_LINES:
        yield from _parse_exactly(stream, builder, lines, numbers)
    else:
        # One odd line should not slow a whole block.
        step = -(-len(lines) // _PARTS)
        for start in range(0, len(lines), step):
            part = slice(start, start + step)
            yield from _parse(stream, builder, lines[part], numbers[part])


def _parse_exactly(
    stream: TextStream, builder: RowBuilder, lines: pa.StringArray, numbers: NDArray[np.intp]
) -> Iterator[Chunk]:
    for number, line in zip(numbers.tolist(), lines.to_pylist(), strict=True):
        try:
            value = DECODER.decode(line.removesuffix("\n"))
        except ValueError as error:
            cause = re.sub("( starting)? at$", "", str(getattr(error, "msg", error)))
            builder.refuse(number, f"broken JSON ({cause})", line)
        except RecursionError:
            raise too_deep(stream.file, number) from None
        else:
            builder.add(number, value, line)
    return builder.flush()


def _parse_tidy(
    lines: pa.StringArray, builder: RowBuilder, names: list[str] | None
) -> pa.RecordBatch | None:
    """The rows, unless a line needs a new type or a closer look."""
    types, text = builder.types, _text(lines)
    if text[0] == ord("{"):
        is_safe = _are_objects(lines) and is_surely_dense(text, len(lines), pa.struct(types))
        # Arrow cuts the text at line ends, and needs one in each part.
        at_once = max(_PARSED_AT_ONCE_BYTES, pc.max(pc.binary_length(lines)).as_py() + 1)
        return parse_objects(text, len(lines), types, at_once) if is_safe else None
    is_string = text[0] == ord('"')
    columns = ["text"] if is_string else item_names(names, len(types))
    if builder.is_encoded_twice or types != dict.fromkeys(columns, pa.string()):
        return None
    if not _all_match(lines, '^"' if is_string else r'^\[\s*"'):
        return None
    # Arrow reads only objects.
    wrapped = _text(pc.binary_join_element_wise('{"text":', lines, "}", ""))
    kind = pa.string() if is_string else pa.list_(pa.string())
    if (rows := parse_objects(wrapped, len(lines), {"text": kind})) is None or is_string:
        return rows
    if pc.equal(pc.list_value_length(rows["text"]), len(columns)).false_count:
        return None
    return pa.record_batch([pc.list_element(rows["text"], n) for n in range(len(columns))], columns)


def _are_objects(lines: pa.StringArray) -> bool:
    """Arrow would read on across a line end, and would make a row of an empty object."""
    # On short lines the patterns take a third as long as parsing, so the usual spelling goes first.
    if _all(pc.starts_with(lines, '{"')) and _all(pc.ends_with(lines, "}\n")):
        return True
    return _all_match(lines, r'^\{\s*"') and _all_match(lines, r"\}\s*$")


def parse_objects(
    text: pa.Buffer, count: int, types: dict[str, pa.DataType], at_once: int | None = None
) -> pa.RecordBatch | None:
    """The `count` objects of the text, or None if Python's parser might read them otherwise."""
    # A value of the JSON type is left to Python, as one under the null type is.
    schema = pa.schema(with_json_as(pa.null(), pa.struct(types)))
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=at_once or len(text) + 1),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior="error"),
        )
        for column in table.columns:
            column.validate(full=any(map(_may_be_invalid, column.chunks)))
    except pa.ArrowInvalid:
        return None
    if table.num_rows != count:
        return None
    (rows,) = table.combine_chunks().to_batches()
    for floats in _floats(rows.to_struct_array()):
        # Either of these may have been written as an integer, which a float would change.
        is_minus_zero = np.signbit(floats[floats == 0]).any() and re.search(rb"-0[^.]", text)
        if is_minus_zero or (np.abs(floats) >= 2**53).any():
            return None
    return conform(rows, pa.schema(types))


def _may_be_invalid(values: pa.Array) -> bool:
    """Some releases make bad UTF-8 of half a surrogate pair, or bad lists of nulls."""
    if values.type != pa.string():
        return True
    return bool(count_byte(memoryview(values.buffers()[2] or b""), _SURROGATE_START))


def _floats(values: pa.Array) -> Iterator[NDArray[np.float64]]:
    if pa.types.is_struct(values.type):
        for member in values.flatten():
            yield from _floats(member)
    elif pa.types.is_list(values.type):
        yield from _floats(values.flatten())
    elif pa.types.is_floating(values.type):
        yield values.to_numpy(zero_copy_only=False)


def _all_match(lines: pa.StringArray, pattern: str) -> bool:
    return _all(pc.match_substring_regex(lines, pattern))


def _all(condition: pa.BooleanArray) -> bool:
    return not condition.false_count


def _text(lines: pa.StringArray) -> pa.Buffer:
    _, offsets, data = lines.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[lines.offset, lines.offset + len(lines)]]
    return data[start:end]
