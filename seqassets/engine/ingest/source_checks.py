"""Checks and warnings on a source as a whole, once each of its files has been read."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import reduce

import pyarrow as pa

from seqassets.columns.numbering import numbering_clash
from seqassets.engine.ingest.read_task import FileResult
from seqassets.errors import SeqassetsError
from seqassets.sources.formats.json.rows import item_names
from seqassets.sources.request import match_key
from seqassets.sources.settings import Source
from seqassets.sources.shaping.schemas import widen, with_class_names
from seqassets.store.records import add_up, decode_schema
from seqassets.wording import tally

_SHOWN_OF_A_KIND = 3


def checked_schemas(results: Sequence[FileResult], source: Source, place: str) -> list[pa.Schema]:
    """The schemas of the files that gave rows. There must be one, and their columns must fit."""
    if not (found := _schemas(results)):
        set_aside = add_up([result.reading.set_aside for result in results])
        why = f"Set aside: {tally(set_aside)}. " if set_aside else ""
        files = ", ".join(result.reading.files[0] for result in results[:3])
        raise SeqassetsError(f"There are no rows in {files}. {why}Check the files and {place}.")
    _check_columns_agree(found, source, place)
    wide = reduce(widen, (schema for _, schema in found))
    _check_numbers_agree([(file, with_class_names(s, wide)) for file, s in found], source, place)
    _check_named_columns_exist(wide, source, place)
    return [schema for _, schema in found]


def _check_columns_agree(found: list[tuple[str, pa.Schema]], source: Source, place: str) -> None:
    first_file, first = found[0]
    spellings: dict[str, tuple[str, str]] = {}
    for file, schema in found:
        for name in schema.names if source.merge_columns else ():
            other_file, other = spellings.setdefault(match_key(name), (file, name))
            if other not in schema.names:
                raise SeqassetsError(
                    f'{file} has the column "{name}", and {other_file} has "{other}". Merged, they '
                    f"would be two. Spell them alike, or rename one with columns: in {place}."
                )
        if not source.merge_columns and _required_names(schema) != _required_names(first):
            raise SeqassetsError(
                f"The columns of {file} ({', '.join(schema.names)}) disagree with those of "
                f"{first_file} ({', '.join(first.names)}). Select the ones they share with "
                f"columns: in {place}, give each file its own names:, or set merge_columns: true."
            )


def _required_names(schema: pa.Schema) -> set[str]:
    """JSON arrays may be longer in one file than in another, as they may within a file."""
    is_of_arrays = schema.names == item_names(None, len(schema))
    return set(schema.names[:1] if is_of_arrays else schema.names)


def _check_named_columns_exist(schema: pa.Schema, source: Source, place: str) -> None:
    """With `merge_columns` any file may lack a column that a setting names, but not all of them."""
    for settings in (entry.settings for entry in source.entries() if source.merge_columns):
        for key, named in (("columns", settings.columns or ()), ("types", settings.types)):
            for field in schema:
                if field.name in named and pa.types.is_null(field.type):
                    raise SeqassetsError(
                        f'No file has a value for the column "{field.name}". Set {key}: in {place}.'
                    )


def _check_numbers_agree(found: list[tuple[str, pa.Schema]], source: Source, place: str) -> None:
    """Refuse files in which class numbers or token ids differ in meaning, and cannot be matched."""
    selections = (entry.settings.columns for entry in source.entries())
    renamed = [old for new in selections if isinstance(new, dict) for old in new.values()]
    if clash := numbering_clash(found, [old for old in renamed if isinstance(old, str)]):
        raise SeqassetsError(
            f"{clash} Save them with the same numbering, or leave the column out with columns: "
            f"in {place}."
        )


def _schemas(results: Sequence[FileResult]) -> list[tuple[str, pa.Schema]]:
    """Each schema that files with rows have, and the first file that has it."""
    files: dict[str, str] = {}
    for result in results:
        if result.shards and result.arrow_schema:
            own = result.file_schemas or {result.arrow_schema: result.reading.files[0]}
            for schema, file in own.items():
                files.setdefault(schema, file)
    return [(file, decode_schema(schema)) for schema, file in files.items()]


class FileWarnings:
    """Passes the readers' first few warnings of each kind on to `warn`, and counts the rest."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._by_kind: dict[str, dict[str, None]] = defaultdict(dict)

    def add(self, warnings: Iterable[str], files: list[str]) -> None:
        for warning in warnings:
            kind = warning
            for name in files:
                kind = kind.replace(name, "")
            alike = self._by_kind[re.sub(r'\d[\d,]*|"[^"]*"|\(.*?\)', "", kind)]
            if warning not in alike and len(alike) < _SHOWN_OF_A_KIND:
                self._warn(warning)
            alike[warning] = None

    @property
    def kinds(self) -> list[str]:
        """The warnings without their files, numbers and values."""
        return sorted(self._by_kind)

    def sum_up(self) -> None:
        for *earlier, last in self._by_kind.values():
            if (more := len(earlier) + 1 - _SHOWN_OF_A_KIND) > 0:
                self._warn(f"{more:,} more like those above, ending with: {last}")
