"""Applies `concat`, `constants`, `file_column`, `columns`, `explode` and `types`, in that order."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.cells import COUNT_COLUMNS, FILTER_PASS, SYMBOL_LIST
from seqassets.columns.tokens import is_list
from seqassets.errors import SeqassetsError
from seqassets.sources.chunk import Chunk
from seqassets.sources.request import Request, match_key
from seqassets.sources.shaping.casting import cast_cells
from seqassets.sources.shaping.explode import explode
from seqassets.sources.shaping.schemas import as_text

# Where any record may bring a new column, this many rows without a needed one settle it.
_ROWS_TO_FIND_COLUMN = 100_000


def needs_one_kind(request: Request, name: str) -> bool:
    """Whether a stage or a setting works on the file's column, so that it cannot be a mix."""
    settings = request.file.settings
    parts = [part for parts in settings.concat.values() for part in parts if isinstance(part, str)]
    used = [*request.named, *request.required, *parts, *filter(None, [settings.explode])]
    is_used = not request.match_keys(name).isdisjoint(map(match_key, used))
    return is_used and not request.declared_types(name)


class Shaper:
    """Turns the chunks that a format's reader yields into the rows that the source asks for."""

    def __init__(self, request: Request, open_columns: bool) -> None:
        self._request = request
        self._settings = request.file.settings
        self._open_columns = open_columns
        self._warnings: list[str] = []

    def shape(self, chunks: Iterable[Chunk]) -> Iterator[Chunk]:
        names: list[str] = []
        count = 0
        for chunk in chunks:
            self._warnings += chunk.warnings
            if not chunk.rows.num_columns:
                yield chunk
                continue
            chunk = replace(chunk, rows=_with_partition(chunk.rows, self._request.file.partition))
            names = self._request.respell(chunk.rows.schema.names)
            count += chunk.rows.num_rows
            settled = (
                count >= _ROWS_TO_FIND_COLUMN if self._open_columns else count or chunk.skipped
            )
            if settled:
                self._check(names)
            columns = self._select(names, chunk.rows)
            rows = pa.record_batch(columns, metadata=chunk.rows.schema.metadata)
            for shaped in map(self._cast, self._explode(replace(chunk, rows=rows))):
                self._check_kinds(shaped.rows)
                yield replace(
                    shaped,
                    rows=_with_field_metadata(shaped.rows, chunk.rows.schema),
                    skipped=sorted(shaped.skipped, key=lambda record: record.line),
                )
        if count:
            self._check(names)

    def _check(self, names: list[str]) -> None:
        for name, setting in self._request.lacking(names).items():
            if not (self._open_columns and name in self._settings.types):
                error = self._request.missing(name, names, setting)
                # A failed read shows no warnings, and one may say where the column went.
                raise SeqassetsError("\n".join([str(error), *self._warnings[:3]]))

    def _check_kinds(self, rows: pa.RecordBatch) -> None:
        """Refuse a column that a stage needs, if other files have another kind of value in it."""
        request = self._request
        for field in request.schema or ():
            is_mixed = field.type == pa.json_() and field.name in rows.schema.names
            # Only a format with a schema can have meant the column to be JSON.
            if is_mixed and rows[field.name].type == field.type and not self._open_columns:
                continue
            if is_mixed and needs_one_kind(request, field.name):
                raise SeqassetsError(
                    f'"{field.name}" mixes lists or objects with other values, in '
                    f"{request.file.name} or across the files, and a stage cannot take both. "
                    f"Give it one kind of value, or set types: {{{field.name}: string}} in "
                    f"{request.place} to have them as text, with JSON's brackets and quotes."
                )

    def _select(self, names: list[str], rows: pa.RecordBatch) -> dict[str, pa.Array]:
        request, settings = self._request, self._settings
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise SeqassetsError(f'{request.file.name} has two columns "{twice}". Rename one.')
        columns = dict(zip(names, rows.columns, strict=True))
        columns |= {name: pa.nulls(len(rows)) for name in request.needed if name not in columns}

        def name_of(column: str | int, key: str) -> str:
            if isinstance(column, int) and column > len(names):
                raise request.missing(column, names, f"{key}: in {request.place}")
            return names[column - 1] if isinstance(column, int) else column

        columns |= {
            name: _join([columns[name_of(part, "concat")] for part in parts])
            for name, parts in settings.concat.items()
        }
        added: dict[str, Mapping[str, object]] = {"constants": settings.constants}
        if settings.file_column:
            added["file_column"] = {settings.file_column: request.file.name}
        for setting, values in added.items():
            if taken := values.keys() & columns.keys():
                raise SeqassetsError(
                    f'{request.file.name} already has a column "{min(taken)}". Give it another '
                    f"name under {setting}: in {request.place}."
                )
            columns |= {name: pa.repeat(value, len(rows)) for name, value in values.items()}
        if not request.selection:
            return columns
        chosen = [(new, name_of(old, "columns")) for new, old in request.selection]
        kept = {new or old: columns[old] for new, old in chosen}
        made = settings.added_columns
        for name in (*made, self._new_name(settings.explode), settings.split_column):
            if name and name not in kept:
                kept[name] = columns[name]
        # `columns:` narrows a cell's attributes. Without these it would be another cell.
        if columns.keys() >= set(COUNT_COLUMNS):
            always = (FILTER_PASS, SYMBOL_LIST, *COUNT_COLUMNS)
            kept |= {name: columns[name] for name in always if name in columns}
        for name, place in request.required.items():
            if name not in kept:
                raise SeqassetsError(
                    f'{place} needs the column "{name}" of {request.file.name}, which columns: '
                    f"in {request.place} leaves out. Add it there."
                )
        return kept

    def _new_name(self, name: str | None) -> str | None:
        return name and self._request.renamed.get(name, name)

    def _explode(self, chunk: Chunk) -> Iterable[Chunk]:
        name = self._new_name(self._settings.explode)
        return explode(chunk, name, self._request) if name else [chunk]

    def _cast(self, chunk: Chunk) -> Chunk:
        for name, type_name in self._settings.types.items():
            if (column := self._new_name(name)) not in chunk.rows.schema.names:
                continue
            # A column that stays without a type shows at the end that no file had it.
            if not (self._request.merges_columns and pa.types.is_null(chunk.rows[column].type)):
                chunk = cast_cells(chunk, str(column), type_name, self._request)
        return chunk


def _with_partition(rows: pa.RecordBatch, values: Mapping[str, str | None]) -> pa.RecordBatch:
    """Add the columns of `key=value` folders. In one that the file has, only gaps in text fill."""
    own = {match_key(name): index for index, name in enumerate(rows.schema.names)}
    for name, value in values.items():
        if (index := own.get(match_key(name))) is None:
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
        elif value is not None and rows[index].type in (pa.null(), pa.string()):
            filled = rows[index].cast(pa.string()).fill_null(value)
            rows = rows.set_column(index, rows.field(index).with_type(pa.string()), filled)
    return rows


def _with_field_metadata(rows: pa.RecordBatch, original: pa.Schema) -> pa.RecordBatch:
    """A column of ids says there which tokenizer and pad id it has."""
    notes = {(field.name, field.type): field.metadata for field in original if field.metadata}
    if not notes:
        return rows
    fields = [field.with_metadata(notes.get((field.name, field.type), {})) for field in rows.schema]
    return pa.record_batch(rows.columns, pa.schema(fields, rows.schema.metadata))


def _as_words(values: pa.Array) -> pa.StringArray:
    """A list of strings gives its items, and not its brackets and quotes."""
    if is_list(values.type) and values.type.value_type in (pa.string(), pa.null()):
        lists = values.cast(pa.list_(pa.string()))
        lists = pa.ListArray.from_arrays(lists.offsets, lists.values.fill_null(""))
        return pc.if_else(
            pc.greater(pc.list_value_length(values), 0), pc.binary_join(lists, " "), None
        )
    return as_text(values)


def _join(parts: list[pa.Array]) -> pa.StringArray:
    """Join with spaces, leaving out nulls."""
    joined, *others = map(_as_words, parts)
    for part in others:
        joined = pc.coalesce(pc.binary_join_element_wise(joined, part, " "), joined, part)
    return joined
