from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt

from seqassets.stage_api import (
    Batch,
    Output,
    Pretrained,
    PretrainedTokenizer,
    RunOnly,
    SeqassetsError,
    Stage,
    Task,
    TextColumn,
    load_auto_tokenizer,
)
from seqassets.stage_api.columns import (
    LOSS_MASKS,
    Flat,
    Numbers,
    holds_ids,
    is_list,
    joined_ranges,
    offsets_of,
    unflatten,
    with_special_tokens,
    without_special_tokens,
)
from seqassets.stages.tokens.long_texts import LongTexts

_TYPES = "token_type_ids"
_ALONG_IDS = ("labels", "position_ids", "special_tokens_mask", *LOSS_MASKS)


class Tokenize(Stage):
    """One row of the input, with its text as token ids in `input_ids`, and their `length`."""

    version = 2
    value_checks = ("vocabulary", "truncation")
    multithreaded = True
    batch_rows = 8192

    column: TextColumn | Annotated[list[TextColumn], Field(min_length=2, max_length=2)]
    """The text, or two texts that a model reads together, as in `[query, passage]`."""
    tokenizer: Pretrained
    revision: RunOnly[str | None] = None
    max_length: PositiveInt | None = None
    special_tokens: bool = True
    append_eos: bool = False
    max_unknown: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of a text's characters that unknown tokens may stand for."""
    pad_id: NonNegativeInt | None = None
    trust_remote_code: bool = False

    _tokenizer: PretrainedTokenizer
    _around: list[tuple[list[int], list[int]]]
    """For each text of a row, the special tokens before it and after it."""
    _pair: "PairLayout | None" = None
    _room: int | None = None
    _long_texts: LongTexts | None = None

    def prepare(self) -> None:
        self._tokenizer = PretrainedTokenizer(self)
        facts = self._tokenizer.facts
        if isinstance(self.column, str):
            self._around = [(facts.prefix, facts.suffix) if self.special_tokens else ([], [])]
        else:
            self._pair = pair = PairLayout.of(self, self.special_tokens)
            self._around = [(pair.prefix, pair.middle), ([], pair.suffix)]
        if self.append_eos:
            if facts.eos_id is None:
                raise SeqassetsError(
                    f"{self.tokenizer} has no end token to append.", setting="append_eos"
                )
            before, after = self._around[-1]
            if after[-1:] != [facts.eos_id]:
                self._around[-1] = (before, [*after, facts.eos_id])
        if self.max_length:
            specials = sum(len(before + after) for before, after in self._around)
            self._room = self.max_length - specials
            if self._room < len(self._around):
                cause = f"The {specials} special tokens leave no room within {self.max_length} ids."
                raise SeqassetsError(cause, setting="max_length")
            if not self._pair:
                # An excerpt has ids to spare for the special tokens that the text spells itself.
                self._long_texts = LongTexts(self._tokenizer, self.max_length)

    def build(self, task: Task, out: Output) -> None:
        columns = [self.column] if isinstance(self.column, str) else self.column
        # Columns that may belong to earlier ids are read, to be checked against those.
        has_ids = "input_ids" in task.inputs[0].schema.names
        read = [*columns, "input_ids", *_ALONG_IDS] if has_ids else columns
        for batch in task.batches(self.batch_rows, read):
            self._refuse_stale_columns(batch.rows)
            batch = out.keep_filled(batch, *columns)
            if batch.rows.num_rows:
                self._add_ids(batch, columns, out)
        for warning in self._tokenizer.warnings:
            out.warn(warning)

    def _refuse_stale_columns(self, rows: pa.RecordBatch) -> None:
        """Labels or positions of the ids that are replaced would be taken for the new ones'."""
        if "input_ids" not in rows.schema.names or not holds_ids(rows["input_ids"].type):
            return
        stale = [
            name
            for name in _ALONG_IDS
            if name in rows.schema.names
            and name not in self.drop
            and is_list(rows[name].type)
            and np.array_equal(offsets_of(rows[name]), offsets_of(rows["input_ids"]))
        ]
        if stale:
            raise SeqassetsError(
                f'The input has "input_ids" already, and {", ".join(stale)} would not fit the new '
                f"ones. Set this on the stage:\n  drop: [{', '.join([*self.drop, *stale])}]"
            )

    def _add_ids(self, batch: Batch, columns: list[str], out: Output) -> None:
        tokenizer, facts = self._tokenizer, self._tokenizer.facts
        texts = [self._texts(batch.rows[name]) for name in columns]
        bodies = [
            without_special_tokens(tokenizer.encode(own), *around)
            for own, around in zip(texts, self._around, strict=True)
        ]
        whole = [np.diff(offsets) for _, offsets in bodies]
        sizes = self._sizes_that_fit(whole)
        bodies = [_cut(*own, facts.truncates_left) for own in zip(bodies, sizes, strict=True)]

        rows, kept = batch.rows, np.ones(batch.rows.num_rows, np.bool_)
        for name, own, body in zip(columns, texts, bodies, strict=True):
            for reason, is_lost in tokenizer.losses(own, body, self.max_unknown).items():
                if (is_lost & kept).any():
                    batch = out.keep(batch, ~is_lost[kept], reason, rows[name].filter(kept))
                    kept &= ~is_lost
        bodies = [_cut(body, size * kept, False) for body, size in zip(bodies, sizes, strict=True)]
        out.count("truncated", np.count_nonzero((sum(sizes) < sum(whole)) & kept))
        unknown_id = -1 if facts.unknown_id is None else facts.unknown_id
        out.count("unknown", sum(np.count_nonzero(ids == unknown_id) for ids, _ in bodies))

        added = self._columns(bodies) if kept.all() else self._columns(bodies).filter(kept)
        out.count("tokens", len(added["input_ids"].flatten()))
        # Token types of the input belong to the ids that are replaced.
        out.add_columns(batch, added, without=[_TYPES])

    def _texts(self, column: pa.Array) -> pa.Array:
        return self._long_texts.shortened(column) if self._long_texts else column

    def _sizes_that_fit(self, sizes: list[Numbers]) -> list[Numbers]:
        if self._room is None:
            return sizes
        if self._pair:
            return self._pair.sizes_that_fit(sizes[0], sizes[1], self._room)
        return [np.minimum(sizes[0], self._room)]

    def _columns(self, bodies: list[Flat]) -> pa.RecordBatch:
        parts = [
            with_special_tokens(body, *around)
            for body, around in zip(bodies, self._around, strict=True)
        ]
        ids, offsets = _side_by_side(*parts) if self._pair else parts[0]
        info = self._tokenizer.info
        if self.pad_id is not None:
            info = replace(info, pad_id=self.pad_id)
        schema = pa.schema([info.field("input_ids", pa.list_(pa.int32())), ("length", pa.int32())])
        added = pa.record_batch([unflatten(ids, offsets), np.diff(offsets)], schema=schema)
        if self._pair and self._pair.types:
            first, second = (np.diff(own) for _, own in bodies)
            types = self._pair.token_types(first, second, len(self._around[1][1]))
            added = added.append_column(_TYPES, unflatten(types, offsets))
        return added


@dataclass(frozen=True)
class PairLayout:
    """How a tokenizer joins two texts: the special tokens before, between and after them."""

    prefix: list[int]
    middle: list[int]
    suffix: list[int]
    types: list[int]
    """The token types of a pair whose texts have one id each. Empty if the model takes none."""
    favours_first: bool
    """True for a tokenizer in Python. The others favour the text that was longer."""

    @staticmethod
    def of(stage: Stage, special_tokens: bool) -> "PairLayout":
        """Reads it off one pair that transformers encodes with the stage's tokenizer."""
        auto = load_auto_tokenizer(stage)
        ordinary = (number for number in range(len(auto)) if number not in auto.all_special_ids)
        text = next(text for text in map(auto.decode, ordinary) if auto.tokenize(text))
        pair = auto(text, text, add_special_tokens=special_tokens, return_special_tokens_mask=True)
        ids, types = pair["input_ids"], pair.get("token_type_ids", [])
        plain = [place for place, flag in enumerate(pair["special_tokens_mask"]) if not flag]
        first, second = plain[: len(plain) // 2], plain[len(plain) // 2 :]
        later_ids = {*first[1:], *second[1:]}
        return PairLayout(
            prefix=ids[: first[0]],
            middle=ids[first[-1] + 1 : second[0]],
            suffix=ids[second[-1] + 1 :],
            types=[
                kind for place, kind in enumerate(types) if any(types) and place not in later_ids
            ],
            favours_first=not auto.is_fast,
        )

    def token_types(self, first: Numbers, second: Numbers, suffix_size: int) -> NDArray[np.int32]:
        """The types of all rows end to end, given how many ids each row's two texts have."""
        repeats = np.ones((len(first), len(self.types)), np.int64)
        repeats[:, len(self.prefix)] = first
        repeats[:, len(self.prefix) + 1 + len(self.middle)] = second
        # An appended end token has the type of the token before it.
        repeats[:, -1] += suffix_size - len(self.suffix)
        return np.repeat(np.tile(np.array(self.types, np.int32), len(first)), repeats.ravel())

    def sizes_that_fit(self, first: Numbers, second: Numbers, room: int) -> list[Numbers]:
        """How many ids of each text fit in `room`, if the longer one always gives way."""
        # Where both are cut and the room is odd, one of them gets the id that is over.
        share = (room + ((first > second) | self.favours_first)) // 2
        kept = np.minimum(first, np.maximum(share, room - second))
        return [kept, np.minimum(second, room - kept)]


def _cut(rows: Flat, sizes: Numbers, from_left: bool) -> Flat:
    ids, offsets = rows
    if sizes.sum() == len(ids):
        return rows
    starts = offsets[1:] - sizes if from_left else offsets[:-1]
    return ids[joined_ranges(starts, sizes)], np.append(0, sizes.cumsum())


def _side_by_side(first: Flat, second: Flat) -> Flat:
    """Each row of `first`, followed by the same row of `second`."""
    ends = np.repeat(first[1][1:], np.diff(second[1]))
    return np.insert(first[0], ends, second[0]), first[1] + second[1]
