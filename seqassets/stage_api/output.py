"""Where a stage puts its rows and files, and accounts for its input."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.ranges import Numbers
from seqassets.columns.row_hashes import Hashes
from seqassets.columns.tokens import is_text
from seqassets.columns.values import is_empty
from seqassets.errors import (
    HIDDEN,
    SeqassetsError,
    UsageError,
    known_secrets,
    suggest,
    without_secrets,
)
from seqassets.stage_api.task import Batch, PartialBatch
from seqassets.store.lineage.ledger import LEDGER, ORIGINS, LedgerWriter
from seqassets.store.lineage.line_ranges import LineRanges
from seqassets.store.lineage.row_names import stored_values
from seqassets.store.records import OWN_FILES, SPLIT_NAME
from seqassets.store.shards.keyed_rows import keys_file
from seqassets.store.shards.parts import narrowed
from seqassets.store.shards.rows import Rows
from seqassets.store.shards.sharing import InputParts, SharingWriter

_MASKS = {"input_ids": "attention_mask", "src_ids": "src_mask"}


class BadRow(SeqassetsError):
    """Its arguments are the problem and the row's origin."""


class Output:
    """One shard in the making. Each input row must end up as an origin or be set aside."""

    def __init__(
        self,
        folder: Path,
        inputs: Sequence[Rows],
        lookup_rows: int,
        drop: Sequence[str],
        *,
        may_share: bool,
    ) -> None:
        """Origins count through the task's inputs, and then through the rows of its lookups."""
        self._lookup_rows, self._may_share = lookup_rows, may_share
        self._folder, self._input_rows, self._drop = folder, sum(map(len, inputs)), drop
        self._inputs = InputParts([file for rows in inputs for file in rows._files])
        self._parts: dict[str, SharingWriter] = {}
        self._ledger = LedgerWriter(folder / LEDGER, ORIGINS)
        self._used: list[Numbers] = []
        self._set_aside: list[Numbers] = []
        self._reasons: Counter[str] = Counter()
        self._unselected: int | None = None
        self._counts: Counter[str] = Counter()
        self._measures: dict[str, float] = {}
        self._warnings: dict[str, None] = {}
        self._notes: dict[str, None] = {}
        self._spent_loading = self._next_load = 0.0

    def write(self, split: str, rows: pa.RecordBatch | pa.Table, origins: Any) -> None:
        """Append rows to a split.

        `origins` has one item for each row: the number of the input row that it came from, or a
        list of such numbers where it came from several.

        >>> for split, rows, origins in task.batches():
        ...     out.write(split, rows, origins)
        """
        self._write(split, rows.schema, rows, origins)

    def write_with(
        self,
        batch: Batch,
        added: pa.RecordBatch | None = None,
        *,
        without: Sequence[str] = (),
        lines: tuple[Numbers, Numbers, Numbers] | None = None,
    ) -> None:
        """Append the rows of `batch` with the columns of `added`, which replace their namesakes.

        The columns that `task.batches` was not asked for come along, and are not read. Those
        of the input that `without` names are left out.

        Rows that are parts of their origins' texts trace to their own lines, if `lines` gives each
        one's first and last line in that text, from 1, and how many lines the text has.

        >>> for batch in task.batches(columns=["score"]):
        ...     out.write_with(out.keep(batch, pc.greater(batch.rows["score"], 3), "low_score"))
        """
        schema, rows = _without(self._whole_schema(batch), without), batch.rows
        if added is not None:
            schema = _overlaid(schema, added.schema)
            rows = rows.select(_without(rows.schema, added.schema.names).names)
            for field, column in zip(added.schema, added.columns, strict=True):
                rows = rows.append_column(field, column)
        values = None if lines is None else LineRanges(*lines).as_values()
        self._write(batch.split, schema, rows, batch.origins, values)

    def add_columns(
        self, batch: Batch, columns: pa.RecordBatch, *, without: Sequence[str] = ()
    ) -> None:
        """`write_with` for columns that should be new. It warns if the input has one.

        >>> out.add_columns(batch, pa.record_batch({"size": pc.utf8_length(batch.rows["text"])}))
        """
        for name in set(columns.schema.names) & set(self._whole_schema(batch).names) - set(without):
            self.warn(f'The input already has a column "{name}", and this stage replaces it.')
        # Drop the mask of any ids that are replaced, since it would not fit the new ones.
        masks = [mask for ids, mask in _MASKS.items() if ids in columns.schema.names]
        self.write_with(batch, columns, without=[*without, *masks])

    def write_keys(self, split: str, keys: Hashes) -> None:
        """Name the rows just written, so that a later build finds them in `task.previous`."""
        with (self._folder / keys_file(split)).open("ab") as file:
            file.write(np.ascontiguousarray(keys, "<u8").data)

    def set_aside(self, origins: Any, reason: str, values: Any = None) -> None:
        """Record input rows that go no further. `values` shows people what each one held.

        >>> out.set_aside(batch.origins[is_salt], "salt")
        """
        if len(origins):
            # A stage may pass on a service's error, which can repeat the key that it was given.
            origins, reason = self._checked(origins), without_secrets(reason)
            shown = None if values is None else stored_values(_without_secrets(values))
            self._ledger.add(len(origins), origin=origins, reason=reason, value=shown)
            self._set_aside.append(origins)
            self._reasons[reason] += len(origins)

    def keep(self, batch: Batch, wanted: Any, reason: str, values: Any = None) -> Batch:
        """The rows of `batch` where `wanted` is true. The others are set aside for `reason`.

        >>> short = pc.less(pc.utf8_length(batch.rows["text"]), 100)
        >>> out.write(*out.keep(batch, short, "too_long", batch.rows["text"]))
        """
        keep = pa.array(wanted, pa.bool_()).fill_null(False)
        if keep.true_count == len(keep):
            return batch
        shown = None if values is None else pa.array(values).filter(pc.invert(keep))
        self.set_aside(batch.origins[~keep.to_numpy(zero_copy_only=False)], reason, shown)
        return batch.filter(keep)

    def keep_filled(self, batch: Batch, *columns: str) -> Batch:
        """The rows that have a value in each of `columns`. The others are set aside as `empty`."""
        for column in columns:
            batch = self.keep(batch, pc.invert(is_empty(batch.rows[column])), "empty")
        return batch

    def leave(self, count: Any) -> None:
        """Say that so many rows stay unselected. Every task must call it, even with 0, or none."""
        self._unselected = (self._unselected or 0) + int(count)

    def refuse(self, origin: Any, problem: str) -> NoReturn:
        """Fail the build over one input row. The error names the row's file and line."""
        raise BadRow(problem, int(origin))

    def file(self, name: str) -> Path:
        """A path to write. The file appears under `name` in the asset's public folder.

        >>> out.file("count.txt").write_text("5")
        """
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise SeqassetsError(f'The file name "{name}" leaves the asset\'s folder. Rename it.')
        path = self._folder / OWN_FILES / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def temporary_file(self) -> IO[bytes]:
        """An open file on the store's disk, for what does not fit in memory. It is not kept."""
        return tempfile.TemporaryFile(dir=self._folder)

    def count(self, name: str, amount: Any = 1) -> None:
        """Add to one of the stage's counters, which are summed over shards."""
        self._counts[without_secrets(name)] += int(amount)

    def measure(self, name: str, value: float) -> None:
        """Record a figure about this shard in its manifest."""
        self._measures[name] = float(value)

    def warn(self, message: str) -> None:
        """Tell the user something. A message is shown once, however many shards give it."""
        self._warnings[message] = None

    def note(self, message: str) -> None:
        """Say how the shard was made, such as on which device. Unlike `warn`, it is no fault."""
        self._notes[message] = None

    def loaded(self, seconds: float, *, next_time: float | None = None) -> None:
        """Say that so much of this task went on loading, which a build does only once.

        `plan` then counts it once, or counts `next_time` if a later build will take that instead.
        """
        self._spent_loading += seconds
        self._next_load += seconds if next_time is None else next_time

    def _whole_schema(self, batch: Batch) -> pa.Schema:
        """The batch's columns, and those of the input that were left unread."""
        own = batch.rows.schema
        if not (isinstance(batch, PartialBatch) and len(batch.origins)):
            return own
        origin = int(_links(batch.origins[:1])[1][0])
        return _overlaid(self._inputs.schema_at(origin), own).with_metadata(own.metadata or {})

    def _write(
        self,
        split: str,
        schema: pa.Schema,
        rows: pa.RecordBatch | pa.Table,
        origins: Any,
        values: pa.Array | None = None,
    ) -> None:
        """The columns of `schema` that `rows` lacks are the input's, at each row's first origin."""
        if len(origins) != rows.num_rows:
            raise SeqassetsError(
                f"The stage wrote {rows.num_rows:,} rows with {len(origins):,} origins. "
                "Give each row one origin, or one list of origins."
            )
        if not rows.num_rows:
            return
        schema = self._without_dropped(schema)
        part = self._part(split, schema)
        positions, sources = _links(origins)
        sources = self._checked(sources, self._lookup_rows)
        self._used.append(sources[sources < self._input_rows] if self._lookup_rows else sources)
        values = None if values is None else values.take(positions)
        numbers = positions + part.rows
        self._ledger.add(len(sources), origin=sources, split=split, row=numbers, value=values)
        firsts = sources
        if len(sources) != len(rows) or not isinstance(origins, np.ndarray):
            firsts = sources[np.diff(positions, prepend=-1) > 0]
        has_firsts = len(firsts) == len(rows) and firsts.max() < self._input_rows
        if rows.schema.names != schema.names:
            rows = rows.select(narrowed(schema, rows.schema.names).names)
        # The unread columns may be far wider than those that the stage holds.
        is_partial = rows.num_columns < len(schema)
        step = self._inputs.batch_rows if is_partial else len(rows)
        start = 0
        for batch in [rows] if isinstance(rows, pa.RecordBatch) else rows.to_batches():
            for piece in (batch.slice(at, step) for at in range(0, len(batch), step)):
                part.write(schema, piece, firsts[start:][: len(piece)] if has_firsts else None)
                start += len(piece)

    def _part(self, split: str, schema: pa.Schema) -> SharingWriter:
        if split not in self._parts:
            if not SPLIT_NAME.fullmatch(split):
                raise SeqassetsError(f'"{split}" cannot name a split. Use letters, digits and _.')
            self._parts[split] = SharingWriter(
                split, schema, self._folder, self._inputs, may_share=self._may_share
            )
        return self._parts[split]

    def _without_dropped(self, schema: pa.Schema) -> pa.Schema:
        names = schema.names
        for name in self._drop:
            if name not in names:
                raise UsageError(f'drop: there is no column "{name}". {suggest(name, names)}')
        if set(names) <= set(self._drop):
            raise UsageError("drop: leaves no column. Keep at least one.")
        return _without(schema, self._drop)

    def _checked(self, origins: Any, beyond: int = 0) -> Numbers:
        numbers = np.array(origins, np.int64)
        outside = numbers[(numbers < 0) | (numbers >= self._input_rows + beyond)]
        if len(outside):
            raise SeqassetsError(
                f"The stage named the origin {outside[0]:,}, but its task has "
                f"{self._input_rows:,} input rows. Origins count from 0 through the task's inputs."
            )
        return numbers

    def _finish(self, holds_rows: bool) -> dict[str, Any]:
        """Close the files, and give the facts for the shard's manifest."""
        # Finish the parts first, so that they are flushed to disk during the rest of the work.
        parts = [part.finish() for part in self._parts.values()]
        self._ledger.close()
        if self._parts and not holds_rows:
            raise SeqassetsError("The stage wrote rows, but has holds_rows = False. Remove that.")
        used, set_aside = _distinct(self._used), _distinct(self._set_aside)
        fates = len(used) + self._reasons.total()
        twice = fates - len(_distinct([used, set_aside]) if len(set_aside) else used)
        if twice:
            raise SeqassetsError(
                f"The stage set aside {twice:,} rows that it also used, or had already set aside. "
                "Give each input row one fate."
            )
        return {
            "parts": parts,
            # Files are made from all the rows that their task was given.
            "used": len(used) if holds_rows else self._input_rows - len(set_aside),
            "set_aside": dict(self._reasons),
            "unselected": self._unselected,
            "counts": dict(self._counts),
            "measures": self._measures,
            "warnings": list(self._warnings),
            "notes": list(self._notes),
        }


def _without(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    if not names:
        return schema
    return pa.schema([field for field in schema if field.name not in names], schema.metadata)


def _overlaid(schema: pa.Schema, fields: pa.Schema) -> pa.Schema:
    """The schema with these fields in the place of their namesakes, or else at its end."""
    for field in fields:
        index = schema.get_field_index(field.name)
        schema = schema.append(field) if index < 0 else schema.set(index, field)
    return schema


def _without_secrets(values: Any) -> pa.Array:
    column = values if isinstance(values, pa.Array) else pa.array(values)
    for secret in known_secrets() if is_text(column.type) else ():
        column = pc.replace_substring(column, secret.encode(errors="replace"), HIDDEN)
    return column


def _links(origins: Any) -> tuple[Numbers, Numbers]:
    """One entry for each link from an output row's position to an input row."""
    array = origins if isinstance(origins, pa.Array) else pa.array(origins)
    if pa.types.is_integer(array.type):
        return np.arange(len(array)), array.to_numpy()
    return pc.list_parent_indices(array).to_numpy(), array.flatten().cast(pa.int64()).to_numpy()


def _distinct(pieces: list[Numbers]) -> Numbers:
    numbers = np.concatenate([np.empty(0, np.int64), *pieces])
    if (numbers[1:] > numbers[:-1]).all():
        return numbers
    if (end := numbers.max() + 1) < 8 * len(numbers):
        is_there = np.zeros(end, np.bool_)
        is_there[numbers] = True
        return np.flatnonzero(is_there)
    numbers.sort()
    return np.compress(np.diff(numbers, prepend=-1) != 0, numbers)
