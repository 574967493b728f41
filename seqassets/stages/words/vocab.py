from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PositiveInt, model_validator

from seqassets.stage_api import File, Input, Output, Rows, SeqassetsError, Stage, Task
from seqassets.stage_api.columns import WORD_COLUMNS, WORDS
from seqassets.stages.words.vocabulary import FILE_NAME, RESERVED, Vocabulary

_OPEN_SUMMARIES = 1024
_TALLY = pa.schema([("word", pa.large_string()), ("count", pa.int64())])


class Vocab(Stage):
    """The file `vocab.json`: the training split's common words, in the order first seen."""

    version = 2
    partitioned = False
    holds_rows = False

    min_count: PositiveInt = 11
    path: File | None = None

    @model_validator(mode="after")
    def _is_fitted_or_adopted(self) -> Self:
        if self.path and "min_count" in self.model_fields_set:
            raise ValueError("path: adopts a vocabulary as it is. Remove min_count:")
        return self

    def needed_columns(self) -> list[str]:
        return [] if self.path else ["words"]

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if not self.path:
            WORDS.check(schema, *WORD_COLUMNS)

    def summarize(self, part: Rows) -> pa.Table | None:
        if self.path or part.split != "train":
            return None
        counts = (pc.value_counts(_in_reading_order(rows)) for rows in part.batches())
        return _added_up([pa.table(found.flatten(), _TALLY.names).cast(_TALLY) for found in counts])

    def plan(self, input: Input) -> Sequence[Task]:
        if self.path:
            return [Task([], {"adopted": True})]
        if not (parts := input.parts("train")):
            cause = 'A vocabulary is fitted on the split "train", which has no rows here.'
            raise SeqassetsError(f"{cause} Name one so, or adopt a vocabulary.", setting="path")
        tally = _TALLY.empty_table()
        # A process may not map the summaries of very many shards at once.
        for first in range(0, len(parts), _OPEN_SUMMARIES):
            tally = _added_up([tally, *map(input.summary, parts[first : first + _OPEN_SUMMARIES])])
        common = tally.filter(pc.greater_equal(tally["count"], self.min_count)).select(["word"])
        if set(common["word"][: len(RESERVED) + 1].to_pylist()) <= set(RESERVED):
            raise SeqassetsError(
                f"No word of train comes {self.min_count} times, so every word would become UNK. "
                "Set min_count: 1.",
                setting="min_count",
            )
        return [Task([input.split("train")], {"common": common, "distinct": tally.num_rows})]

    def build(self, task: Task, out: Output) -> None:
        if self.path:
            vocabulary = Vocabulary.read(self.locate("path"), self.path)
        else:
            common = task.params["common"]["word"].to_pylist()
            vocabulary = Vocabulary(list(dict.fromkeys([*RESERVED, *common])))
            out.count("distinct", task.params["distinct"])
            if clashing := [word for word in RESERVED if word in common]:
                out.warn(
                    f"These words of the text are reserved, and become UNK: {', '.join(clashing)}."
                )
        out.count("size", len(vocabulary.words))
        vocabulary.write(out.file(FILE_NAME))


def _in_reading_order(rows: pa.RecordBatch) -> pa.Array:
    """Row by row, the words of the text and then those of the source."""
    if "src_words" not in rows.schema.names:
        return rows["words"].flatten().drop_null()
    both = [rows[name].cast(pa.list_(pa.string())) for name in ("words", "src_words")]
    in_turn = np.arange(2 * len(rows)).reshape(2, -1).T.ravel()
    return pa.concat_arrays(both).take(in_turn).flatten().drop_null()


def _added_up(tallies: Sequence[pa.Table]) -> pa.Table:
    """Each word once, in the order first seen, which `group_by` does not promise."""
    whole = pa.concat_tables(tallies)
    words = whole["word"].unique()
    totals = np.zeros(len(words), np.int64)
    placed = pa.table({"at": pc.index_in(whole["word"], words), "n": whole["count"]})
    for batch in placed.to_batches():
        np.add.at(totals, batch["at"].to_numpy(), batch["n"].to_numpy())
    return pa.table([words, totals], schema=_TALLY)
