"""JSON: tells lines from other layouts, and reads the file in the way that suits it."""

import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files import text_stream
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.text_stream import TextStream, open_text
from seqassets.sources.formats import suffix_of
from seqassets.sources.formats.json.lines import learn_types, read_lines
from seqassets.sources.formats.json.rows import RowBuilder
from seqassets.sources.formats.json.scanner import Record, Scanner
from seqassets.sources.formats.json.values import parsed
from seqassets.sources.ranges import FileRange, NotDivisible, line_ranges
from seqassets.sources.request import Request

_SAMPLE_BYTES = 1 << 20
# Parsed, a small record takes many times the room of its text.
_MOST_RECORDS = 100_000
_KEYS_FOR_RECORDS = {"data", "records", "rows", "items", "results", "examples", "instances"}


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
        if isinstance(key := request.file.settings.records, str):
            yield from _in_chunks(scanner.records_under(key, request.place), builder)
            return
        is_lines = _is_lines(request.file, lines)
        chunks = read_lines(stream, builder) if is_lines else _in_chunks(scanner.records(), builder)
        may_wrap = lines and lines[0].startswith(b"{") and request.file.settings.records is None
        if may_wrap and not _is_named_lines(request.file):
            chunks = _unwrapped(chunks, request, stream, builder)
        yield from chunks


def ranges(request: Request) -> Iterator[FileRange]:
    with open_text(request.file) as stream:
        lines = _first_lines(stream)
    # One line may be an object that wraps the records, which only a whole pass can tell.
    may_wrap = len(lines) < 2 and not _is_named_lines(request.file)
    if request.file.settings.records or may_wrap or not _is_lines(request.file, lines):
        raise NotDivisible
    return line_ranges(request.file)


def has_record_per_line(file: SourceFile, stream: TextStream) -> bool:
    """Whether no line gives several records. One that was encoded twice may."""
    lines = _first_lines(stream)
    is_lines = len(lines) > 1 and not file.settings.records and _is_lines(file, lines)
    return is_lines and not lines[0].startswith(b'"[')


def _first_lines(stream: TextStream) -> list[bytes]:
    lines = map(bytes.strip, io.BytesIO(stream.peek(_SAMPLE_BYTES).data))
    return list(islice(filter(None, lines), 20))


def _unwrapped(
    chunks: Iterator[Chunk], request: Request, stream: TextStream, builder: RowBuilder
) -> Iterator[Chunk]:
    """The chunks, unless the file is one object that wraps the records. Then theirs."""
    waiting: list[Chunk] = []
    try:
        for chunk in chunks:
            waiting.append(chunk)
            if not builder.only_object:
                yield from waiting
                waiting.clear()
    except SeqassetsError as error:
        if str(error) == str(stream.too_large(1)):
            hint = f"If one of its keys holds the records, set records: in {request.place}."
            raise SeqassetsError(f"{error} {hint}") from None
        raise
    if builder.only_object and (key := _key_of_records(builder.only_object, request)):
        settings = request.file.settings.model_copy(update={"records": key})
        yield from read(replace(request, file=replace(request.file, settings=settings)))
    else:
        yield from waiting


def _key_of_records(record: dict[str, Any], request: Request) -> str | None:
    """The key of a file's one object that holds the records, or None if the object is a row."""
    needed = request.needed.keys()
    if (needed or request.selection) and needed <= set(request.respell(list(record))):
        return None
    nested = {key: value for key, value in record.items() if value and type(value) in (dict, list)}
    lists = [k for k, v in nested.items() if type(v) is list and type(v[0]) in (dict, list, str)]
    tables = [key for key in lists if type(record[key][0]) is dict]
    # The turns of a conversation are one row's.
    if any(
        {"role", "from"} & record[key][0].keys() for key in tables if key not in _KEYS_FOR_RECORDS
    ):
        return None
    fitting = [key for key in tables if needed <= set(request.respell(list(record[key][0])))]
    if len(fitting) == 1 and (needed or len(record) == 1 or fitting[0] in _KEYS_FOR_RECORDS):
        return fitting[0]
    is_mostly_nested = 2 * len(str(nested)) > len(str(record))
    if not is_mostly_nested and not any(len(record[key]) > 1 for key in tables):
        return None
    if key := max(lists, key=lambda key: len(record[key]), default=None):
        remedy = f'Set records: {key} in {request.place} if "{key}" holds the records'
    else:
        remedy = "If it holds many records, write each on a line of its own"
    raise SeqassetsError(
        f"{request.file.name} is one object, which may be one row or hold many. {remedy}. "
        f"Set records: false in {request.place} if it is one row."
    )


def _in_chunks(records: Iterable[Record], builder: RowBuilder) -> Iterator[Chunk]:
    size = count = 0
    for line, value, text in records:
        builder.add(line, value, text)
        size, count = size + len(text), count + 1
        if size >= text_stream.BLOCK_BYTES or count == _MOST_RECORDS:
            yield from builder.flush()
            size = count = 0
    yield from builder.flush()


def _is_named_lines(file: SourceFile) -> bool:
    return file.settings.format == "jsonl" or suffix_of(file.path) in (".jsonl", ".ndjson")


def _is_lines(file: SourceFile, lines: list[bytes]) -> bool:
    if file.settings.format == "jsonl":
        return True
    if not lines or not lines[0].startswith((b"[", b"{")):
        # A comment above an indented document does not make its lines records.
        return not {b"[", b"{"} & set(lines[:5])
    if lines[0].startswith(b"{"):
        # An indented object opens alone, or goes on with a key.
        return lines[0] != b"{" and not (len(lines) > 1 and re.match(rb'"[^"]*"\s*:', lines[1]))
    if len(lines) == 1:
        # ["a", "b"] is one row in a .jsonl file, and two in a .json file.
        first_item = rb"\[\s*[^\s[{]" if file.settings.names else rb'\[\s*"'
        return _is_named_lines(file) and bool(re.match(first_item, lines[0]))
    # The second line speaks for a first that is broken.
    return (
        lines[0] != b"["
        and any(isinstance(parsed(line), list) for line in lines[:2])
        and not lines[0].endswith(b",")
    )
