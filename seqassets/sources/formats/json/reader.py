"""JSON: tells lines from other layouts, and reads the file in the way that suits it."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

import pyarrow as pa

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files import text_stream
from seqassets.sources.files.line_ranges import line_ranges
from seqassets.sources.files.text_stream import TextStream, open_text
from seqassets.sources.formats import suffix_of
from seqassets.sources.formats.json.lines import learn_types, read_lines
from seqassets.sources.formats.json.rows import RowBuilder
from seqassets.sources.formats.json.scanner import Record, Scanner
from seqassets.sources.formats.json.values import parsed
from seqassets.sources.ranges import FileRange, NotDivisible
from seqassets.sources.request import Request

_SAMPLE_BYTES = 1 << 20
# Parsed, a small record takes many times the room of its text.
_MOST_RECORDS = 100_000


def read(request: Request) -> Iterator[Chunk]:
    with open_text(request.file, request.range) as stream:
        builder = RowBuilder(request, stream)
        if request.range:
            if request.range.start:
                learn_types(stream, builder, stream.peek(_SAMPLE_BYTES), request.range.line)
            yield from read_lines(stream, builder)
            return
        lines = _first_lines(stream)
        scanner = Scanner(stream, by_line=len(lines) > 1)
        if key := request.file.settings.records:
            yield from _in_chunks(scanner.records_under(key, request.place), builder)
            return
        is_lines = _is_lines(request, lines)
        chunks = read_lines(stream, builder) if is_lines else _in_chunks(scanner.records(), builder)
        if lines and lines[0].startswith(b"{") and not _is_named_lines(request):
            chunks = _pointing_to_records(chunks, request, stream, builder)
        yield from chunks


def ranges(request: Request) -> Iterator[FileRange]:
    with open_text(request.file) as stream:
        lines = _first_lines(stream)
    # One line may be an object that wraps the records, which only a whole pass can warn of.
    may_wrap = len(lines) < 2 and not _is_named_lines(request)
    if request.file.settings.records or may_wrap or not _is_lines(request, lines):
        raise NotDivisible
    return line_ranges(request.file)


def _first_lines(stream: TextStream) -> list[bytes]:
    lines = map(bytes.strip, io.BytesIO(stream.peek(_SAMPLE_BYTES).data))
    return list(islice(filter(None, lines), 20))


def _pointing_to_records(
    chunks: Iterator[Chunk], request: Request, stream: TextStream, builder: RowBuilder
) -> Iterator[Chunk]:
    """The chunks, and a pointer to `records:` if the file's first object may wrap the records."""
    try:
        yield from chunks
    except SeqassetsError as error:
        if str(error) == str(stream.too_large(1)):
            hint = f"If one of its keys holds the records, set records: in {request.place}."
            raise SeqassetsError(f"{error} {hint}") from None
        raise
    if builder.only_object:
        builder.ambiguities.check_only_record(builder.only_object)
    if stream.warnings:
        yield stream.chunk(pa.record_batch({}), [])


def _in_chunks(records: Iterable[Record], builder: RowBuilder) -> Iterator[Chunk]:
    size = count = 0
    for line, value, text in records:
        builder.add(line, value, text)
        size, count = size + len(text), count + 1
        if size >= text_stream.BLOCK_BYTES or count == _MOST_RECORDS:
            yield from builder.flush()
            size = count = 0
    yield from builder.flush()


def _is_named_lines(request: Request) -> bool:
    file = request.file
    return file.settings.format == "jsonl" or suffix_of(file.path) in (".jsonl", ".ndjson")


def _is_lines(request: Request, lines: list[bytes]) -> bool:
    if request.file.settings.format == "jsonl":
        return True
    if not lines or not lines[0].startswith((b"[", b"{")):
        # A comment above an indented document does not make its lines records.
        return not {b"[", b"{"} & set(lines[:5])
    if lines[0].startswith(b"{"):
        # An indented object opens alone, or goes on with a key.
        return lines[0] != b"{" and not (len(lines) > 1 and re.match(rb'"[^"]*"\s*:', lines[1]))
    if len(lines) == 1:
        # ["a", "b"] is one row in a .jsonl file, and two in a .json file.
        first_item = rb"\[\s*[^\s[{]" if request.file.settings.names else rb'\[\s*"'
        return _is_named_lines(request) and bool(re.match(first_item, lines[0]))
    # The second line speaks for a first that is broken.
    return (
        lines[0] != b"["
        and any(isinstance(parsed(line), list) for line in lines[:2])
        and not lines[0].endswith(b",")
    )
