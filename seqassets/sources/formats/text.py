"""Plain text: a row is a line, a paragraph or the whole file."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.sources.chunk import Chunk
from seqassets.sources.files.decoding import as_strings
from seqassets.sources.files.text_stream import Block, TextStream, mask, open_text
from seqassets.sources.ranges import FileRange, NotDivisible, line_ranges
from seqassets.sources.request import Request


def read(request: Request) -> Iterator[Chunk]:
    unit = request.file.settings.unit
    with open_text(request.file, request.range, takes_html=True) as stream:
        if unit == "file":
            yield _whole(stream)
            return
        for block in stream.blocks():
            yield _lines(stream, block) if unit == "line" else _paragraphs(stream, block)


def ranges(request: Request) -> Iterator[FileRange]:
    if (unit := request.file.settings.unit) == "file":
        raise NotDivisible
    return line_ranges(request.file, by_paragraph=unit == "paragraph")


def _lines(stream: TextStream, block: Block) -> Chunk:
    lines, numbers = block.filled_lines()
    return stream.chunk(_without_line_end(lines), numbers)


def _paragraphs(stream: TextStream, block: Block) -> Chunk:
    filled = ~mask(pc.utf8_is_space(block.lines()))
    # Each paragraph's first line, and then the line after its last.
    edges = np.flatnonzero(np.diff(filled, prepend=False, append=False))
    if not block.last and len(filled) and filled[-1]:
        stream.push_back(block.data[block.offsets[edges[-2]] :])
        edges = edges[:-2]
    offsets, lines = block.offsets[edges], block.line + edges[::2]
    stream.check_sizes(offsets[1::2] - offsets[::2] - 1, lines)
    spans = as_strings(block.data, offsets if len(edges) else block.offsets[:1])
    return stream.chunk(_without_line_end(spans.take(np.arange(0, len(edges), 2))), lines)


def _whole(stream: TextStream) -> Chunk:
    block = stream.peek(stream.file.settings.max_record_bytes)
    if not block.last:
        raise stream.too_large(1)
    text = block.data.decode()
    texts = [text] if text.strip() else []
    return stream.chunk(pa.record_batch({"text": pa.array(texts, pa.string())}), [1] * len(texts))


def _without_line_end(texts: pa.StringArray) -> pa.RecordBatch:
    return pa.record_batch({"text": pc.ascii_rtrim(texts, "\n")})
