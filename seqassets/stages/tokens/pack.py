from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt

from seqassets.columns.kinds import INTEGER_LISTS
from seqassets.columns.tokens import TokenInfo, holds_ids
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
    find_tokenizer,
)
from seqassets.stages.tokens.packing.best_fit import sizes_to_fit, write_best_fit
from seqassets.stages.tokens.packing.blocks import plan_blocks, write_blocks
from seqassets.stages.tokens.packing.documents import Documents, fixed_rows, token_counts
from seqassets.stages.tokens.packing.labels import (
    LOSS_MASKS,
    has_prompts,
    holds_flags,
    loses_labels,
    other_token_columns,
)
from seqassets.stages.tokens.packing.padding import FILLERS, padded, sources_of

_PADDED_IDS_AT_ONCE = 1 << 22


class Pack(Stage):
    """`length` ids: a block of the running text, one padded row, or several whole documents."""

    version = 2
    value_checks = ("vocabulary", "truncation")

    length: PositiveInt
    mode: Literal["block", "pad", "best_fit"] = "block"
    pad_id: NonNegativeInt | None = None
    keep_end: Annotated[bool, OnlyFor("mode", "pad")] = False
    source_length: Annotated[PositiveInt | None, OnlyFor("mode", "pad")] = None
    too_long: Annotated[Literal["split", "cut", "set_aside"], OnlyFor("mode", "best_fit")] = "split"
    token_columns: list[str] | None = None
    """Columns with a whole number for each id that go along too, besides labels and loss masks."""
    seq_lengths: Annotated[bool, OnlyFor("mode", "best_fit")] = False
    """Add the length of each document in a row, by which TRL's collator keeps them apart."""

    def needed_columns(self) -> list[str]:
        return [
            "input_ids",
            *(["src_ids"] if self.source_length else []),
            *(self.token_columns or []),
        ]

    def needs_whole_input(self) -> bool:
        return self.mode != "best_fit"

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        along = ["src_ids", *FILLERS] if self.mode == "pad" else ["labels"]
        INTEGER_LISTS.check(schema, "input_ids", *along)
        Holds("lists of integers", holds_flags).check(schema, *(self.token_columns or []))
        tokens = self._tokens(schema)
        if self.mode != "block" and tokens.pad_id is None:
            stored = find_tokenizer(self, tokens.tokenizer)
            end = stored.eos_id if stored else None
            usual = "" if end is None else f" The end token, {end}, is the usual choice."
            raise SeqassetsError(f"No pad id is known for these ids.{usual}", setting="pad_id")
        if tokens.vocab_size and (self.pad_id or 0) >= tokens.vocab_size:
            cause = f"The pad id {self.pad_id} is beyond the vocabulary of {tokens.vocab_size:,}."
            raise SeqassetsError(cause, setting="pad_id")

    def summarize(self, part: Rows) -> dict[str, int]:
        if self.mode == "block":
            return {"ids": sum(int(token_counts(rows).sum()) for rows in part.batches())}
        if self.mode == "pad" and "src_ids" in part.table.column_names:
            sizes = (token_counts(sources_of(rows)).max() for rows in part.batches())
            return {"longest_source": int(max(sizes))}
        return {}

    def plan(self, input: Input) -> Sequence[Task]:
        if self.mode == "block":
            return plan_blocks(input, self.length)
        if self.mode == "best_fit":
            return super().plan(input)
        params = {}
        if any(input.summary(part) for part in input.parts()[:1]):
            params = {"source_length": self.source_length or self._usual_source_length(input)}
        shards = map(input.shard, range(input.shard_count))
        return [Task(parts, params if parts else {}) for parts in shards]

    def build(self, task: Task, out: Output) -> None:
        schema = task.inputs[0].table.schema
        tokens, along = self._tokens(schema), self._along(schema)
        self._warn_of_other_columns(task.inputs[-1], along, out)
        if self.mode == "block":
            if any(has_prompts(rows, along) for part in task.inputs for rows in part.batches()):
                out.warn(
                    "mode: block cuts through samples, so some answers lose their prompts and some "
                    "rows have no labels. Set mode: best_fit, which keeps samples whole."
                )
            write_blocks(task, out, self.length, tokens, along)
        elif self.mode == "best_fit":
            start = 0
            for rows in task.inputs:
                sizes = sizes_to_fit(rows, start, out, self.length, self.too_long, along)
                write_best_fit(
                    rows, sizes, start, out, self.length, tokens, along, self.seq_lengths
                )
                start += len(rows)
        else:
            for batch in task.batches(max(1, _PADDED_IDS_AT_ONCE // self.length)):
                batch = out.keep(batch, token_counts(batch.rows) > 0, "empty")
                lost = loses_labels(batch.rows, along, self.length, keep_end=self.keep_end)
                batch = out.keep(batch, ~lost, "no_labels")
                self._pad(batch, out, tokens, along, task.params.get("source_length"))

    def _along(self, schema: pa.Schema) -> list[str]:
        """The columns that are cut and joined just as the ids are."""
        masks = [f.name for f in schema if f.name in LOSS_MASKS and holds_flags(f.type)]
        usual = FILLERS if self.mode == "pad" else ["labels"]
        present = [name for name in usual if name in schema.names]
        return list(dict.fromkeys([*present, *masks, *(self.token_columns or [])]))

    def _warn_of_other_columns(self, part: Rows, along: list[str], out: Output) -> None:
        rows = next(part.batches())
        if self.token_columns is None and holds_ids(rows["input_ids"].type):
            fate = "neither cut nor padded" if self.mode == "pad" else "left out"
            for name in other_token_columns(rows, [*along, *self.drop]):
                out.warn(
                    f'"{name}" has a value for each id, and is {fate}. Set token_columns: [{name}] '
                    "to keep it in line with the ids, or token_columns: [] to go without."
                )

    def _tokens(self, schema: pa.Schema, column: str = "input_ids") -> TokenInfo:
        tokens = TokenInfo.of(schema.field(column))
        return tokens if self.pad_id is None else replace(tokens, pad_id=self.pad_id)

    def _usual_source_length(self, input: Input) -> int:
        sizes = [input.summary(part)["longest_source"] for part in input.parts("train")]
        if not sizes:
            raise SeqassetsError(
                "There is no train split to measure src_ids on.", setting="source_length"
            )
        return int(min(self.length, max(1, *sizes)))

    def _pad(
        self,
        batch: Batch,
        out: Output,
        tokens: TokenInfo,
        along: list[str],
        source_length: int | None,
    ) -> None:
        assert tokens.pad_id is not None
        documents = Documents.of(batch.rows, batch.origins, along)
        grids = padded(documents, self.length, tokens.pad_id, keep_end=self.keep_end)
        sizes, described = np.diff(documents.offsets), {"input_ids": tokens}
        out.count("truncated", np.count_nonzero(sizes > self.length))
        if source_length:
            sources = Documents.of(sources_of(batch.rows), batch.origins)
            own = self._tokens(batch.rows.schema, "src_ids")
            pad_id = tokens.pad_id if own.pad_id is None else own.pad_id
            grids["src_ids"], grids["src_mask"] = padded(sources, source_length, pad_id).values()
            described["src_ids"] = replace(own, pad_id=pad_id)
            out.count("truncated_sources", np.sum(np.diff(sources.offsets) > source_length))
        added = fixed_rows(grids, described)
        if "length" in batch.rows.schema.names:
            added = added.append_column("length", np.minimum(sizes, self.length).astype(np.int32))
        out.write_with(batch, added)
