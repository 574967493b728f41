from dataclasses import replace

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt

from seqassets.columns.ranges import joined_ranges
from seqassets.columns.tokens import Flat, doubled_special_token, unflatten, with_special_tokens
from seqassets.stage_api import (
    Output,
    Pretrained,
    PretrainedTokenizer,
    RunOnly,
    SeqassetsError,
    Stage,
    Task,
    TextColumn,
)
from seqassets.stages.tokens.long_texts import LongTexts


class Tokenize(Stage):
    """One row of the input, with its text as token ids in `input_ids`, and their `length`."""

    version = 1
    value_checks = ("vocabulary", "truncation")
    multithreaded = True
    batch_rows = 8192

    column: TextColumn
    tokenizer: Pretrained
    revision: RunOnly[str | None] = None
    max_length: PositiveInt | None = None
    special_tokens: bool = True
    append_eos: bool = False
    pad_id: NonNegativeInt | None = None
    trust_remote_code: bool = False

    _tokenizer: PretrainedTokenizer
    _prefix: list[int]
    _suffix: list[int]
    _long_texts: LongTexts | None = None

    def prepare(self) -> None:
        self._tokenizer = PretrainedTokenizer(self)
        facts = self._tokenizer.facts
        self._prefix, self._suffix = (
            (facts.prefix, facts.suffix) if self.special_tokens else ([], [])
        )
        if self.append_eos:
            if facts.eos_id is None:
                raise SeqassetsError(
                    f"{self.tokenizer} has no end token to append.", setting="append_eos"
                )
            if self._suffix[-1:] != [facts.eos_id]:
                self._suffix = [*self._suffix, facts.eos_id]
        specials = len(self._prefix + self._suffix)
        if self.max_length and self.max_length <= specials:
            cause = f"The {specials} special tokens leave no room within {self.max_length} ids."
            raise SeqassetsError(cause, setting="max_length")
        if self.max_length:
            self._long_texts = LongTexts(self._tokenizer, self.max_length - specials)

    def build(self, task: Task, out: Output) -> None:
        info = self._tokenizer.info
        if self.pad_id is not None:
            info = replace(info, pad_id=self.pad_id)
        schema = pa.schema([info.field("input_ids", pa.list_(pa.int32())), ("length", pa.int32())])
        for batch in task.batches(self.batch_rows):
            batch = out.keep_filled(batch, self.column)
            if not batch.rows.num_rows:
                continue
            ids, offsets = self._encode(batch.rows[self.column], out)
            added = pa.record_batch([unflatten(ids, offsets), np.diff(offsets)], schema=schema)
            out.add_columns(batch, added)

    def _encode(self, texts: pa.Array, out: Output) -> Flat:
        facts = self._tokenizer.facts
        shortened = self._long_texts.shortened(texts) if self._long_texts else texts
        ids, offsets = self._tokenizer.encode(shortened)
        for warning in self._tokenizer.warnings:
            out.warn(warning)
        token = doubled_special_token((ids, offsets), self._prefix, self._suffix)
        if token not in (None, facts.unknown_id) or (token is not None and token == facts.eos_id):
            is_tokenizer_s = self.special_tokens and token in facts.prefix + facts.suffix
            out.warn(
                f"Some texts already have the special token with the id {token}, and so get it "
                f"twice. Set {'special_tokens' if is_tokenizer_s else 'append_eos'}: false, or "
                "take it out of the texts."
            )
        too_long = 0
        if self.max_length:
            room = self.max_length - len(self._prefix + self._suffix)
            too_long = int(np.count_nonzero(np.diff(offsets) > room))
            if too_long:
                ids, offsets = _cut((ids, offsets), room, facts.truncates_left)
        out.count("truncated", too_long)
        out.count(
            "unknown", facts.unknown_id is not None and np.count_nonzero(ids == facts.unknown_id)
        )
        ids, offsets = with_special_tokens((ids, offsets), self._prefix, self._suffix)
        out.count("tokens", len(ids))
        return ids, offsets


def _cut(rows: Flat, room: int, from_left: bool) -> Flat:
    ids, offsets = rows
    lengths = np.minimum(np.diff(offsets), room)
    starts = offsets[1:] - lengths if from_left else offsets[:-1]
    return ids[joined_ranges(starts, lengths)], np.append(0, lengths.cumsum())
