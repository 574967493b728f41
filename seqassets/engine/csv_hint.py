"""Telling the user about `types:` when SQL fails on text that came from a CSV file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePath

from seqassets.errors import UsageError
from seqassets.sources.formats import format_by_suffix
from seqassets.store.records import Version

# DuckDB's name for text. An error about types has it, and one about a missing column does not.
_TEXT_TYPE = "VARCHAR"


@contextmanager
def csv_hint(sources: Iterable[Version | None]) -> Iterator[None]:
    """`sources` are those behind the stages that are checked. Only a failure goes through them."""
    try:
        yield
    except UsageError as error:
        if _TEXT_TYPE not in str(error) or not any(s and _is_csv(s) for s in sources):
            raise
        hint = "Cells of a CSV file are text unless the source's types: says otherwise."
        raise UsageError(f"{error} {hint}") from error


def _is_csv(source: Version) -> bool:
    if format := source.settings.get("format"):
        return bool(format == "csv")
    files = (PurePath(name) for reading in source.readings for name in reading.files)
    return any(format_by_suffix(file) == "csv" for file in files)
