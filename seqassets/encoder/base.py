"""What every encoder tells of its model, and does around its forward pass. It needs no torch."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqassets.encoder.batches import Integers, TokenRows
from seqassets.errors import SeqassetsError

Precision = Literal["float32", "bfloat16", "float16"]
Floats = NDArray[np.float32]
Results = Generator[tuple[Integers, Floats], None, None]
"""Each batch's rows, and their pooled states, or else their tokens' states end to end."""


class ModelFacts(NamedTuple):
    """What a model takes and gives. Every value can be written as JSON."""

    width: int
    vocab_size: int
    max_length: int | None
    """None for a model with no limit on positions."""
    first_position: int
    token_types: int
    eos_id: int | None
    labels: list[str]
    """Of a classifier: the name of each output."""
    problem_type: str | None
    computes_buffers: bool
    """Whether the model comes with code of its own, and has buffers that are not saved."""

    def check_rows(self, rows: TokenRows, name: str) -> None:
        """Refuse rows that the model cannot take. Messages call it `name`."""
        lengths, tokens = rows.lengths, slice(rows.offsets[0], rows.offsets[-1])
        if not len(lengths):
            return
        if lengths.min() < 1:
            raise SeqassetsError(
                f"A row has no tokens, so the model {name} can give it no vector. "
                "Drop empty rows with a filter stage."
            )
        if self.max_length is not None and lengths.max() > self.max_length:
            raise SeqassetsError(
                f"A row has {lengths.max()} tokens, but the model {name} takes at most "
                f"{self.max_length}. Set max_length: {self.max_length} on the tokenize stage to "
                "cut such rows. For embed, long: windows reads them whole."
            )
        if (token := _outside(rows.ids[tokens], self.vocab_size)) is not None:
            raise SeqassetsError(
                f"A row has the token id {token}, but the model {name} has a vocabulary "
                f"of {self.vocab_size} (ids 0 to {self.vocab_size - 1}). Set tokenizer: on "
                "the tokenize stage to the tokenizer that belongs to this model."
            )
        kind = None if rows.types is None else _outside(rows.types[tokens], self.token_types)
        if kind is not None:
            raise SeqassetsError(
                f"A row has {kind} in token_type_ids, but the model {name} knows only "
                f"{self.token_types} type(s), from 0. Drop that column in an earlier stage."
            )


def _outside(values: Integers, count: int) -> int | None:
    ends = int(values.max()), int(values.min())
    return next((value for value in ends if not 0 <= value < count), None)


class BaseEncoder:
    """A model, run without padding. Row `i` is `ids[offsets[i]:offsets[i + 1]]`.

    `description` says where and how the model runs, and `notes` what the user should be warned of.
    """

    facts: ModelFacts
    device: str
    precision: Precision
    description: str
    notes: list[str]
    _name: str
    _normalize: bool

    def encode(
        self,
        ids: Integers,
        offsets: Integers,
        on_progress: Callable[[int], None] | None = None,
        types: Integers | None = None,
    ) -> Floats:
        """Vectors [rows, width] in input order. `on_progress` gets each batch's count of rows."""
        tokens = TokenRows(ids, offsets.astype(np.int64, copy=False), types)
        vectors = np.empty((len(tokens.lengths), self.facts.width), np.float32)
        with closing(self._every_batch(tokens, on_progress, pools=True)) as results:
            for done, found in results:
                vectors[done] = found
        return self._finished(vectors)

    def states(
        self,
        tokens: TokenRows,
        on_progress: Callable[[int], None] | None = None,
        *,
        expected: bool = False,
    ) -> Iterator[tuple[int, Floats]]:
        """Each row's number and its hidden states [tokens, width], in any order, never normalized.

        The encoder must have no head. With `expected`, they come as that method's vectors do.
        """
        lengths, singles = tokens.lengths, np.arange(len(tokens.lengths))[:, None]
        results = (
            ((row, self._reference_vectors(tokens.take(row), False)) for row in singles)
            if expected
            else self._every_batch(tokens, on_progress, pools=False)
        )
        with closing(results):
            for done, found in results:
                ends = lengths[done].cumsum()
                if len(found) != ends[-1]:
                    raise SeqassetsError(
                        f"The model {self._name} does not give a state for each token. Set "
                        "pooling: mean, and no long: windows."
                    )
                yield from zip(done.tolist(), np.split(found, ends[:-1]), strict=True)

    def expected(self, ids: Integers, offsets: Integers, types: Integers | None = None) -> Floats:
        """What `encode` should give for one or more rows: a row at a time, in float32."""
        tokens = TokenRows(ids, offsets.astype(np.int64, copy=False), types)
        return self._finished(self._reference_vectors(tokens, True))

    def in_float32(self) -> "BaseEncoder":
        """This encoder if it computes in float32, and otherwise one that does."""
        raise NotImplementedError

    def _every_batch(
        self, tokens: TokenRows, on_progress: Callable[[int], None] | None, *, pools: bool
    ) -> Results:
        self.facts.check_rows(tokens, self._name)
        waiting = np.ones(len(tokens.lengths), np.bool_)
        while len(rows := np.flatnonzero(waiting)):
            with closing(self._batches(tokens, rows, pools)) as results:
                for done, found in results:
                    waiting[done] = False
                    yield done, found
                    if on_progress:
                        on_progress(len(done))

    def _batches(self, tokens: TokenRows, rows: Integers, pools: bool) -> Results:
        """If it ends before all of `rows` are done, it is asked again for the others."""
        raise NotImplementedError

    def _reference_vectors(self, tokens: TokenRows, pools: bool) -> Floats:
        raise NotImplementedError

    def _finished(self, vectors: Floats) -> Floats:
        return unit_length(vectors) if self._normalize else vectors


def unit_length(vectors: Floats) -> Floats:
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return vectors


def first_line(error: Exception) -> str:
    """The first line of another library's error, as a sentence."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(". ") + "."
