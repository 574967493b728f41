"""Turning chosen rows of a mapped table into a dict of tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from seqassets.columns.fingerprints import is_fingerprint
from seqassets.columns.gather import NativeColumn, SelectedTable, gatherer_for
from seqassets.columns.ranges import Numbers
from seqassets.columns.tokens import (
    IGNORED_LABEL,
    LOSS_MASKS,
    MADE_BY_PACK,
    PAIR_MASKS,
    TokenInfo,
    is_list,
)
from seqassets.columns.vectors import holds_vectors, matrix_of
from seqassets.errors import SeqassetsError, UsageError, suggest

_MASKS = {"input_ids": "attention_mask", **PAIR_MASKS}


class Collator:
    """Gathers rows into a batch of padded tensors."""

    def __init__(
        self,
        table: SelectedTable,
        asset: str,
        columns: Sequence[str],
        pad_id: int | None,
        on_left: bool,
        adds_labels: bool = False,
    ) -> None:
        self._adds_labels = adds_labels and "labels" not in columns
        self._has_seq_lengths = "seq_lengths" in table.schema.names
        self._may_be_packed = _may_be_packed(table.schema, columns)
        self._keeps_mask = "attention_mask" in columns
        if self._may_be_packed and not self._keeps_mask and "attention_mask" in table.schema.names:
            columns = [*columns, "attention_mask"]
        self._asset, self._on_left = asset, on_left
        self._columns = {name: gatherer_for(name, table.column(name)) for name in columns}
        self._token_vectors = {
            name: self._columns.pop(name)
            for name in columns
            if _holds_token_vectors(table.schema.field(name).type)
        }
        self._packed = [name for name in columns if is_fingerprint(table.schema.field(name))]
        self._kinds = {name: _numpy_kind(table.schema.field(name).type) for name in columns}
        self._fillers = {name: _filler(table.schema.field(name), pad_id) for name in columns}
        self._added_masks = {ids: mask for ids, mask in _MASKS.items() if mask not in columns}

    def __call__(self, rows: Numbers) -> dict[str, Any]:
        batch: dict[str, Any] = {}
        for name, column in self._columns.items():
            if not (kind := self._kinds[name]):
                values = column.take(rows)
                is_flags = pa.types.is_boolean(values.type) and not values.null_count
                batch[name] = torch.tensor(values.to_pylist()) if is_flags else values.to_pylist()
            elif isinstance(column, NativeColumn):
                self._add_numbers(batch, column, kind, rows)
            elif NativeColumn.handles(values := pa.chunked_array([column.take(rows)])):
                # The nulls are in other rows, which may even have been set aside.
                self._add_numbers(batch, NativeColumn(name, values), kind, np.arange(len(rows)))
            else:
                raise self._has_nulls(name)
        for name in self._packed:
            bits = np.unpackbits(batch[name].numpy().astype(np.uint8), axis=1)
            batch[name] = torch.from_numpy(bits.astype(np.float32))
        for name, column in self._token_vectors.items():
            self._add_token_vectors(batch, name, column.take(rows))
        if self._adds_labels:
            batch["labels"] = _causal_labels(batch)
        if self._may_be_packed and (self._has_seq_lengths or _positions_restart(batch)):
            # A transformers model keeps documents apart by their positions only if it has neither
            # a mask nor a cache. The flag is a tensor, so that the whole batch moves to a device.
            if not self._keeps_mask:
                del batch["attention_mask"]
            batch["use_cache"] = torch.tensor(False)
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
        if mask := self._added_masks.get(name):
            batch[mask] = torch.from_numpy(found.attention_mask(self._on_left))

    def _add_token_vectors(self, batch: dict[str, Any], name: str, lists: pa.Array) -> None:
        """Where each real id has a vector, the vector goes to its id's place."""
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        mask = batch["attention_mask"].numpy() != 0 if "attention_mask" in batch else None
        if mask is None or not np.array_equal(mask.sum(axis=1), lengths):
            places = np.arange(lengths.max())
            mask = (places[::-1] if self._on_left else places) < lengths[:, None]
        vectors = matrix_of(lists.flatten())
        padded = np.zeros((*mask.shape, vectors.shape[1]), vectors.dtype)
        padded[mask] = vectors
        batch[name] = torch.from_numpy(padded)
        batch[f"{name}_mask"] = torch.from_numpy(mask.astype(np.int64))
        batch.setdefault("attention_mask", batch[f"{name}_mask"])

    def _has_nulls(self, name: str) -> SeqassetsError:
        return SeqassetsError(
            f'The column "{name}" of {self._asset} has nulls, which a tensor cannot hold. '
            "Leave it out of columns=, or filter those rows out."
        )


def chosen_columns(schema: pa.Schema, asset: str, columns: Sequence[str] | None) -> list[str]:
    """By default the lists of numbers, which is what a model takes. Ids come with their mask."""
    if columns is None:
        lists = [
            field.name
            for field in schema
            if is_list(field.type) and (_numpy_kind(field.type) or _holds_token_vectors(field.type))
        ]
        # No model takes seq_lengths, and `Collator` adds the mask where the rows need one.
        unwanted = ["seq_lengths", "attention_mask"]
        if not _may_be_packed(schema, lists):
            # The labels that `pack` gave padded rows suit only a decoder: see `labels="causal"`.
            unwanted = [field.name for field in schema if field.metadata == MADE_BY_PACK]
        columns = [name for name in lists if name not in unwanted]
    chosen = [columns] if isinstance(columns, str) else list(columns)
    if not chosen:
        has = ", ".join(schema.names)
        raise UsageError(f"{asset} has no ids or vectors to load. Choose columns= from: {has}.")
    masks = [mask for ids, mask in _MASKS.items() if ids in chosen]
    for name in chosen:
        if name not in schema.names and name not in masks:
            raise UsageError(f'{asset} has no column "{name}". {suggest(name, schema.names)}')
    if _may_be_packed(schema, chosen):
        masks = ["position_ids" if mask == "attention_mask" else mask for mask in masks]
    return [name for name in dict.fromkeys([*chosen, *masks]) if name in schema.names]


def columns_used(schema: pa.Schema, columns: Sequence[str]) -> list[str]:
    """A `Collator` looks at the mask of packed rows, even where a batch leaves it out."""
    packing = ["attention_mask", "position_ids", "seq_lengths"]
    return [*columns, *packing] if _may_be_packed(schema, columns) else list(columns)


def _may_be_packed(schema: pa.Schema, columns: Sequence[str]) -> bool:
    return "input_ids" in columns and "position_ids" in schema.names


def _positions_restart(batch: dict[str, Any]) -> bool:
    """Whether a document starts after the real tokens of another."""
    is_real = batch["attention_mask"] != 0
    return bool(((batch["position_ids"][:, 1:] == 0) & is_real[:, 1:] & is_real[:, :-1]).any())


def check_labels(labels: str | None, asset: str, columns: Sequence[str]) -> None:
    """Refuse a `labels=` that is unknown, has no ids to copy, or would replace stored labels."""
    if labels is None:
        return
    if labels != "causal":
        raise UsageError(f'labels is "{labels}". Give "causal" or None.')
    if "input_ids" not in columns:
        raise UsageError(f'labels="causal" copies input_ids, which the batches of {asset} lack.')
    # Packed rows have causal labels already.
    if "labels" in columns and "position_ids" not in columns:
        raise UsageError(
            f'{asset} has labels of its own, which labels="causal" would replace. Leave it out, '
            'or pass columns=["input_ids"] to learn from every id.'
        )


def _causal_labels(batch: dict[str, Any]) -> torch.Tensor:
    ignored = batch["attention_mask"] == 0
    for mask in batch.keys() & LOSS_MASKS:
        # A list of booleans, if `columns` names one, is not gathered as a tensor.
        if isinstance(batch[mask], torch.Tensor):
            ignored |= batch[mask] == 0
    if "position_ids" in batch:
        # A model predicts each label from the id before it, which here is another document's.
        ignored |= batch["position_ids"] == 0
    return torch.masked_fill(batch["input_ids"], ignored, IGNORED_LABEL)


def stored_lengths(table: SelectedTable, asset: str) -> Numbers:
    """The room that each row's `input_ids`, or a pair's prompt and longer answer, take."""

    def lengths(name: str) -> Numbers:
        values, places = table.column(name)
        found = np.asarray(pc.list_value_length(values).fill_null(0).to_numpy(), np.int64)
        return found if places is None else found[places]

    if "input_ids" in table.schema.names:
        return lengths("input_ids")
    if not PAIR_MASKS.keys() <= set(table.schema.names):
        raise UsageError(f"{asset} has no input_ids to measure for group_by_length or max_tokens.")
    prompt, chosen, rejected = map(lengths, PAIR_MASKS)
    return prompt + np.maximum(chosen, rejected)


def _holds_token_vectors(kind: pa.DataType) -> bool:
    is_nested = is_list(kind) and pa.types.is_fixed_size_list(kind.value_type)
    return is_nested and holds_vectors(kind.value_type)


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
