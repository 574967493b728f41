"""JSON Lines. Native code reads blocks that fit the types so far; the rest go line by line."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seqassets.sources.chunk import Chunk
from seqassets.sources.files.text_stream import Block, TextStream
from seqassets.sources.formats.json.ambiguities import ENCODED_TWICE
from seqassets.sources.formats.json.limits import check_containers, is_surely_dense, too_deep
from seqassets.sources.formats.json.rows import RowBuilder
from seqassets.sources.formats.json.typed_lines import parse_typed
from seqassets.sources.formats.json.values import DECODER

_FIRST_LINES = 64
_FEW_LINES = 512
_PARTS = 8
_LONG_LINE_BYTES = 1 << 20


def read_lines(stream: TextStream, builder: RowBuilder) -> Iterator[Chunk]:
    for block in stream.blocks():
        lines, numbers = block.filled_lines()
        for index in np.flatnonzero(pc.binary_length(lines).to_numpy() > _LONG_LINE_BYTES):
            check_containers(
                stream.file, _text(lines[index : index + 1]).to_pybytes(), numbers[index]
            )
        # The first lines show the native parser what types to expect.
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
    """The rows, unless a line needs a new type, a warning or a closer look at its size."""
    types, ambiguities, text = builder.types, builder.ambiguities, _text(lines)
    if text[0] == ord("{"):
        kind = pa.struct(types)
        objects = parse_typed(text, kind) if is_surely_dense(text, len(lines), kind) else None
        return None if objects is None else pa.RecordBatch.from_struct_array(objects)
    if types == {"text": pa.string()} and _all_match(lines, '^"'):
        if (
            ambiguities.watches_strings
            and pc.match_substring_regex(lines, ENCODED_TWICE).true_count
        ):
            return None
        texts = parse_typed(text, pa.string())
        return None if texts is None else pa.record_batch({"text": texts})
    columns = names or ["text"]
    if types != dict.fromkeys(columns, pa.string()) or not _all_match(lines, r'^\[\s*"'):
        return None
    if (arrays := parse_typed(text, pa.list_(pa.string()))) is None:
        return None
    is_all_read = not pc.equal(pc.list_value_length(arrays), len(columns)).false_count
    if not is_all_read and (names or ambiguities.watches_arrays):
        return None
    return pa.record_batch({name: pc.list_element(arrays, i) for i, name in enumerate(columns)})


def _all_match(lines: pa.StringArray, pattern: str) -> bool:
    return not pc.match_substring_regex(lines, pattern).false_count


def _text(lines: pa.StringArray) -> pa.Buffer:
    _, offsets, data = lines.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[lines.offset, lines.offset + len(lines)]]
    return data[start:end]
