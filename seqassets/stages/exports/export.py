from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from seqassets.columns.kinds import INTEGER_LISTS, WORD_COLUMNS, WORDS
from seqassets.stage_api import (
    Batch,
    Holds,
    Input,
    OnlyFor,
    Output,
    Rows,
    SeqassetsError,
    Stage,
    Task,
)
from seqassets.stages.exports.csv import write_csv
from seqassets.stages.exports.jsonl import has_text_form, write_jsonl
from seqassets.stages.exports.megatron import write_megatron
from seqassets.stages.exports.npy import holds_numbers, write_npy
from seqassets.stages.exports.parquet import write_card, write_parquet
from seqassets.stages.exports.references import write_references

_READS = {"megatron": ["input_ids"], "references": list(WORD_COLUMNS)}
# The formats that `load_dataset` opens, and what follows a split's name in its files' pattern.
_CARD_ENDINGS = {"parquet": "/*.parquet", "jsonl": ".jsonl", "csv": ".csv"}


class Export(Stage):
    """Files for other tools: Parquet, JSON Lines, CSV, NumPy, Megatron or E2E references."""

    version = 1
    holds_rows = False

    format: Literal["parquet", "jsonl", "csv", "npy", "megatron", "references"]
    columns: Annotated[list[str] | None, OnlyFor("format", *_CARD_ENDINGS, "npy")] = Field(
        None, min_length=1
    )
    escape_formulas: Annotated[bool | None, OnlyFor("format", "csv")] = None

    def needed_columns(self) -> list[str]:
        return list(dict.fromkeys(_READS.get(self.format) or self.columns or []))

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if self.format == "megatron":
            INTEGER_LISTS.check(schema, "input_ids")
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

    def plan(self, input: Input) -> Sequence[Task]:
        """Parquet has a file for each part. Elsewhere a split is written by its first shard."""
        inputs: list[list[Rows]] = [[] for _ in range(input.shard_count)]
        params: list[dict[str, Any]] = [{} for _ in range(input.shard_count)]
        splits = [split for split in input.splits if len(input.split(split))]
        for split in splits:
            parts = input.parts(split)
            if self.format != "parquet":
                inputs[parts[0].shards.start].append(input.split(split))
                continue
            for index, part in enumerate(parts):
                inputs[part.shards.start].append(part)
                params[part.shards.start].setdefault("numbers", {})[split] = index
        if self.format in _CARD_ENDINGS:
            next(own for own, rows in zip(params, inputs, strict=True) if rows)["card"] = splits
        return [Task(*task) for task in zip(inputs, params, strict=True)]

    def build(self, task: Task, out: Output) -> None:
        start = 0
        for rows in task.inputs:
            self._write(task, rows, start, out)
            out.count("rows", len(rows))
            start += len(rows)
        if splits := task.params.get("card"):
            schema = self._chosen(task.inputs[0].table.schema)
            write_card(splits, schema, out.file("README.md"), _CARD_ENDINGS[self.format])

    def _chosen(self, schema: pa.Schema) -> pa.Schema:
        names = self.needed_columns() or [
            field.name for field in schema if self.format != "npy" or holds_numbers(field.type)
        ]
        return pa.schema(map(schema.field, names), schema.metadata)

    def _write(self, task: Task, rows: Rows, start: int, out: Output) -> None:
        def batches() -> Iterator[Batch]:
            done, total = start, sum(map(len, task.inputs))
            for batch in rows.batches():
                yield Batch(rows.split, batch, done + np.arange(len(batch)))
                done += len(batch)
                task.report(done / total)

        schema = self._chosen(rows.table.schema)
        match self.format:
            case "parquet":
                name = f"{rows.split}/{task.params['numbers'][rows.split]:05d}.parquet"
                write_parquet(batches(), schema, out.file(name))
            case "jsonl":
                write_jsonl(batches(), schema, out.file(f"{rows.split}.jsonl"), out)
            case "csv":
                path = out.file(f"{rows.split}.csv")
                write_csv(batches(), schema, path, self.escape_formulas, out)
            case "npy":
                for column in schema.names:
                    write_npy(rows, batches(), column, out)
            case "megatron":
                write_megatron(rows, batches(), out)
            case "references":
                write_references(rows.split, batches(), out)
