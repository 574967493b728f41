from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, pairwise, repeat
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import NonNegativeInt, PositiveInt, model_validator

from seqassets.stage_api import (
    Batch,
    Output,
    Pretrained,
    PretrainedTokenizer,
    RunOnly,
    Stage,
    Task,
    TextColumn,
)
from seqassets.stage_api.columns import Numbers, exploded
from seqassets.stages.tokens.passage_cuts import CharacterTooLarge, Cutter, Span
from seqassets.stages.tokens.passage_sizes import Ruler, TokenCounter

# The arrays that describe the words of so much text stay in the processor's cache.
_BYTES_AT_ONCE = 1 << 19
_OF_WHOLE_TEXT = ("input_ids", "length", "attention_mask", "token_type_ids")


class Chunk(Stage):
    """One passage of a text, in the text's place. It is `text[start:end]` of the input's row."""

    version = 1

    column: TextColumn
    size: PositiveInt
    """The most tokens in a passage, special ones aside. Without a tokenizer, characters."""
    overlap: NonNegativeInt = 0
    """How much of its end the next passage may repeat."""
    tokenizer: Pretrained | None = None
    revision: RunOnly[str | None] = None
    trust_remote_code: bool = False

    _tokenizer: PretrainedTokenizer | None = None
    _counter: TokenCounter | None = None

    @model_validator(mode="after")
    def _leaves_room(self) -> Self:
        if self.overlap >= self.size:
            raise ValueError("overlap: leaves no room for new text. Make it less than size:")
        if self.column in ("start", "end"):
            raise ValueError(f'this stage adds "{self.column}". Rename the text in the source')
        return self

    def prepare(self) -> None:
        if self.tokenizer:
            self._tokenizer = PretrainedTokenizer(self, parses_special_tokens=False)
            self._counter = TokenCounter(self._tokenizer)

    def build(self, task: Task, out: Output) -> None:
        for batch in task.batches():
            for part in self._parts(out.keep_filled(batch, self.column)):
                self._write_passages(part, out)
        for warning in self._tokenizer.warnings if self._tokenizer else ():
            out.warn(warning)

    def _parts(self, batch: Batch) -> Iterator[Batch]:
        if not len(batch.rows):
            return
        rows = _with_room_for_places(batch.rows, self.column)
        numbers = pc.binary_length(rows[self.column]).to_numpy().cumsum() // _BYTES_AT_ONCE
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(rows)]):
            yield Batch(batch.split, rows[start:stop], batch.origins[start:stop])

    def _write_passages(self, batch: Batch, out: Output) -> None:
        column = batch.rows[self.column]
        texts = column.to_pylist()
        rulers = self._counter.rulers(column) if self._counter else repeat(Ruler())
        cutters = list(map(Cutter, texts, rulers, repeat(self.size), repeat(self.overlap)))
        spans = [list(cutter.spans()) for cutter in cutters]
        out.set_aside(batch.origins[[not own for own in spans]], "empty")
        passages = _passages(texts, spans, column.type)
        if self._counter:
            counts, offsets = self._counter.counts(passages.values), passages.offsets.to_numpy()
            too_long = np.unique(pc.list_parent_indices(passages).filter(counts > self.size))
            for row in too_long.tolist():
                known = dict(zip(spans[row], counts[offsets[row] :].data, strict=False))
                try:
                    spans[row] = self._cut_exactly(texts[row], cutters[row], known)
                except CharacterTooLarge as error:
                    spans[row] = []
                    cause = f'"{error}" has more than {self.size} tokens'
                    out.set_aside(batch.origins[row : row + 1], "size_too_small", [cause])
            if len(too_long):
                passages = _passages(texts, spans, column.type)

        starts, ends = np.array(list(chain(*spans)), np.int64).reshape(-1, 2).T
        lines, done = _lines(texts, spans), 0
        place = batch.rows.schema.get_field_index(self.column)
        for rows, parents in exploded(
            batch.rows.set_column(place, self.column, passages), self.column
        ):
            own, done = slice(done, done + len(rows)), done + len(rows)
            out.write_with(
                Batch(batch.split, rows, batch.origins[parents]),
                pa.record_batch({"start": starts[own], "end": ends[own]}),
                lines=(lines[own, 0], lines[own, 1], lines[own, 2]),
            )

    def _cut_exactly(self, text: str, cutter: Cutter, known: dict[Span, int]) -> list[Span]:
        """Cut again, since an estimate was too low. Most passages stay, so their size is known."""

        def excess(span: Span) -> int:
            assert self._counter
            count = known.get(span) or self._counter.counts([text[slice(*span)]])[0]
            return int(count) - self.size

        return list(cutter.spans(excess))


def _with_room_for_places(rows: pa.RecordBatch, column: str) -> pa.RecordBatch:
    """The input's own `start` and `end` get other names, and the whole text's ids are left out."""
    if "input_ids" in rows.schema.names:
        stale = set(_OF_WHOLE_TEXT) - {column}
        rows = rows.select([name for name in rows.schema.names if name not in stale])
    for name in {"start", "end"}.intersection(rows.schema.names):
        free = name
        while free in rows.schema.names:
            free = f"input_{free}"
        rows = rows.rename_columns({name: free})
    return rows


def _passages(texts: list[str], spans: Sequence[list[Span]], kind: pa.DataType) -> pa.Array:
    pieces = [text[start:end] for text, own in zip(texts, spans, strict=True) for start, end in own]
    return pa.ListArray.from_arrays([0, *accumulate(map(len, spans))], pa.array(pieces, kind))


def _lines(texts: list[str], spans: Sequence[list[Span]]) -> Numbers:
    """For each passage: its first and last line, and how many lines its text has."""
    found = []
    for text, own in zip(texts, spans, strict=True):
        line, place, total = 1, 0, 1 + text.count("\n")
        for start, end in own:
            line, place = line + text.count("\n", place, start), start
            found.append((line, line + text.count("\n", start, end), total))
    return np.array(found, np.int64).reshape(-1, 3)
