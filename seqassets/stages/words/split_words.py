from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import (
    Batch,
    Holds,
    Output,
    Stage,
    Task,
    TextColumn,
    import_extra,
    require_splits,
)
from seqassets.stage_api.columns import BATCH_BYTES, Numbers, grouped, row_bytes

PLAIN_SPLITTERS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "whitespace": lambda texts: pc.utf8_split_whitespace(pc.utf8_trim_whitespace(texts)),
    "space": lambda texts: pc.split_pattern(texts, " "),
}
"""As `str.split()`, for texts that are not blank, and as `str.split(" ")`."""

_MAX_COPIED_BYTES = 1 << 30

# spaCy keeps every word that it has seen, so it is started afresh at this many.
_MOST_WORDS = 300_000


class SplitWords(Stage):
    """One row of the input, or one sentence of it, with its `words` and any `src_words`."""

    version = 1
    batch_rows = 16_384

    column: TextColumn
    source_column: TextColumn | None = None
    splitter: Literal["spacy", "whitespace", "space"] = "spacy"
    lower: bool = False
    strip: bool | list[str] = False
    sentences: bool | str = False
    """True for every row, or the name of a column that is true in the rows to cut."""

    _split: Callable[[pa.Array], pa.Array]

    def needed_columns(self) -> list[str]:
        marker = [self.sentences] if isinstance(self.sentences, str) else []
        return [*super().needed_columns(), *marker]

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if isinstance(self.sentences, str):
            Holds("true or false", pa.types.is_boolean).check(schema, self.sentences)
        if isinstance(self.strip, list):
            require_splits("strip", self.strip, splits)

    def prepare(self) -> None:
        self._split = PLAIN_SPLITTERS.get(self.splitter) or SpacySplitter()

    def build(self, task: Task, out: Output) -> None:
        # Each sentence gets a copy of every column.
        used = None if self.sentences else list(self._columns.values())
        for batch in task.batches(self.batch_rows, used):
            for column in self._columns.values():
                batch = out.keep(batch, pc.not_equal(self._text(batch, column), ""), "empty")
            if not batch.rows.num_rows:
                continue
            added = pa.record_batch(
                {new: self._words(batch, old) for new, old in self._columns.items()}
            )
            out.count("words", len(added["words"].flatten()))
            if self.sentences:
                self._write_sentences(batch, added, out)
            else:
                out.add_columns(batch, added)

    def _write_sentences(self, batch: Batch, added: pa.RecordBatch, out: Output) -> None:
        """Each sentence gets a copy of its row's other columns, so they go out a few at a time."""
        words, parents = _sentences(added["words"], self._is_story(batch))
        # `out` takes away what `drop:` names, so only the names are needed.
        unused = {*self.drop, "words"}
        rows, added = (_blanked(part, unused) for part in (batch.rows, added))
        sizes = row_bytes(rows) + row_bytes(added)
        copied = np.bincount(parents, minlength=len(rows)) * sizes
        if copied.max() > _MAX_COPIED_BYTES:
            out.refuse(
                batch.origins[copied.argmax()],
                f"a copy of this row for each sentence takes {copied.max() / 2**30:.1f} GB, "
                f"over the limit of 1 GB. Leave its text out with drop: [{self.column}].",
            )
        for _, some in grouped(np.cumsum(sizes[parents]) // BATCH_BYTES):
            own = parents[some]
            columns = added.take(own).set_column(0, "words", words.take(some))
            out.add_columns(Batch(batch.split, rows.take(own), batch.origins[own]), columns)

    @property
    def _columns(self) -> dict[str, str]:
        source = {"src_words": self.source_column} if self.source_column else {}
        return {"words": self.column, **source}

    def _is_story(self, batch: Batch) -> pa.Array:
        if isinstance(self.sentences, str):
            return batch.rows[self.sentences].cast(pa.bool_()).fill_null(False)
        return pa.repeat(self.sentences, batch.rows.num_rows)

    def _text(self, batch: Batch, column: str) -> pa.Array:
        texts = batch.rows[column].cast(pa.string())
        stripped = batch.split in self.strip if isinstance(self.strip, list) else self.strip
        if stripped or self.splitter == "whitespace":
            return pc.utf8_trim_whitespace(texts)
        if self.sentences:
            # Space after the last full stop would become a sentence of its own.
            return pc.if_else(self._is_story(batch), pc.utf8_trim_whitespace(texts), texts)
        return texts

    def _words(self, batch: Batch, column: str) -> pa.Array:
        texts = self._text(batch, column)
        return self._split(lowered(texts) if self.lower else texts)


def _blanked(rows: pa.RecordBatch, names: set[str]) -> pa.RecordBatch:
    for index, name in enumerate(rows.schema.names):
        if name in names:
            rows = rows.set_column(index, name, pa.nulls(len(rows)))
    return rows


class SpacySplitter:
    """spaCy's blank English tokenizer."""

    def __init__(self) -> None:
        self._spacy = import_extra("spacy", "text")
        self._tokenizer = self._new_tokenizer()

    def __call__(self, texts: pa.Array) -> pa.Array:
        if len(self._tokenizer.vocab) > _MOST_WORDS:
            self._tokenizer = self._new_tokenizer()
        tokenizer, spelling = self._tokenizer, [self._spacy.attrs.ORTH]
        # Sources repeat from row to row, and hashes spare a Python object for each word.
        distinct = texts.dictionary_encode()
        rows = [tokenizer(text).to_array(spelling) for text in distinct.dictionary.to_pylist()]
        hashes = pa.array(np.concatenate(rows).ravel()).dictionary_encode()
        words = [tokenizer.vocab.strings[key] for key in hashes.dictionary.to_pylist()]
        offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        lists = pa.ListArray.from_arrays(offsets, pa.array(words, pa.string()).take(hashes.indices))
        return lists.take(distinct.indices)

    def _new_tokenizer(self) -> Any:
        tokenizer = self._spacy.blank("en").tokenizer
        tokenizer.max_cache_size = _MOST_WORDS
        return tokenizer


def lowered(texts: pa.Array) -> pa.Array:
    """As `str.lower()`, from which Arrow's own differs on a few letters, such as a final sigma."""
    others = pc.invert(pc.string_is_ascii(texts))
    exact = pa.array([text.lower() for text in texts.filter(others).to_pylist()], texts.type)
    return pc.replace_with_mask(pc.ascii_lower(texts), others, exact)


def _sentences(words: pa.Array, chosen: pa.Array) -> tuple[pa.Array, Numbers]:
    """Cut the chosen rows after each run of full stops. Also gives each new row's old number."""
    items, rows = words.flatten(), pc.list_parent_indices(words).to_numpy()
    stops = pc.and_(pc.equal(items, "."), chosen.take(rows)).to_numpy(zero_copy_only=False)
    begins = np.diff(rows, prepend=-1) != 0
    begins[1:] |= stops[:-1] & ~stops[1:]
    starts = np.flatnonzero(begins)
    offsets = np.append(starts, len(items)).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, items), rows[starts]
