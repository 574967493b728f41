"""Streams the records of JSON that is not read by lines: an array, or objects of any layout."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from seqassets.errors import SeqassetsError, suggest
from seqassets.sources.files.text_stream import TextStream
from seqassets.sources.formats.json.limits import check_containers, too_deep
from seqassets.sources.formats.json.values import DECODER

_CONTENT = re.compile(r"[^ \t\n]")
# An error this near a block's end may be a word, number or escape that the next block finishes.
_TOKEN_CHARACTERS = 16
_KEYS_SHOWN = 50
_NOT_JSON = {
    ("//", "/*", "#"): "JSON has no comments",
    ("```",): "a Markdown fence",
    ("'", "\u201c"): 'JSON quotes with "',
}


class Record(NamedTuple):
    line: int
    value: Any
    text: str


class Scanner:
    """Takes values one by one. Nothing marks where the next starts, so a broken one is an error."""

    def __init__(self, stream: TextStream, *, by_line: bool) -> None:
        self._stream, self._file, self._by_line = stream, stream.file, by_line
        self._blocks = stream.blocks(whole_lines=False)
        self._text, self._is_last_block = "", False
        self._position = self._counted = self._count = 0
        self._line = 1

    def records(self) -> Iterator[Record]:
        """The items of the file's one array, or else each of its values."""
        if self._peek() == "[":
            yield from (self._record() for _ in self._members("]"))
            if self._peek():
                raise self._broken("more follows the array")
        while self._peek():
            yield self._record()

    def records_under(self, key: str, place: str) -> Iterator[Record]:
        """The items of the array that each of the file's objects has under the key."""
        while start := self._peek():
            where = f"{self._file.name}, line {self._line}"
            if start != "{":
                if start != "[":
                    # What is not JSON at all, such as a comment, is an error with its own cause.
                    self._value()
                raise SeqassetsError(
                    f'{where} does not start an object, so it has no key "{key}". Leave records: '
                    f"out of {place}."
                )
            others: list[str] = []
            is_found = False
            for _ in self._members("}"):
                if (name := self._key()) != key:
                    others += [name] if len(others) < _KEYS_SHOWN else []
                    self._skip_value()
                elif self._peek() == "[":
                    is_found = True
                    yield from (self._record() for _ in self._members("]"))
                else:
                    raise SeqassetsError(
                        f'{self._file.name}, line {self._line}: "{key}" does not hold an array. '
                        f"Set records: in {place} to a key that does."
                    )
            if not is_found:
                raise SeqassetsError(
                    f'{where} starts an object with no key "{key}". {suggest(key, others)} '
                    f"Set records: in {place}."
                )

    def _members(self, closing: str) -> Iterator[None]:
        """Step through an array or object, and pause at each member for the caller to take it."""
        self._position += 1
        needs_comma = False
        while (character := self._peek()) != closing:
            if not character:
                kind = "array" if closing == "]" else "object"
                raise self._broken(f"the file ends before its {kind} does")
            if not needs_comma:
                yield
            elif character == ",":
                self._position += 1
            else:
                raise self._broken("expected a comma")
            needs_comma = not needs_comma
        self._position += 1

    def _key(self) -> str:
        key = self._value().value
        if not isinstance(key, str) or self._peek() != ":":
            raise self._broken("expected a key and a colon")
        self._position += 1
        return key

    def _skip_value(self) -> None:
        # Another split's records may be as many as those that are wanted.
        for _ in self._members("]") if self._peek() == "[" else [None]:
            self._value()

    def _record(self) -> Record:
        record = self._value()
        self._count += 1
        return record

    def _value(self) -> Record:
        """Take the value that `_peek` has found the start of."""
        number = self._line if self._by_line else self._count + 1
        while (decoded := self._decode(number)) is None:
            self._next_block()
        value, end = decoded
        text, self._position = self._text[self._position : end], end
        if 4 * len(text) > self._file.settings.max_record_bytes:
            self._stream.check_sizes([len(text.encode())], [number])
        return Record(number, value, text)

    def _decode(self, number: int) -> tuple[Any, int] | None:
        """The next value and its end, or None if it may go on in the next block."""
        text, is_last = self._text, self._is_last_block
        horizon = len(text) + 1 if is_last else len(text) - _TOKEN_CHARACTERS
        try:
            value, end = DECODER.raw_decode(text, self._position)
        except json.JSONDecodeError as error:
            is_in_string = error.msg.startswith("Unterminated string")
            if error.pos >= horizon or (is_in_string and not is_last):
                return None
            found = text[error.pos : error.pos + 3]
            cause = next((c for mark, c in _NOT_JSON.items() if found.startswith(mark)), error.msg)
            self._move_to(error.pos)
            raise self._broken(cause) from None
        except ValueError as error:
            raise self._broken(str(error)) from None
        except RecursionError:
            raise too_deep(self._file, number) from None
        return None if end >= horizon and isinstance(value, int | float) else (value, end)

    def _peek(self) -> str:
        """Move to the next character that is not space, and give it. At the end there is none."""
        while not (content := _CONTENT.search(self._text, self._position)):
            if self._is_last_block:
                return ""
            self._position = len(self._text)
            self._next_block()
        self._move_to(content.start())
        return content[0]

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._counted, position)
        self._position = self._counted = position

    def _next_block(self) -> None:
        self._stream.push_back(self._text[self._position :].encode())
        block = next(self._blocks)
        check_containers(self._file, block.data, block.line)
        self._text, self._line, self._is_last_block = block.data.decode(), block.line, block.last
        self._position = self._counted = 0

    def _broken(self, cause: str) -> SeqassetsError:
        return SeqassetsError(
            f"{self._file.name}, line {self._line} is broken JSON, after {self._count:,} records "
            f"({cause}). Mend the file, or set format: jsonl if it has a record on each line."
        )
