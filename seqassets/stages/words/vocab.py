import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PositiveInt, model_validator

from seqassets.stage_api import (
    File,
    Input,
    Output,
    Rows,
    SeqassetsError,
    Stage,
    StoredTokenizer,
    Task,
    digest,
)
from seqassets.stage_api.columns import WORD_COLUMNS, WORDS, Flat, TokenInfo, offsets_of

_OPEN_SUMMARIES = 1024
_TALLY = pa.schema([("word", pa.large_string()), ("count", pa.int64())])

FILE_NAME = "vocab.json"
RESERVED = ("START", "END", "UNK", "PAD")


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
        counts = map(pc.value_counts, map(_in_reading_order, part.select(WORD_COLUMNS).batches()))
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
        out.file(FILE_NAME).write_text(json.dumps(vocabulary.ids))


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


class Vocabulary:
    """Words and their ids, with the four reserved ones, as in Diffusion-LM's `vocab.json`."""

    def __init__(self, words: Sequence[str]) -> None:
        """`words` are in the order of their ids."""
        self.words = list(words)
        self.start, self.end, self.unknown, self.pad = map(self.words.index, RESERVED)

    @staticmethod
    def read(path: Path, name: str) -> "Vocabulary":
        def refusal(cause: str) -> SeqassetsError:
            return SeqassetsError(
                f"{name} is not a vocabulary: {cause}. Give one JSON object from each word to its "
                f"id, with {', '.join(RESERVED)} among the words."
            )

        try:
            ids = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise refusal(f"it is not a file of JSON ({error})") from error
        if not isinstance(ids, dict) or not all(type(number) is int for number in ids.values()):
            raise refusal("it is not one flat object of whole numbers")
        if missing := [word for word in RESERVED if word not in ids]:
            raise refusal(f"it has no {missing[0]}")
        if unused := set(range(len(ids))) - set(ids.values()):
            raise refusal(f"it has {len(ids):,} words, and none with the id {min(unused)}")
        return Vocabulary(sorted(ids, key=ids.__getitem__))

    @staticmethod
    def upstream_of(stage: Stage) -> "Vocabulary":
        """The one that a stage's `vocab` setting names."""
        if not (path := stage.locate("vocab") / FILE_NAME).exists():
            raise SeqassetsError(
                f"The stage that vocab: names writes no {FILE_NAME}.", setting="vocab"
            )
        return Vocabulary.read(path, FILE_NAME)

    @cached_property
    def info(self) -> TokenInfo:
        return TokenInfo(f"vocab:{digest(self.words)}", len(self.words), self.pad)

    def encode(self, lists: pa.Array) -> Flat:
        ids = pc.index_in(lists.flatten().cast(pa.string()), self._matchable, skip_nulls=True)
        return ids.fill_null(self.unknown).to_numpy(), offsets_of(lists)

    def as_tokenizer(self) -> StoredTokenizer:
        from tokenizers import Tokenizer, models

        return StoredTokenizer(
            name=str(self.info.tokenizer),
            definition=Tokenizer(models.WordLevel(self.ids, "UNK")).to_str(),
            encodes=False,
            vocab_size=len(self.words),
            pad_id=self.pad,
            eos_id=self.end,
            unknown_id=self.unknown,
            prefix=[self.start],
            suffix=[self.end],
        )

    @property
    def ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @cached_property
    def _matchable(self) -> pa.Array:
        # The word "END" in a text must not end its row.
        return pa.array([None if word in RESERVED else word for word in self.words], pa.string())
