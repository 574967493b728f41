from collections.abc import Iterator
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, NonNegativeInt, model_validator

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
from seqassets.stage_api.columns import exploded
from seqassets.stages.tokens.passages import Cutter

# The arrays that describe the words of so much text stay in the processor's cache.
_BYTES_AT_ONCE = 1 << 19
_OF_WHOLE_TEXT = ("input_ids", "length", "attention_mask", "token_type_ids")


class Chunk(Stage):
    """One passage of a text, in the text's place. It is `text[start:end]` of the input's row."""

    version = 1

    column: TextColumn
    size: int = Field(ge=1, le=1 << 30)
    """The most tokens in a passage, special ones aside. Without a tokenizer, characters."""
    overlap: NonNegativeInt = 0
    """How much of its end the next passage may repeat."""
    tokenizer: Pretrained | None = None
    revision: RunOnly[str | None] = None
    trust_remote_code: bool = False

    _tokenizer: PretrainedTokenizer | None = None
    _cutter: Cutter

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
        self._cutter = Cutter(self._tokenizer, self.size, self.overlap)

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
        texts = batch.rows[self.column]
        found = self._cutter.cut(texts)
        offsets = found.rows.searchsorted(np.arange(len(texts) + 1))
        for row in np.flatnonzero(np.diff(offsets) == 0).tolist():
            origin, text = batch.origins[row : row + 1], texts[row].as_py()
            out.set_aside(origin, "empty" if text.isspace() else "size_too_small", [text])

        lists = pa.ListArray.from_arrays(offsets, found.texts.cast(texts.type))
        place, done = batch.rows.schema.get_field_index(self.column), 0
        with_lists = batch.rows.set_column(place, self.column, lists)
        for rows, parents in exploded(with_lists, self.column):
            own = slice(done, done + len(rows))
            places = pa.record_batch({"start": found.starts[own], "end": found.ends[own]})
            lines = found.first_lines[own], found.last_lines[own], found.text_lines[own]
            out.write_with(Batch(batch.split, rows, batch.origins[parents]), places, lines=lines)
            done = own.stop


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
