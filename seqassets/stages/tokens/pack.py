from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt, model_validator

from seqassets.stage_api import (
    Batch,
    Holds,
    Input,
    Limit,
    OnlyFor,
    Output,
    Rows,
    SeqassetsError,
    Stage,
    Task,
    find_tokenizer,
)
from seqassets.stage_api.columns import (
    INTEGER_LISTS,
    LOSS_MASKS,
    MADE_BY_PACK,
    TokenInfo,
    holds_ids,
    is_list,
)
from seqassets.stages.tokens.packing.best_fit import BestFit
from seqassets.stages.tokens.packing.blocks import (
    Separator,
    common_marks,
    id_count,
    plan_blocks,
    refuse_unparted,
    usual_separator,
    write_blocks,
)
from seqassets.stages.tokens.packing.documents import (
    FILLERS,
    ID_COLUMNS,
    Documents,
    fixed_rows,
    have_prompts,
    holds_flags,
    keep_fitting,
    labels_of,
    marking_own_labels,
    other_token_columns,
    padded,
    sources_of,
    token_counts,
)

_PADDED_IDS_AT_ONCE = 1 << 22
# Where the input has one of these, it changes what padding does.
_PAD_COLUMNS = ("src_ids", "src_mask", "length", "prompt_length", "label", "labels")


class Pack(Stage):
    """`length` ids: a block of the running text, one padded row, or several whole documents."""

    version = 3
    value_checks = ("vocabulary", "truncation")

    length: PositiveInt
    mode: Literal["block", "pad", "best_fit"] | None = None
    """By default `best_fit` for rows with labels or a loss mask, and otherwise `block`."""
    pad_id: NonNegativeInt | None = None
    separator: bool | NonNegativeInt | None = None
    """The id between the documents of a block: by default the tokenizer's end token."""
    keep_end: Annotated[bool, OnlyFor("mode", "pad")] = False
    source_length: Annotated[PositiveInt | None, OnlyFor("mode", "pad")] = None
    too_long: Annotated[
        Literal["split", "cut", "set_aside"] | None, OnlyFor("mode", "best_fit", "pad")
    ] = None
    """By default a long sample is set aside. Other text is split in `best_fit`, cut in `pad`."""
    token_columns: list[str] | None = None
    """Columns with a whole number for each id that go along too, besides labels and loss masks."""
    seq_lengths: Annotated[bool, OnlyFor("mode", "best_fit")] = True
    """Add the length of each document in a row, by which TRL's collator keeps them apart."""

    @model_validator(mode="after")
    def _settings_have_effect(self) -> Self:
        if not self._wants_usual_separator and self.mode not in (None, "block"):
            raise ValueError("separator: applies only to mode: block. Remove it")
        if self.too_long == "split" and self.mode == "pad":
            raise ValueError("too_long: split applies only to mode: best_fit. Remove it")
        return self

    def needed_columns(self) -> list[str]:
        sources = ["src_ids"] if self.source_length else []
        return ["input_ids", *sources, *(self.token_columns or [])]

    def needs_whole_input(self) -> bool:
        return self.mode != "best_fit"

    def joins_rows(self) -> bool:
        return self.mode in (None, "block")

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        sources = ["src_ids"] if self.mode == "pad" else []
        INTEGER_LISTS.check(schema, "input_ids", *sources, *self._usual_columns(schema))
        Holds("lists of integers", holds_flags).check(schema, *(self.token_columns or []))
        tokens = self._tokens(schema)
        if self.mode == "pad" and tokens.pad_id is None:
            raise SeqassetsError("No pad id is known for these ids.", setting="pad_id")
        if tokens.vocab_size and (self.pad_id or 0) >= tokens.vocab_size:
            cause = f"The pad id {self.pad_id} is beyond the vocabulary of {tokens.vocab_size:,}."
            raise SeqassetsError(cause, setting="pad_id")
        if self._mode(schema) == "block":
            self._separator(schema)

    def summarize(self, part: Rows) -> dict[str, Any]:
        schema = part.schema
        if self._mode(schema) == "block":
            along, separator = self._along(schema), self._separator(schema)
            part = part.select([*ID_COLUMNS, *along])
            if any(have_prompts(rows, along).any() for rows in part.batches()):
                raise SeqassetsError(
                    "The rows are samples with prompts, and mode: block would part answers from "
                    "their prompts. mode: best_fit keeps each whole.",
                    setting="mode",
                )
            summary = {"ids": sum(id_count(rows, separator) for rows in part.batches())}
            is_unknown = self._wants_usual_separator and separator is None
            return {**summary, "marks": common_marks(part)} if is_unknown else summary
        if self.mode == "pad" and "src_ids" in schema.names:
            sources = part.select(["src_ids", "src_mask"])
            sizes = (token_counts(sources_of(rows)).max() for rows in sources.batches())
            return {"longest_source": int(max(sizes))}
        return {}

    def plan(self, input: Input) -> Sequence[Task]:
        if (mode := self.mode or self._mode(input.schema)) == "block":
            refuse_unparted(input)
            return plan_blocks(input, self.length)
        if mode == "best_fit":
            return super().plan(input)
        params = {}
        if any(input.summary(part) for part in input.parts()[:1]):
            params = {"source_length": self.source_length or self._usual_source_length(input)}
        shards = map(input.shard, range(input.shard_count))
        return [Task(parts, params if parts else {}) for parts in shards]

    def build(self, task: Task, out: Output) -> None:
        schema, length = task.inputs[0].schema, self.length
        mode, tokens, along = self._mode(schema), self._tokens(schema), self._along(schema)
        self._refuse_other_columns(task.inputs[-1], along)
        if mode == "block":
            write_blocks(task, out, length, tokens, along, self._separator(schema))
        elif mode == "best_fit":
            BestFit(length, tokens, along, self.too_long or "split", self.seq_lengths).write(
                task, out
            )
        else:
            used = [*ID_COLUMNS, *along, *_PAD_COLUMNS]
            for batch in task.batches(max(1, _PADDED_IDS_AT_ONCE // length), used):
                batch = keep_fitting(batch, out, length, self.too_long, along, self.keep_end)
                self._pad(batch, out, tokens, task.params.get("source_length"))

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        measures, columns = "the number of tokens", ["input_ids", "attention_mask"]
        return [
            Limit(reason, "length", self.length, measures, figure=token_counts, columns=columns)
            for reason in ("too_long", "no_labels")
        ]

    def _mode(self, schema: pa.Schema) -> str:
        is_labelled = any(
            name in ("labels", *LOSS_MASKS) and schema.field(name).metadata != MADE_BY_PACK
            for name in self._along(schema)
        )
        return self.mode or ("best_fit" if is_labelled else "block")

    def _along(self, schema: pa.Schema) -> list[str]:
        """The columns that are cut and joined just as the ids are."""
        masks = [f.name for f in schema if f.name in LOSS_MASKS and holds_flags(f.type)]
        named = self.token_columns or []
        return list(dict.fromkeys([*self._usual_columns(schema), *masks, *named]))

    def _usual_columns(self, schema: pa.Schema) -> list[str]:
        if self.mode != "pad":
            return ["labels"] if "labels" in schema.names else []
        # With one value a row, `labels` is the row's class, which padding leaves as it is.
        return [
            name for name in FILLERS if name in schema.names and is_list(schema.field(name).type)
        ]

    def _refuse_other_columns(self, part: Rows, along: list[str]) -> None:
        """Such a column may be a loss mask by another name, or may have nothing to do with ids."""
        lists = [field.name for field in part.schema if is_list(field.type)]
        rows = next(part.select(["input_ids", *lists]).batches())
        if self.token_columns is None and holds_ids(rows["input_ids"].type):
            fate = "neither cut nor padded" if self.mode == "pad" else "left out"
            if names := ", ".join(other_token_columns(rows, [*along, *self.drop])):
                raise SeqassetsError(
                    f"A column has a value for each id, and would be {fate}: {names}. Set "
                    f"token_columns: [{names}] to keep whole numbers in line with the ids, or "
                    "token_columns: [] to go without."
                )

    @property
    def _wants_usual_separator(self) -> bool:
        return self.separator is None or self.separator is True

    def _separator(self, schema: pa.Schema) -> Separator | None:
        """None if no separator is wanted, or if the store lacks the tokenizer of the ids."""
        if self.separator is not None and not isinstance(self.separator, bool):
            return Separator(self.separator)
        name = self._tokens(schema).tokenizer
        tokenizer = self._wants_usual_separator and find_tokenizer(self, name)
        return usual_separator(tokenizer) if tokenizer else None

    def _tokens(self, schema: pa.Schema, column: str = "input_ids") -> TokenInfo:
        tokens = TokenInfo.of(schema.field(column))
        if self.pad_id is not None:
            return replace(tokens, pad_id=self.pad_id)
        if tokens.pad_id is None and self._mode(schema) != "block":
            tokenizer = find_tokenizer(self, tokens.tokenizer)
            return replace(tokens, pad_id=tokenizer.eos_id if tokenizer else None)
        return tokens

    def _usual_source_length(self, input: Input) -> int:
        sizes = [input.summary(part)["longest_source"] for part in input.parts("train")]
        if not sizes:
            raise SeqassetsError(
                "There is no train split to measure src_ids on.", setting="source_length"
            )
        return int(min(self.length, max(1, *sizes)))

    def _needs_labels(self, schema: pa.Schema, tokens: TokenInfo) -> bool:
        """Whether padded rows may train a decoder. Without labels, TRL learns their padding."""
        if {"labels", *LOSS_MASKS} & set(self._along(schema)):
            return True
        # These rows have a target of their own, whose place `labels` would take in a trainer.
        if {"label", "labels", "src_ids"} & set(schema.names):
            return False
        # An encoder's tokenizer, such as BERT's or T5's, closes each row and has no start token.
        tokenizer = find_tokenizer(self, tokens.tokenizer)
        return not (tokenizer and tokenizer.suffix and "bos_token" not in tokenizer.named_tokens)

    def _pad(self, batch: Batch, out: Output, tokens: TokenInfo, source_length: int | None) -> None:
        assert tokens.pad_id is not None
        documents = Documents.of(batch.rows, batch.origins, self._along(batch.rows.schema))
        grids = padded(documents, self.length, tokens.pad_id, keep_end=self.keep_end)
        if self._needs_labels(batch.rows.schema, tokens):
            grids["labels"] = labels_of(grids, grids["attention_mask"] != 0)
        sizes, described = np.diff(documents.offsets), {"input_ids": tokens}
        out.count("truncated", np.count_nonzero(sizes > self.length))
        if source_length:
            sources = Documents.of(sources_of(batch.rows), batch.origins)
            own = self._tokens(batch.rows.schema, "src_ids")
            pad_id = tokens.pad_id if own.pad_id is None else own.pad_id
            grids["src_ids"], grids["src_mask"] = padded(sources, source_length, pad_id).values()
            described["src_ids"] = replace(own, pad_id=pad_id)
            out.count("truncated_sources", np.sum(np.diff(sources.offsets) > source_length))
        added = marking_own_labels(fixed_rows(grids, described), batch.rows.schema)
        if "length" in batch.rows.schema.names:
            added = added.append_column("length", np.minimum(sizes, self.length).astype(np.int32))
        out.write_with(batch, added)
