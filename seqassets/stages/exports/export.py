import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import Field

from seqassets.stage_api import (
    FILE_NUMBER,
    Batch,
    Holds,
    Input,
    OnlyFor,
    Output,
    Rows,
    SeqassetsError,
    Stage,
    Task,
    is_held_out,
    load_gene_list,
    numbered_name,
)
from seqassets.stage_api.columns import (
    GENE_POSITIONS,
    INTEGER_LISTS,
    LOSS_MASKS,
    WORD_COLUMNS,
    WORDS,
)
from seqassets.stages.exports.card import (
    EXACT_FOLDER,
    GENE_LISTS_FOLDER,
    gene_list_keys,
    misread_columns,
    traits_of,
    write_card,
)
from seqassets.stages.exports.csv import write_csv
from seqassets.stages.exports.jsonl import has_text_form, write_jsonl
from seqassets.stages.exports.megatron import write_megatron
from seqassets.stages.exports.npy import holds_numbers, write_npy
from seqassets.stages.exports.references import write_references

_READS = {"megatron": ["input_ids"], "references": list(WORD_COLUMNS)}
# The formats that come with a card, so that `load_dataset` opens them.
_WITH_A_CARD = ("parquet", "jsonl", "csv")


class Export(Stage):
    """Files for other tools: Parquet, JSON Lines, CSV, NumPy, Megatron or E2E references."""

    version = 2
    holds_rows = False

    format: Literal["parquet", "jsonl", "csv", "npy", "megatron", "references"]
    columns: Annotated[list[str] | None, OnlyFor("format", *_WITH_A_CARD, "npy", "megatron")] = (
        Field(None, min_length=1)
    )
    escape_formulas: Annotated[bool | None, OnlyFor("format", "csv")] = None
    strict_json: Annotated[bool, OnlyFor("format", "jsonl")] = False

    def needed_columns(self) -> list[str]:
        return list(dict.fromkeys(_READS.get(self.format) or self.columns or []))

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if self.format == "megatron":
            INTEGER_LISTS.check(schema, "input_ids")
            if self.columns not in (None, ["input_ids"]):
                raise SeqassetsError(
                    "Megatron's files hold only input_ids. Use format: parquet for other columns.",
                    setting="columns",
                )
        elif self.format == "references":
            WORDS.check(schema, *WORD_COLUMNS)
        elif self.format in ("jsonl", "csv"):
            for field in self._chosen(schema):
                if not has_text_form(field.type):
                    raise SeqassetsError(
                        f'"{field.name}" holds {field.type}, which {self.format} cannot. Use '
                        "format: parquet, or list the other columns.",
                        setting="columns",
                    )
        elif self.format == "npy":
            if not (chosen := self._chosen(schema)):
                raise SeqassetsError(
                    "The input has no numbers to put in .npy files.", setting="input"
                )
            Holds("numbers", holds_numbers).check(schema, *chosen.names)

    def summarize(self, part: Rows) -> dict[str, Any]:
        """What the card must know of the values: each column's traits, and the gene lists."""
        traits: dict[str, set[str]] = defaultdict(set)
        gene_lists: set[str] = set()
        names = self._chosen(part.schema).names if self.format in _WITH_A_CARD else []
        if self.format == "parquet":
            names = names if GENE_POSITIONS in names else []
        for batch in part.select(names).batches() if names else ():
            gene_lists |= gene_list_keys(batch)
            for name in names if self.format != "parquet" else ():
                traits[name] |= traits_of(batch[name], self.format)
        return {
            "traits": {name: sorted(own) for name, own in traits.items()},
            "gene_lists": sorted(gene_lists),
        }

    def plan(self, input: Input) -> Sequence[Task]:
        """Parquet has a file for each part. Elsewhere a split is written by its first shard."""
        traits: dict[str, set[str]] = defaultdict(set)
        gene_lists: set[str] = set()
        for summary in map(input.summary, input.parts()):
            gene_lists.update(summary["gene_lists"])
            for name, own in summary["traits"].items():
                traits[name].update(own)
        misread = misread_columns(traits, self.format)

        inputs: list[list[Rows]] = [[] for _ in range(input.shard_count)]
        params: list[dict[str, Any]] = [{} for _ in range(input.shard_count)]
        patterns = {}
        for split in input.splits:
            if not (parts := input.parts(split)):
                continue
            if self.format == "parquet":
                name = f"{split}/{FILE_NUMBER}.parquet"
                for part in parts:
                    inputs[part.shards.start].append(part)
                    params[part.shards.start].setdefault("parquet", {})[split] = name
                subfolders = "*/" * numbered_name(0, len(parts)).count("/")
                patterns[split] = f"{split}/{subfolders}*.parquet"
                continue
            inputs[parts[0].shards.start].append(input.split(split))
            patterns[split] = f"{split}.{self.format}"
            if misread:
                patterns[split] = f"{EXACT_FOLDER}/{split}.parquet"
                params[parts[0].shards.start].setdefault("parquet", {})[split] = patterns[split]
        if self.format in _WITH_A_CARD:
            # Any change to the rows rebuilds the card's shard, so a held-out one is preferred.
            filled = [number for number, own in enumerate(inputs) if own]
            held_out = [n for n in filled if all(is_held_out(rows.split) for rows in inputs[n])]
            last = params[(held_out or filled)[-1]]
            contents = [part.content for part in input.parts()]
            made_of = [contents, self.columns, self.escape_formulas, self.strict_json]
            nullable = [name for name, own in traits.items() if "null" in own]
            last["card"] = {
                "patterns": patterns,
                "misread": misread,
                "nullable": nullable,
                "content": xxhash.xxh3_64_hexdigest(json.dumps(made_of).encode()),
            }
            last["gene_lists"] = sorted(gene_lists)
        return [Task(*task) for task in zip(inputs, params, strict=True)]

    def build(self, task: Task, out: Output) -> None:
        start = 0
        for rows in task.inputs:
            self._write(task, rows, start, out)
            out.count("rows", len(rows))
            start += len(rows)
        if card := task.params.get("card"):
            schema, keys = self._chosen(task.inputs[0].schema), task.params["gene_lists"]
            write_card(
                out.file("README.md"), schema, self.format, has_gene_lists=bool(keys), **card
            )
            for key in keys:
                names = json.dumps(load_gene_list(self, key))
                out.file(f"{GENE_LISTS_FOLDER}/{key}.json").write_text(names, encoding="utf-8")

    def _chosen(self, schema: pa.Schema) -> pa.Schema:
        names = self.needed_columns() or [
            field.name for field in schema if self.format != "npy" or holds_numbers(field.type)
        ]
        return pa.schema(map(schema.field, names), schema.metadata)

    def _write(self, task: Task, rows: Rows, start: int, out: Output) -> None:
        def batches(*columns: str) -> Iterator[Batch]:
            done, total = start, task.row_count
            read = [name for name in columns or schema.names if name in rows.schema.names]
            for batch in rows.select(read).batches():
                yield Batch(rows.split, batch, done + np.arange(len(batch)))
                done += len(batch)
                task.report(done / total)

        schema = self._chosen(rows.schema)
        match self.format:
            case "jsonl":
                path = out.file(f"{rows.split}.jsonl")
                write_jsonl(batches(), schema, path, self.strict_json, out)
            case "csv":
                path = out.file(f"{rows.split}.csv")
                write_csv(batches(), schema, path, self.escape_formulas, out)
            case "npy":
                for column in schema.names:
                    write_npy(rows, batches(column), column, out)
            case "megatron":
                labels = () if self.columns else ("labels", *LOSS_MASKS)
                ids = batches("input_ids", "attention_mask", *labels)
                write_megatron(rows, ids, out, drops_labels=bool(self.columns))
            case "references":
                write_references(rows.split, batches(), out)
        if name := task.params.get("parquet", {}).get(rows.split):
            _write_parquet(batches(), schema, out.file(name))


def _write_parquet(batches: Iterable[Batch], schema: pa.Schema, path: Path) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch.rows.select(schema.names))
