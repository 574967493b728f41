from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import PositiveInt, ValidationInfo, field_validator

from seqassets.columns.cells import (
    COUNT_COLUMNS,
    FILTER_PASS,
    GENE_COUNTS,
    GENE_LIST,
    GENE_POSITIONS,
)
from seqassets.columns.tokens import TokenInfo, flatten, unflatten, with_special_tokens
from seqassets.stage_api import (
    Batch,
    Input,
    Output,
    Pretrained,
    Rows,
    RunOnly,
    SeqassetsError,
    Stage,
    StoredTokenizer,
    Task,
    load_gene_list,
    save_tokenizer,
)
from seqassets.stages.genes.dictionaries import MODEL_VERSIONS, Dictionaries, ModelVersion
from seqassets.stages.genes.ranking import Expressed, rank, shared_columns
from seqassets.stages.genes.species import names_of_other_species

_MIN_MATCH_RATE = 0.1


class RankGenes(Stage):
    """One cell, as Geneformer's tokens in `input_ids`: its genes by falling count / median."""

    version = 1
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

    @field_validator("max_length")
    @classmethod
    def _leaves_room(cls, length: int | None, known: ValidationInfo) -> int | None:
        if known.data.get("model_version") == "V2" and length in (1, 2):
            raise ValueError("<cls> and <eos> leave no room for a gene. Give at least 3")
        return length

    def select_files(self, setting: str, names: Sequence[str]) -> Sequence[str]:
        return self._model.select(names)

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if not set(COUNT_COLUMNS) <= set(schema.names):
            raise SeqassetsError(
                f"This stage needs cells, with the columns {', '.join(COUNT_COLUMNS)}, "
                f"but its input has: {', '.join(schema.names)}. Give the source .h5ad or .loom "
                "files, or Cell Ranger's .h5."
            )

    def prepare(self) -> None:
        folder = self.locate("dictionaries")
        self._dictionaries = Dictionaries(folder, self._model)
        self._tokenizer = self._dictionaries.tokenizer()
        save_tokenizer(self, self._tokenizer)

    def summarize(self, part: Rows) -> dict[str, dict[str, Any]]:
        """For each gene list, its first row, all and known counts, and signs of another species."""
        found: dict[str, dict[str, Any]] = {}
        start = 0
        for rows in part.batches(self.batch_rows):
            cells, lists = self._expressed(rows), rows[GENE_LIST].dictionary_encode()
            counts = np.abs(cells.counts)
            # What is not a number is refused later, with its cell.
            counts[~np.isfinite(counts)] = 0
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
            tally["not_human"] = self._not_human(key)
        return found

    def plan(self, input: Input) -> Sequence[Task]:
        """Judge each gene list by all of its cells, so that the cut into shards plays no part."""
        sums: dict[str, NDArray[np.float64]] = {}
        firsts: dict[str, tuple[Rows, int]] = {}
        not_human: dict[str, list[str]] = {}
        for part in input.parts():
            for key, tally in input.summary(part).items():
                sums[key] = sums.get(key, 0) + np.array([tally["known"], tally["all"]])
                firsts.setdefault(key, (part, tally["row"]))
                # Summaries from release 0.1.0 lack this.
                if names := tally.get("not_human"):
                    not_human[key] = names
        for key, (known, everything) in sums.items():
            if known < _MIN_MATCH_RATE * everything:
                # Only a task can name a row's file, so the one task of this plan is to refuse.
                part, row = firsts[key]
                refusal = Task([part], {"unknown": key, "row": row, "rate": known / everything})
                return [*[Task()] * part.shards.start, refusal]
        tasks = []
        for task in super().plan(input):
            params: dict[str, Any] = {"rate": _match_rate(input, task.inputs)}
            if any(key in not_human for part in task.inputs for key in input.summary(part)):
                # All such tasks name the first list, so that many files give one warning.
                params["not_human"] = next(iter(not_human.items()))
            tasks.append(Task(task.inputs, params))
        return tasks

    def build(self, task: Task, out: Output) -> None:
        if key := task.params.get("unknown"):
            out.refuse(task.params["row"], self._unknown_genes(key, task.params["rate"]))
        if not_human := task.params.get("not_human"):
            out.warn(_other_species(*not_human))
        for batch in task.batches(self.batch_rows):
            if FILTER_PASS in batch.rows.schema.names:
                passed = batch.rows[FILTER_PASS].cast(pa.bool_()).fill_null(True)
                batch = out.keep(batch, passed, FILTER_PASS)
            if batch.rows.num_rows:
                self._encode(batch, out)
        if (rate := task.params.get("rate")) is not None:
            out.measure("match_rate", rate)

    def _encode(self, batch: Batch, out: Output) -> None:
        model, facts, cells = self._model, self._tokenizer, self._expressed(batch.rows)
        self._require_counts(cells, batch, out)
        room = (self.max_length or model.max_length) - len(model.around)
        genes, known = rank(cells, self._dictionaries.medians, room)
        rows = batch.rows.drop_columns(list(COUNT_COLUMNS))
        batch = out.keep(batch._replace(rows=rows), known > 0, "empty")
        offsets = np.cumsum(np.append(0, np.minimum(known[known > 0], room)))
        ids, offsets = with_special_tokens(
            (genes.astype(np.int32), offsets), facts.prefix, facts.suffix
        )
        column = unflatten(ids.astype(model.id_type, copy=False), offsets)
        info = TokenInfo(facts.name, facts.vocab_size, facts.pad_id)
        schema = pa.schema([info.field("input_ids", column.type), ("length", pa.int32())])
        out.add_columns(batch, pa.record_batch([column, np.diff(offsets)], schema=schema))
        out.count("tokens", len(ids))
        out.count("truncated", np.count_nonzero(known > room))

    def _expressed(self, rows: pa.RecordBatch) -> Expressed:
        """The rows' gene lists are laid end to end, since after a shuffle there are several."""
        lists = rows[GENE_LIST].dictionary_encode()
        tokens, shared = zip(*map(self._gene_list, lists.dictionary.to_pylist()), strict=True)
        starts = np.cumsum([0, *map(len, tokens)])[lists.indices.to_numpy()]
        positions, offsets = flatten(rows[GENE_POSITIONS])
        columns = np.repeat(starts, np.diff(offsets))
        columns += positions
        counts = rows[GENE_COUNTS].flatten().to_numpy()
        return Expressed(offsets, columns, counts, np.concatenate(tokens), np.concatenate(shared))

    def _gene_list(self, key: str) -> tuple[NDArray[np.int16], NDArray[np.bool_]]:
        if key not in self._gene_lists:
            tokens = self._dictionaries.tokens_of(load_gene_list(self, key))
            self._gene_lists[key] = tokens, shared_columns(tokens)
        return self._gene_lists[key]

    @cached_property
    def _gene_lists(self) -> dict[str, tuple[NDArray[np.int16], NDArray[np.bool_]]]:
        return {}

    def _not_human(self, key: str) -> list[str]:
        """A few of the list's names, if they show another species."""
        if not self.check_species:
            return []
        return names_of_other_species(load_gene_list(self, key), self._gene_list(key)[0])[:3]

    @property
    def _model(self) -> ModelVersion:
        return MODEL_VERSIONS[self.model_version]

    def _require_counts(self, cells: Expressed, batch: Batch, out: Output) -> None:
        is_count = (cells.counts >= 0) & (cells.counts < np.inf)
        if not self.fractional_counts:
            is_count &= cells.counts == np.rint(cells.counts)
        if is_count.all():
            return
        place = np.argmin(is_count)
        origin = batch.origins[np.searchsorted(cells.offsets, place, "right") - 1]
        out.refuse(origin, _not_a_count(cells.counts[place]))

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


def _not_a_count(value: np.float32) -> str:
    remedy = "layer: in the source to the raw counts, often raw or counts."
    if np.isnan(value):
        return (
            "a value is missing (NaN), which is not a count. An outer join of dense matrices "
            "leaves NaN for the genes that a sample lacks: give anndata.concat fill_value=0, or "
            f"list the samples' own files in path:. If the matrix is logged or scaled, set {remedy}"
        )
    if 0 < value < np.inf:
        remedy += " For estimated counts, set fractional_counts: true on this stage."
    return (
        f"{value!s} is not a count, so the matrix looks logged, normalised or scaled. Set {remedy}"
    )


def _other_species(key: str, names: Sequence[str]) -> str:
    examples = ", ".join(f'"{name[:40]}"' for name in names)
    return (
        f"Some cells have genes that are named as in the mouse or another species, such as "
        f"{examples} where the input's gene_list is {key}. Geneformer knows only human genes, and "
        "a gene of the same name need not be the orthologue. Set gene_column: in the source to "
        "the ids of human orthologues, or check_species: false on this stage to match by name."
    )


def _match_rate(input: Input, parts: Sequence[Rows]) -> float | None:
    """The share of these cells' counts that are of known genes."""
    tallies = [tally for part in parts for tally in input.summary(part).values()]
    everything = sum(tally["all"] for tally in tallies)
    return float(sum(tally["known"] for tally in tallies) / everything) if everything else None
