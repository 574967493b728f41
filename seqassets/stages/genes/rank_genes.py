from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import PositiveInt, ValidationInfo, field_validator

from seqassets.stage_api import (
    Batch,
    Input,
    Output,
    Pretrained,
    Rows,
    RunOnly,
    Stage,
    StoredTokenizer,
    Task,
    load_gene_list,
    save_tokenizer,
)
from seqassets.stage_api.columns import (
    COUNT_COLUMNS,
    FILTER_PASS,
    GENE_LIST,
    GENE_POSITIONS,
    SYMBOL_LIST,
    TokenInfo,
    flatten,
    unflatten,
    with_special_tokens,
)
from seqassets.stages.genes.counts import counts_of, require_cells, require_counts
from seqassets.stages.genes.dictionaries import (
    MODEL_VERSIONS,
    Dictionaries,
    ModelVersion,
    names_of_other_species,
)

_MIN_MATCH_RATE = 0.1

_TOKEN_BITS = 15
_TOKEN_MASK = (1 << _TOKEN_BITS) - 1
_LAST = np.iinfo(np.int64).max


class RankGenes(Stage):
    """One cell, as Geneformer's tokens in `input_ids`: its genes by falling count / median."""

    version = 2
    value_checks = ("vocabulary",)
    batch_rows = 256

    model_version: Literal["V1", "V2"]
    dictionaries: Pretrained = "ctheodoris/Geneformer"
    revision: RunOnly[str | None] = None
    max_length: PositiveInt | None = None
    fractional_counts: bool = False
    check_species: bool = True

    _dictionaries: Dictionaries
    _tokenizer: StoredTokenizer
    _gene_lists: dict[str, tuple[NDArray[np.int16], NDArray[np.bool_]]] = {}

    @field_validator("max_length")
    @classmethod
    def _leaves_room(cls, length: int | None, known: ValidationInfo) -> int | None:
        if known.data.get("model_version") == "V2" and length in (1, 2):
            raise ValueError("<cls> and <eos> leave no room for a gene. Give at least 3")
        return length

    def select_files(self, setting: str, names: Sequence[str]) -> Sequence[str]:
        return self._model.select(names)

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        require_cells(schema)

    def prepare(self) -> None:
        self._dictionaries = Dictionaries(self.locate("dictionaries"), self._model)
        self._tokenizer = self._dictionaries.tokenizer()
        save_tokenizer(self, self._tokenizer)

    def summarize(self, part: Rows) -> dict[str, dict[str, Any]]:
        """For each gene list, its first row, all and known counts, and signs of another species."""
        found: dict[str, dict[str, Any]] = {}
        start = 0
        for rows in part.select(COUNT_COLUMNS).batches(self.batch_rows):
            cells, lists = self._expressed(rows), rows[GENE_LIST].dictionary_encode()
            counts = cells.counts
            # Negative and infinite values are refused later, with their cell.
            if not 0 <= counts.min(initial=0) <= counts.max(initial=0) < np.inf:
                counts = np.where(np.isfinite(counts), np.abs(counts), np.float32(0))
            sums = np.bincount(cells.columns, counts, len(cells.tokens))
            firsts, stop = np.unique(lists.indices.to_numpy(), return_index=True)[1], 0
            for key, first in zip(lists.dictionary.to_pylist(), start + firsts, strict=True):
                tokens, _ = self._gene_list(key)
                own, stop = sums[stop : stop + len(tokens)], stop + len(tokens)
                tally = found.setdefault(key, {"row": int(first), "all": 0.0, "known": 0.0})
                tally["all"] += own.sum()
                tally["known"] += own[tokens >= 0].sum()
            start += rows.num_rows
        for key, tally in found.items():
            names, (tokens, _) = load_gene_list(self, key), self._gene_list(key)
            tally["not_human"] = names_of_other_species(names, tokens)[:3]
        return found

    def plan(self, input: Input) -> Sequence[Task]:
        """Judge each gene list by all of its cells, so that the cut into shards plays no part."""
        sums: dict[str, NDArray[np.float64]] = {}
        firsts: dict[str, tuple[Rows, int]] = {}
        for part in input.parts():
            for key, tally in input.summary(part).items():
                sums[key] = sums.get(key, 0) + np.array([tally["known"], tally["all"]])
                firsts.setdefault(key, (part, tally["row"]))
        for key, (known, everything) in sums.items():
            part, row = firsts[key]
            params: dict[str, Any] = {}
            if known < _MIN_MATCH_RATE * everything:
                params = {"unknown": key, "rate": known / everything}
            elif self.check_species and (names := input.summary(part)[key]["not_human"]):
                params = {"not_human": names}
            if params:
                # Only a task can name a row's file, so the one task of this plan is to refuse.
                refusal = Task([part], params | {"row": row})
                return [*[Task()] * part.shards.start, refusal]
        tasks = super().plan(input)
        return [Task(task.inputs, {"rate": _match_rate(input, task.inputs)}) for task in tasks]

    def build(self, task: Task, out: Output) -> None:
        if key := task.params.get("unknown"):
            out.refuse(task.params["row"], self._unknown_genes(key, task.params["rate"]))
        if names := task.params.get("not_human"):
            out.refuse(task.params["row"], _other_species(names))
        for batch in task.batches(self.batch_rows, [*COUNT_COLUMNS, FILTER_PASS]):
            if FILTER_PASS in batch.rows.schema.names:
                passed = batch.rows[FILTER_PASS].cast(pa.bool_()).fill_null(True)
                batch = out.keep(batch, passed, FILTER_PASS)
            if batch.rows.num_rows:
                self._encode(batch, out)
        if (rate := task.params.get("rate")) is not None:
            out.measure("match_rate", rate)

    def _encode(self, batch: Batch, out: Output) -> None:
        model, facts, cells = self._model, self._tokenizer, self._expressed(batch.rows)
        require_counts(cells.counts, cells.offsets, batch, out, self.fractional_counts)
        room = (self.max_length or model.max_length) - len(model.around)
        genes, known = _rank(cells, self._dictionaries.medians, room)
        rows = batch.rows.drop_columns(list(COUNT_COLUMNS))
        batch = out.keep(batch._replace(rows=rows), known > 0, "empty")
        offsets = np.cumsum(np.append(0, np.minimum(known[known > 0], room)))
        ids, offsets = with_special_tokens((genes, offsets), facts.prefix, facts.suffix)
        column = unflatten(ids.astype(model.id_type, copy=False), offsets)
        info = TokenInfo(facts.name, facts.vocab_size, facts.pad_id)
        schema = pa.schema([info.field("input_ids", column.type), ("length", pa.int32())])
        added = pa.record_batch([column, np.diff(offsets)], schema=schema)
        out.add_columns(batch, added, without=[SYMBOL_LIST, *COUNT_COLUMNS])
        out.count("tokens", len(ids))
        out.count("truncated", np.count_nonzero(known > room))

    def _expressed(self, rows: pa.RecordBatch) -> "Expressed":
        """The rows' gene lists are laid end to end, since after a shuffle there are several."""
        lists = rows[GENE_LIST].dictionary_encode()
        tokens, shared = zip(*map(self._gene_list, lists.dictionary.to_pylist()), strict=True)
        positions, offsets = flatten(rows[GENE_POSITIONS])
        columns = positions.astype(np.int64)
        if len(tokens) > 1:
            starts = np.cumsum([0, *map(len, tokens)])[lists.indices.to_numpy()]
            columns += np.repeat(starts, np.diff(offsets))
        counts = counts_of(rows)
        return Expressed(offsets, columns, counts, np.concatenate(tokens), np.concatenate(shared))

    def _gene_list(self, key: str) -> tuple[NDArray[np.int16], NDArray[np.bool_]]:
        if key not in self._gene_lists:
            tokens = self._dictionaries.tokens_of(load_gene_list(self, key))
            is_shared = (np.bincount(tokens + 1)[tokens + 1] > 1) & (tokens >= 0)
            self._gene_lists[key] = tokens, is_shared
        return self._gene_lists[key]

    @property
    def _model(self) -> ModelVersion:
        return MODEL_VERSIONS[self.model_version]

    def _unknown_genes(self, key: str, rate: float) -> str:
        names = load_gene_list(self, key)
        unknown = np.flatnonzero(self._gene_list(key)[0] < 0)[:3]
        examples = ", ".join(f'"{names[position][:40]}"' for position in unknown)
        return (
            f"only {rate:.1%} of this file's counts are of genes that Geneformer "
            f"{self.model_version} knows, and at least a tenth must be. Unknown ids include "
            f"{examples}. Set gene_column: in the source to human Ensembl ids or gene symbols. "
            "Genes of another species must first be mapped to their human orthologues."
        )


def _other_species(names: Sequence[str]) -> str:
    examples = ", ".join(f'"{name[:40]}"' for name in names)
    return (
        f"this file's genes are named as in the mouse or another species, such as {examples}. "
        "Geneformer knows only human genes, and a gene of the same name need not be the "
        "orthologue. Set gene_column: in the source to the ids of human orthologues, or to match "
        "by name all the same, set check_species: false on this stage."
    )


def _match_rate(input: Input, parts: Sequence[Rows]) -> float | None:
    """The share of these cells' counts that are of known genes."""
    tallies = [tally for part in parts for tally in input.summary(part).values()]
    everything = sum(tally["all"] for tally in tallies)
    return float(sum(tally["known"] for tally in tallies) / everything) if everything else None


class Expressed(NamedTuple):
    """The values of several cells, end to end."""

    offsets: NDArray[np.int64]
    columns: NDArray[np.int64]
    """Each value's place in `tokens`."""
    counts: NDArray[np.float32]
    tokens: NDArray[np.int16]
    """For each column of the cells' matrices its token, or -1."""
    shared: NDArray[np.bool_]
    """For each column, whether another of its matrix has the same token."""


def _rank(
    cells: Expressed, medians: NDArray[np.float64], room: int
) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Each cell's best `room` tokens, end to end, and how many known genes each cell has."""
    # An unknown gene scores zero, as does a stored zero, and zeros sort last.
    scores = np.where(cells.tokens < 0, np.inf, medians[cells.tokens]).take(cells.columns)
    np.divide(_summed(cells), scores, out=scores)
    # Positive floats are ordered as their bits are. The token takes the place of the last bits, so
    # one sort of integers orders by score, to 11 digits, and then by token.
    keys = scores.view(np.int64)
    keys |= _TOKEN_MASK
    np.subtract(_LAST, keys, out=keys)
    keys += (cells.tokens & _TOKEN_MASK).take(cells.columns)
    # One small sort a cell stays in the cache, and leaves all of a key's bits to the score.
    rows = [keys[start:stop] for start, stop in pairwise(cells.offsets.tolist())]
    for row in rows:
        row.sort()
    zeros = np.flatnonzero(keys >= _LAST - _TOKEN_MASK)
    known = np.diff(cells.offsets - np.searchsorted(zeros, cells.offsets))
    best = [row[:n] for row, n in zip(rows, np.minimum(known, room).tolist(), strict=True)]
    genes = np.concatenate(best, dtype=np.int32, casting="unsafe")
    genes &= _TOKEN_MASK
    return genes, known


def _summed(cells: Expressed) -> NDArray[np.float32]:
    """The counts, with those that land on one gene of a cell moved into the first of them."""
    if not cells.shared.any():
        return cells.counts
    places = np.flatnonzero(cells.shared.take(cells.columns))
    cell = np.searchsorted(cells.offsets, places, "right")
    genes = cell << _TOKEN_BITS | cells.tokens[cells.columns[places]]
    _, first, group = np.unique(genes, return_index=True, return_inverse=True)
    counts = cells.counts.copy()
    counts[places] = 0
    counts[places[first]] = np.bincount(group, cells.counts[places])
    return counts
