"""Whether a table's quotes wrap cells or are plain text, and how a cell escapes one."""

from seqassets.errors import SeqassetsError
from seqassets.sources.formats import suffix_of
from seqassets.sources.formats.csv.records import Record, shape, split_records
from seqassets.sources.request import Request


class Quoting:
    """A file's settings, with `quotes` and `escape` filled in once its text shows them."""

    def __init__(self, request: Request, delimiter: str | None, width: int) -> None:
        self.settings = request.file.settings
        self._request, self._delimiter, self._width = request, delimiter, width
        # Text seldom holds a tab or a bar, so writers of such files often quote nothing.
        is_tsv = not delimiter and suffix_of(request.file.path) == ".tsv"
        self._may_be_plain = is_tsv or delimiter in ("\t", "|")
        self._has_unwrapped = self._has_backslashes = False

    def note_quoted_rows(self, data: bytes) -> None:
        """Rows with quoted cells were made of this text, so it is late to read it otherwise."""
        self._has_unwrapped = True
        if self.settings.escape is None and not self._has_backslashes and b"\\" in data:
            self._has_backslashes = b"\\\\" in data or b'\\"' in data

    def learn(self, text: str, line: int, *, last: bool) -> bool:
        """Look at more of the file, and say whether that changes how it is read."""
        before = self.settings
        may_escape = before.quotes is not False and before.escape is None and '\\"' in text
        if not may_escape and (before.quotes is not None or '"' not in text):
            return False
        records = list(split_records(text, line, self._delimiter, before, last=last))
        if may_escape and (first := next((r for r in records if r.has_backslash_quote), None)):
            escaped = before.model_copy(update={"escape": "backslash"})
            others = list(split_records(text, line, self._delimiter, escaped, last=last))
            if _count_strays(others) < _count_strays(records):
                if self._has_backslashes:
                    raise SeqassetsError(
                        f"{self._request.file.name}, line {first.line} has a backslash before a "
                        f"quote, as Spark writes. Set escape: backslash in {self._request.place}, "
                        "or escape: quote if backslashes are plain text."
                    )
                self.settings, records = escaped, others
        if before.quotes is None and (quotes := self._wraps_cells(text, records)) is not None:
            self.settings = self.settings.model_copy(update={"quotes": quotes})
        return self.settings.quotes is False or self.settings.escape != before.escape

    def _wraps_cells(self, text: str, records: list[Record]) -> bool | None:
        """Weigh what only a writer that quotes would write against what it never would."""
        if not (self._delimiter or self._may_be_plain):
            return True
        joined: list[Record] = []
        doubtful: list[Record] = []
        wrapped = []
        for record in records:
            if rows := self._rows_within(text[record.start : record.end], record):
                has_ids = any(
                    len(shapes := set(map(shape, column))) == 1 and "0" in shapes.pop()
                    for column in zip(*rows, strict=True)
                )
                is_joined = self._delimiter and (self._may_be_plain or has_ids)
                (joined if is_joined else doubtful).append(record)
            elif record.quoted and len(record.cells) == self._width:
                wrapped.append(record)
        # Quotes around every row are the writer's. Around a few, they may be speech.
        proofs = len(wrapped)
        if 2 * proofs <= len(records):
            proofs = sum(map(self._needs_quotes, wrapped))
        strays = _count_strays(records)
        is_plain = (joined or self._may_be_plain) and len(joined) + strays > 2 * proofs
        if is_plain and not self._has_unwrapped:
            return False
        is_unclear = doubtful and not proofs and (strays or self._may_be_plain)
        if is_unclear or (joined and (is_plain or strays)):
            first = (joined or doubtful)[0]
            end = first.line + text.count("\n", first.start, first.end - 1)
            raise SeqassetsError(
                f"{self._request.file.name}, line {first.line} has a quote that closes on line "
                f"{end}, and each of these lines could be a row. Set quotes: false in "
                f"{self._request.place} if they are rows, or quotes: true if they are one record."
            )
        return True if proofs else None

    def _rows_within(self, text: str, record: Record) -> list[list[str]]:
        """The lines of a record of several, as cells, if each could be a row of its own."""
        if not record.quoted or text.count("\n") < 2:
            return []
        rows = [line.split(self._delimiter or "\t") for line in text.split("\n") if line]
        # A line that starts with a tab is more likely indented code.
        return rows if all(len(row) == self._width and row[0] for row in rows) else []

    def _needs_quotes(self, record: Record) -> bool:
        marks = ('"', "\n", self._delimiter or "\t")
        return any(mark in record.cells[index] for index in record.quoted for mark in marks)


def _count_strays(records: list[Record]) -> int:
    return sum(record.has_stray_quote for record in records)
