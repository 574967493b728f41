"""JSON: tells lines from one array, and streams an array or values that span lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.text_stream import Block, TextStream, open_text
from seqassets.sources.formats import suffix_of
from seqassets.sources.formats.json.lines import read_lines
from seqassets.sources.formats.json.values import RowBuilder, too_deep
from seqassets.sources.request import Request

_SAMPLE_BYTES = 1 << 20
_CONTENT = re.compile(r"[^ \t\n]|\Z")
# An error this near a block's end may be a word, number or escape that the next block finishes.
_TOKEN_CHARACTERS = 16
_NOT_JSON = {
    ("//", "/*", "#"): "JSON has no comments",
    ("```",): "a Markdown fence",
    ("'", "\u201c"): 'JSON quotes with "',
}


def read(request: Request) -> Iterator[Chunk]:
    with open_text(request.file) as stream:
        builder = RowBuilder(request, stream)
        sample = stream.peek(_SAMPLE_BYTES)
        lines = [line.strip() for line in sample.data.split(b"\n") if line.strip()][:20]
        if request.file.settings.format == "jsonl" or _is_lines(request, lines):
            yield from read_lines(stream, builder)
            return
        in_array = lines[0].startswith(b"[")
        scanner = _Scanner(stream, builder, in_array=in_array, by_line=len(lines) > 1)
        for block in stream.blocks(whole_lines=False):
            scanner.scan(block)
            yield builder.flush()


def _is_lines(request: Request, lines: list[bytes]) -> bool:
    if not lines or not lines[0].startswith((b"[", b"{")):
        # A comment above an indented document does not make its lines records.
        return not {b"[", b"{"} & set(lines[:5])
    if lines[0].startswith(b"{"):
        # An indented object opens alone, or goes on with a key.
        return lines[0] != b"{" and not (len(lines) > 1 and re.match(rb'"[^"]*"\s*:', lines[1]))
    if len(lines) == 1:
        # ["a", "b"] is one row in a .jsonl file, and two in a .json file.
        named_lines = suffix_of(request.file.path) in (".jsonl", ".ndjson")
        return named_lines and lines[0][1:].lstrip().startswith(b'"')
    # The second line speaks for a first that is broken.
    return (
        lines[0] != b"["
        and any(isinstance(_parsed(line), list) for line in lines[:2])
        and not lines[0].endswith(b",")
    )


def _parsed(line: bytes) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


class _Scanner:
    """Takes values one by one. Nothing marks where the next starts, so a broken one is an error."""

    def __init__(
        self, stream: TextStream, builder: RowBuilder, *, in_array: bool, by_line: bool
    ) -> None:
        self._stream, self._builder, self._by_line = stream, builder, by_line
        self._in_array = in_array
        self._expects = "start" if in_array else "value"
        self._decode = json.JSONDecoder().raw_decode
        self._count = 0

    def scan(self, block: Block) -> None:
        text = block.data.decode()
        position, counted, line = 0, 0, block.line
        while (content := _CONTENT.search(text, position)) and content[0]:
            position = content.start()
            line, counted = line + text.count("\n", counted, position), position
            if self._punctuation(content[0], line):
                position += 1
            elif (end := self._value(text, position, line, block.last)) is None:
                self._stream.push_back(text[position:].encode())
                return
            else:
                position = end
        if block.last and self._in_array and self._expects != "nothing":
            raise self._broken(line, "the file ends before its array does")

    def _punctuation(self, character: str, line: int) -> bool:
        """Step over the array's own brackets and commas."""
        if self._expects == "start" or (self._expects == "comma" and character == ","):
            self._expects = "value"
        elif self._expects == "nothing":
            raise self._broken(line, "more follows the array")
        elif self._in_array and character == "]":
            self._expects = "nothing"
        elif self._expects == "comma":
            raise self._broken(line, "expected a comma")
        else:
            return False
        return True

    def _value(self, text: str, start: int, line: int, last: bool) -> int | None:
        """Take the value at `start`. Returns its end, or None if it may go on in the next block."""
        number = line if self._by_line else self._count + 1
        horizon = len(text) + 1 if last else len(text) - _TOKEN_CHARACTERS
        try:
            value, end = self._decode(text, start)
        except json.JSONDecodeError as error:
            if error.pos >= horizon or (not last and error.msg.startswith("Unterminated string")):
                return None
            found = text[error.pos : error.pos + 3]
            cause = next((c for mark, c in _NOT_JSON.items() if found.startswith(mark)), error.msg)
            raise self._broken(line + text.count("\n", start, error.pos), cause) from None
        except ValueError as error:
            raise self._broken(line, str(error)) from None
        except RecursionError:
            raise too_deep(self._stream.file.name, number) from None
        if end >= horizon and isinstance(value, int | float):
            return None
        record = text[start:end]
        if 4 * len(record) > self._stream.file.settings.max_record_bytes:
            self._stream.check_sizes([len(record.encode())], [number])
        self._builder.add(number, value, record)
        self._count += 1
        self._expects = "comma" if self._in_array else "value"
        return int(end)

    def _broken(self, line: int, cause: str) -> SeqassetsError:
        return SeqassetsError(
            f"{self._stream.file.name}, line {line} is broken JSON, after {self._count:,} records "
            f"({cause}). Mend the file, or set format: jsonl if it has a record on each line."
        )
