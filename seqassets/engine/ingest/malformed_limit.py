"""Refusing a source of malformed records, as soon as the rest of it cannot make up for them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.files.source_file import SourceFile, format_by_name
from seqassets.sources.files.text_stream import open_text
from seqassets.sources.formats import FORMATS
from seqassets.sources.formats.json.reader import has_record_per_line
from seqassets.wording import counted

EXAMPLES = 3
# A tiny file with a few bad lines is over any share, and still probably of the right format.
_ALWAYS_TOLERATED = 10
# Fewer are quick to set aside, and the check at the end gives their exact share.
_WORTH_COUNTING = 20_000


class MalformedLimit:
    """Applies `max_bad_rows` while a source is read.

    A file has no more records than lines, and lines are quick to count. So the source is refused
    once its malformed records are over the share of all its lines. A bad start alone never is.
    """

    def __init__(self, max_share: float, place: str, files: Sequence[SourceFile] | None) -> None:
        self._max_share, self._place, self._files = max_share, place, files
        self._line_counts = _line_counts(files) if files else iter(())
        self._lines: float = 0
        self._by_file: dict[str, int] = {}
        self._malformed = 0
        self._examples: dict[str, None] = {}

    def for_worker(self) -> "MalformedLimit":
        """A limit that knows no other file. It gives up in doubt, and the build reads instead."""
        return MalformedLimit(self._max_share, self._place, None)

    def __reduce__(self) -> tuple[type, tuple[float, str, Sequence[SourceFile] | None]]:
        return MalformedLimit, (self._max_share, self._place, self._files)

    def watch(self, name: str, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        """The chunks of the file with this name."""
        malformed = records = 0
        for chunk in chunks:
            bad = [record for record in chunk.skipped if record.malformed]
            malformed += len(bad)
            records += len(chunk.rows) + len(chunk.skipped)
            examples = [f"{name}, line {each.line}: {each.value}" for each in bad[:EXAMPLES]]
            self.note(name, malformed, records, examples)
            yield chunk

    def note(self, name: str, malformed: int, records: int, examples: Sequence[str]) -> None:
        """Take the counts so far of a file. One that is read again does not count twice."""
        more = max(malformed - self._by_file.get(name, 0), 0)
        self._by_file[name] = max(malformed, self._by_file.get(name, 0))
        self._malformed += more
        if len(self._examples) < EXAMPLES:
            self._examples |= dict.fromkeys(examples)
        if not more or self._malformed < _WORTH_COUNTING or malformed <= self._max_share * records:
            return
        # Lines are counted only as far as it takes to excuse the malformed records so far.
        while self._malformed > self._max_share * self._lines:
            if (count := next(self._line_counts, None)) is None:
                raise self._too_many(
                    f"At least {self._malformed:,} of the {self._lines:,} lines", [*self._examples]
                )
            self._lines += count

    def judge(self, malformed: int, records: int, examples: Sequence[str]) -> str | None:
        """With the whole source's counts: fail, or give a warning if any record is malformed."""
        if malformed > _ALWAYS_TOLERATED and malformed > self._max_share * records:
            raise self._too_many(f"{malformed:,} of the {records:,} records", examples)
        said = f"{self._place}: set aside {counted(malformed, 'malformed record')}, starting with:"
        return "\n  ".join([said, *examples[:EXAMPLES]]) if malformed else None

    def _too_many(self, found: str, examples: Sequence[str]) -> SeqassetsError:
        listed = "".join(f"\n  {example}" for example in examples[:EXAMPLES])
        return SeqassetsError(
            f"{found} of {self._place} are malformed, so this is probably the wrong format. The "
            f"first:{listed}\nCheck format: and delimiter:, or raise max_bad_rows: above "
            f"{self._max_share:g}."
        )


def _line_counts(files: Sequence[SourceFile]) -> Iterator[float]:
    """The lines of each block of the files, and infinity for a file that may have more records."""
    for file in files:
        name, count = format_by_name(file), float("inf")
        if name and "encoding" in FORMATS[name].settings and not file.settings.explode:
            # A file that cannot be read gives its own error, when its turn comes.
            with suppress(SeqassetsError), open_text(file, is_table=name == "csv") as stream:
                if name not in ("json", "jsonl") or has_record_per_line(file, stream):
                    yield from (len(block.offsets) - 1 for block in stream.blocks())
                    count = 0
        yield count
