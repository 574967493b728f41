from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import (
    Output,
    Stage,
    Task,
    Upstream,
    find_tokenizer,
    is_held_out,
    save_tokenizer,
)
from seqassets.stage_api.columns import WORD_COLUMNS, WORDS, Flat, unflatten, with_special_tokens
from seqassets.stages.words.vocabulary import Vocabulary


class EncodeWords(Stage):
    """One row of the input, with START, its words and END in `input_ids`, and any `src_ids`."""

    version = 2
    value_checks = ("vocabulary",)

    vocab: Upstream

    _vocabulary: Vocabulary

    def needed_columns(self) -> list[str]:
        return ["words"]

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        WORDS.check(schema, *WORD_COLUMNS)

    def prepare(self) -> None:
        self._vocabulary = Vocabulary.upstream_of(self)
        if not find_tokenizer(self, self._vocabulary.info.tokenizer):
            save_tokenizer(self, self._vocabulary.as_tokenizer())

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches():
            batch = out.keep_filled(batch, "words")
            words = self._vocabulary.encode(batch.rows["words"])
            is_known = self._has_known_word(words)
            # A held-out split stays whole, because its references and scores count on each row.
            if not is_held_out(batch.split) and not is_known.all():
                batch = out.keep(batch, is_known, "unknown_words", batch.rows["words"])
                words = self._vocabulary.encode(batch.rows["words"])
            out.add_columns(batch, self._encoded(batch.rows, words, out))

    def _has_known_word(self, words: Flat) -> NDArray[np.bool_]:
        """For each row, none of which may be empty."""
        ids, offsets = words
        return np.logical_or.reduceat(ids != self._vocabulary.unknown, offsets[:-1])

    def _encoded(self, rows: pa.RecordBatch, words: Flat, out: Output) -> pa.RecordBatch:
        vocabulary = self._vocabulary
        ids = {"input_ids": with_special_tokens(words, [vocabulary.start], [vocabulary.end])}
        if "src_words" in rows.schema.names:
            ids["src_ids"] = vocabulary.encode(rows["src_words"])
        for items, _ in ids.values():
            out.count("tokens", len(items))
            out.count("unknown", np.count_nonzero(items == vocabulary.unknown))
        fields = [vocabulary.info.field(name, pa.list_(pa.int32())) for name in ids]
        columns = [*(unflatten(*flat) for flat in ids.values()), np.diff(ids["input_ids"][1])]
        return pa.record_batch(columns, schema=pa.schema([*fields, ("length", pa.int32())]))
