"""Turning chosen rows of a mapped table into a dict of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from seqassets.columns.gather import NativeColumn, gatherer_for
from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import IGNORED_LABEL, TokenInfo, is_list
from seqassets.errors import SeqassetsError, UsageError, suggest


class Collator:
    """Gathers rows into a batch of padded tensors."""

    def __init__(
        self, table: pa.Table, asset: str, columns: Sequence[str], pad_id: int | None, on_left: bool
    ) -> None:
        self._asset, self._on_left = asset, on_left
        self._columns = {name: gatherer_for(name, table[name]) for name in columns}
        self._kinds = {name: _numpy_kind(table.schema.field(name).type) for name in columns}
        self._fillers = {name: _filler(table.schema.field(name), pad_id) for name in columns}
        self._adds_mask = "input_ids" in columns and "attention_mask" not in columns

    def __call__(self, rows: Numbers) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for name, column in self._columns.items():
            if not (kind := self._kinds[name]):
                values = column.take(rows)
                is_flags = pa.types.is_boolean(values.type) and not values.null_count
                batch[name] = torch.tensor(values.to_pylist()) if is_flags else values.to_pylist()
            elif isinstance(column, NativeColumn):
                self._add_numbers(batch, column, kind, rows)
            else:
                raise self._has_nulls(name)
        return batch

    def _add_numbers(
        self, batch: dict[str, Any], column: NativeColumn, kind: str, rows: Numbers
    ) -> None:
        name, found = column.name, column.select(rows)
        filler = self._fillers[name]
        if filler is None and found.lengths().min() < found.longest:
            raise UsageError(
                f'The rows of {self._asset} need padding, and no pad id is known for "{name}". '
                "Pass pad_id=; for GPT-2, the end token is usual."
            )
        values = found.padded(kind, filler or 0, self._on_left)
        if found.null_count:
            if kind != "f":
                raise self._has_nulls(name)
            values[~found.validity()] = np.nan
        batch[name] = torch.from_numpy(values if column.is_list else values[:, 0])
        if name == "input_ids" and self._adds_mask:
            batch["attention_mask"] = torch.from_numpy(found.attention_mask(self._on_left))

    def _has_nulls(self, name: str) -> SeqassetsError:
        return SeqassetsError(
            f'The column "{name}" of {self._asset} has nulls, which a tensor cannot hold. '
            "Leave it out of columns=, or filter those rows out."
        )


def chosen_columns(schema: pa.Schema, asset: str, columns: Sequence[str] | None) -> list[str]:
    """By default the lists of numbers, which is what a model takes. Ids come with their mask."""
    if columns is None:
        columns = [
            field.name for field in schema if is_list(field.type) and _numpy_kind(field.type)
        ]
    chosen = [columns] if isinstance(columns, str) else list(columns)
    if not chosen:
        has = ", ".join(schema.names)
        raise UsageError(f"{asset} has no ids or vectors to load. Choose columns= from: {has}.")
    for name in chosen:
        if name not in schema.names and (name != "attention_mask" or "input_ids" not in chosen):
            raise UsageError(f'{asset} has no column "{name}". {suggest(name, schema.names)}')
    wanted = [*chosen, "attention_mask"] if "input_ids" in chosen else chosen
    return [name for name in dict.fromkeys(wanted) if name in schema.names]


def stored_lengths(table: pa.Table, asset: str) -> Numbers:
    """The room that each row's `input_ids` take in a batch."""
    if "input_ids" not in table.column_names:
        raise UsageError(f"{asset} has no input_ids to measure for group_by_length or max_tokens.")
    return np.asarray(pc.list_value_length(table["input_ids"]).fill_null(0).to_numpy(), np.int64)


def _numpy_kind(kind: pa.DataType) -> str | None:
    item = kind.value_type if is_list(kind) else kind
    if pa.types.is_integer(item):
        return "i" if pa.types.is_signed_integer(item) else "u"
    return "f" if pa.types.is_floating(item) else None


def _filler(field: pa.Field, pad_id: int | None) -> int | None:
    """None for ids whose pad id nobody knows."""
    tokens = TokenInfo.of(field)
    if field.name == "labels":
        return IGNORED_LABEL
    if field.name == "input_ids" or tokens.tokenizer:
        return tokens.pad_id if pad_id is None else pad_id
    return 0
