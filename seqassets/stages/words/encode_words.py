from collections.abc import Sequence

import numpy as np
import pyarrow as pa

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
from seqassets.stages.words.vocab import Vocabulary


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
        vocabulary = self._vocabulary
        for batch in task.batches(columns=WORD_COLUMNS):
            batch = out.keep_filled(batch, "words")
            ids, offsets = words = vocabulary.encode(batch.rows["words"])
            has_known_word = np.logical_or.reduceat(ids != vocabulary.unknown, offsets[:-1])
            # A held-out split stays whole, because its references and scores count on each row.
            if not is_held_out(batch.split) and not has_known_word.all():
                batch = out.keep(batch, has_known_word, "unknown_words", batch.rows["words"])
                words = vocabulary.encode(batch.rows["words"])
            out.add_columns(batch, self._encoded(batch.rows, words, out))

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
