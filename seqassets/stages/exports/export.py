import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import xxhash
from pydantic import Field, model_validator

from seqassets.stage_api import (
    FILE_NUMBER,
    Ahead,
    Batch,
    Forecast,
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
    suggest,
)
from seqassets.stage_api.columns import (
    BATCH_ROWS,
    GENE_POSITIONS,
    INTEGER_LISTS,
    LOSS_MASKS,
    WORD_COLUMNS,
    WORDS,
    is_list,
    unpacked,
    unpacked_schema,
)
from seqassets.stages.exports.card import (
    EXACT_FOLDER,
    GENE_LISTS_FOLDER,
    gene_list_keys,
    misread_columns,
    traits_of,
    write_card,
)
from seqassets.stages.exports.csv import refuse_formula_names, refuse_formulas, write_csv
from seqassets.stages.exports.jsonl import has_text_form, write_jsonl
from seqassets.stages.exports.megatron import label_problem, loses_labels, write_megatron
from seqassets.stages.exports.npy import (
    has_nulls,
    holds_numbers,
    is_padded_here,
    may_need_nan,
    refuse_unfit_lists,
    width_of,
    write_npy,
)
from seqassets.stages.exports.references import write_references

_READS = {"megatron": ["input_ids"], "references": list(WORD_COLUMNS)}
# The formats that come with a card, so that `load_dataset` opens them.
_WITH_A_CARD = ("parquet", "jsonl", "csv")
# Fingerprints grow eightfold as they are unpacked, and again as text.
_PACKED_ROWS = 2048


class Export(Stage):
    """Files for other tools: Parquet, JSON Lines, CSV, NumPy, Megatron or E2E references."""

    version = 3
    holds_rows = False

    format: Literal["parquet", "jsonl", "csv", "npy", "megatron", "references"]
    columns: Annotated[list[str] | None, OnlyFor("format", *_WITH_A_CARD, "npy", "megatron")] = (
        Field(None, min_length=1)
    )
    escape_formulas: Annotated[bool | None, OnlyFor("format", "csv")] = None
    strict_json: Annotated[bool, OnlyFor("format", "jsonl")] = False

    @model_validator(mode="after")
    def _megatron_holds_only_ids(self) -> Self:
        if self.format == "megatron" and self.columns not in (None, ["input_ids"]):
            raise ValueError(
                "columns: Megatron's files hold only input_ids. Use format: parquet for others"
            )
        return self

    def needed_columns(self) -> list[str]:
        return list(dict.fromkeys(_READS.get(self.format) or self.columns or []))

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        self._check_types(self._chosen(schema))
        if self.format == "npy" and not self._chosen(schema):
            raise SeqassetsError("The input has no numbers to put in .npy files.", setting="input")

    def check_ahead(self, ahead: Ahead) -> None:
        first = ahead.first_rows
        has_ids = "input_ids" in first.schema.names and is_list(first["input_ids"].type)
        found = label_problem(first) if has_ids else None
        forecast = Forecast(ahead, masking=found[1] if found else None)
        schema = forecast.schema
        for name in self.needed_columns():
            if forecast.is_complete and name not in schema.names:
                remedy = "Put a stage that makes it before this one."
                if self.format not in _READS:
                    remedy = suggest(name, forecast.certain_names)
                setting = "input" if self.format in _READS else "columns"
                raise SeqassetsError(f'The input has no column "{name}". {remedy}', setting=setting)
        chosen = self._chosen(schema)
        self._check_types(chosen)
        if forecast.is_complete and forecast.certain_names == schema.names:
            self.check(schema, [])
        readable = [field for field in chosen if field.name in forecast.readable]
        if self.format == "npy":
            self._check_widths_ahead(ahead, chosen, readable, forecast.uneven)
        elif self.format == "megatron" and not self.columns and forecast.masking:
            raise SeqassetsError(loses_labels(forecast.masking))
        elif self.format == "csv" and self.escape_formulas is None and readable:
            for batch in ahead.batches([field.name for field in readable]):
                refuse_formulas(batch, ahead.refuse)

    def _check_types(self, chosen: pa.Schema) -> None:
        if self.format == "megatron":
            INTEGER_LISTS.check(chosen, "input_ids")
        elif self.format == "references":
            WORDS.check(chosen, *WORD_COLUMNS)
        elif self.format == "npy":
            Holds("numbers", holds_numbers).check(chosen, *chosen.names)
        elif self.format in ("jsonl", "csv"):
            for field in chosen:
                if not has_text_form(field.type):
                    raise SeqassetsError(
                        f'"{field.name}" holds {field.type}, which {self.format} cannot. Use '
                        "format: parquet, or list the other columns.",
                        setting="columns",
                    )
        if self.format == "csv" and self.escape_formulas is None:
            refuse_formula_names(self.columns or chosen.names)

    def _check_widths_ahead(
        self, ahead: Ahead, chosen: pa.Schema, readable: list[pa.Field], uneven: set[str]
    ) -> None:
        lists = [field for field in chosen if is_list(field.type) and not is_padded_here(field)]
        if names := [field.name for field in lists if field.name in uneven]:
            others = ", ".join(name for name in chosen.names if name not in names)
            choice = f", or set this on the stage:\n  columns: [{others}]" if others else "."
            raise SeqassetsError(
                f'The lists in "{names[0]}" differ in length, and a .npy file has one width. '
                f"Put a pack stage with mode: pad before this one{choice}"
            )
        for field in (f for f in lists if f in readable and not hasattr(f.type, "list_size")):
            widths = {rows.split: width_of(rows, field.name) or 0 for rows in ahead.rows}
            for batch in ahead.batches([field.name]):
                refuse_unfit_lists(batch, field, widths[batch.split], ahead.refuse)

    def summarize(self, part: Rows) -> dict[str, Any]:
        """What must be known of all the values: each column's traits, and the gene lists."""
        traits: dict[str, set[str]] = defaultdict(set)
        gene_lists: set[str] = set()
        names = self._chosen(part.schema).names if self.format in _WITH_A_CARD else []
        if self.format == "parquet":
            names = names if GENE_POSITIONS in names else []
        for batch in part.select(names).batches() if names else ():
            gene_lists |= gene_list_keys(batch)
            for name in names if self.format != "parquet" else ():
                traits[name] |= traits_of(batch[name], self.format)
        widths = {}
        if self.format == "npy":
            chosen = self._chosen(part.schema)
            widths = {f.name: width_of(part, f.name) for f in chosen if is_list(f.type)}
            names = [field.name for field in chosen if may_need_nan(field)]
            for batch in part.select(names).batches() if names else ():
                traits |= {name: {"null"} for name in names if has_nulls(batch[name])}
        return {
            "traits": {name: sorted(own) for name, own in traits.items()},
            "gene_lists": sorted(gene_lists),
            "widths": widths,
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
        nullable = [name for name, own in traits.items() if "null" in own]

        inputs: list[list[Rows]] = [[] for _ in range(input.shard_count)]
        params: list[dict[str, Any]] = [{} for _ in range(input.shard_count)]
        patterns, any_widths = {}, _first_widths(input, input.parts())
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
            if self.format == "npy":
                own_params = params[parts[0].shards.start]
                own_params["as_floats"] = sorted(nullable)
                # A split in which a list is always missing takes the width of the others.
                widths = {**any_widths, **_first_widths(input, parts)}
                own_params.setdefault("widths", {})[split] = widths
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
            schema = unpacked_schema(self._chosen(task.inputs[0].schema))
            keys = task.params["gene_lists"]
            write_card(
                out.file("README.md"), schema, self.format, has_gene_lists=bool(keys), **card
            )
            for key in keys:
                names = json.dumps(load_gene_list(self, key))
                out.file(f"{GENE_LISTS_FOLDER}/{key}.json").write_text(names, encoding="utf-8")

    def _chosen(self, schema: pa.Schema) -> pa.Schema:
        names = [name for name in self.needed_columns() if name in schema.names]
        if not self.needed_columns():
            names = schema.names
            if self.format == "npy":
                # The `seq_lengths` of packed rows are uneven, and `position_ids` say the same.
                left_out = "seq_lengths" if "position_ids" in names else None
                names = [f.name for f in schema if holds_numbers(f.type) and f.name != left_out]
        return pa.schema(map(schema.field, names), schema.metadata)

    def _write(self, task: Task, rows: Rows, start: int, out: Output) -> None:
        def batches(*columns: str) -> Iterator[Batch]:
            done, total = start, task.row_count
            read = [name for name in columns or schema.names if name in rows.schema.names]
            for batch in rows.select(read).batches(_PACKED_ROWS if is_packed else BATCH_ROWS):
                yield Batch(rows.split, unpacked(batch), done + np.arange(len(batch)))
                done += len(batch)
                task.report(done / total)

        schema = unpacked_schema(self._chosen(rows.schema))
        is_packed = schema != self._chosen(rows.schema)
        match self.format:
            case "jsonl":
                path = out.file(f"{rows.split}.jsonl")
                write_jsonl(batches(), schema, path, self.strict_json, out)
            case "csv":
                path = out.file(f"{rows.split}.csv")
                write_csv(batches(), schema, path, self.escape_formulas, out)
            case "npy":
                for column in schema.names:
                    as_floats = column in task.params["as_floats"]
                    length = task.params["widths"][rows.split].get(column, 0)
                    write_npy(rows, batches(column), column, length, out, as_floats=as_floats)
            case "megatron":
                labels = () if self.columns else ("labels", *LOSS_MASKS)
                ids = batches("input_ids", "attention_mask", *labels)
                write_megatron(rows, ids, out, drops_labels=bool(self.columns))
            case "references":
                write_references(rows.split, batches(), out)
        if name := task.params.get("parquet", {}).get(rows.split):
            _write_parquet(batches(), schema, out.file(name))


def _first_widths(input: Input, parts: Sequence[Rows]) -> dict[str, int]:
    """For each column of lists, the length of the first in these parts that is not null."""
    found = (input.summary(part)["widths"] for part in reversed(parts))
    return {name: width for own in found for name, width in own.items() if width is not None}


def _write_parquet(batches: Iterable[Batch], schema: pa.Schema, path: Path) -> None:
    import pyarrow.parquet as pq

    with pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch.rows.select(schema.names))
