"""From a model to the vectors of rows: whole, or joined from windows."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqassets.encoder.base import BaseEncoder, Floats
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.windows import Windows
from seqassets.stages.embeddings.token_vectors import ragged


class ModelRun(NamedTuple):
    """An encoder at work, or with `is_reference`, giving what it is expected to."""

    encoder: BaseEncoder
    on_progress: Callable[[int], None] | None = None
    """It gets each batch's count of rows, or of windows."""
    is_reference: bool = False

    def pooled(self, tokens: TokenRows) -> Floats:
        """Each row's vector, as the encoder pools it."""
        ids, offsets, types = tokens
        if self.is_reference:
            return self.encoder.expected(ids, offsets, types)
        return self.encoder.encode(ids, offsets, on_progress=self.on_progress, types=types)

    def mean_of_windows(self, windows: Windows) -> Floats:
        sums = np.add.reduceat(self.pooled(windows.tokens), windows.firsts[:-1])
        return np.asarray(sums / np.diff(windows.firsts)[:, None], np.float32)

    def mean_of_tokens(self, windows: Windows) -> Floats:
        """Each token counts once, also where windows overlap."""
        sums = np.empty((len(windows.starts), self.encoder.facts.width))
        for number, states in self._states(windows):
            sums[number] = states.sum(axis=0, dtype=np.float64)
        counts = np.add.reduceat(windows.stops - windows.starts, windows.firsts[:-1])
        return np.asarray(np.add.reduceat(sums, windows.firsts[:-1]) / counts[:, None], np.float32)

    def of_each_token(self, windows: Windows) -> NDArray[Any]:
        states = dict(self._states(windows))
        rows = map(range, windows.firsts[:-1], windows.firsts[1:])
        return ragged([np.concatenate([states.pop(number) for number in row]) for row in rows])

    def _states(self, windows: Windows) -> Iterator[tuple[int, Floats]]:
        found = self.encoder.states(windows.tokens, self.on_progress, expected=self.is_reference)
        for number, states in found:
            yield number, states[windows.starts[number] : windows.stops[number]]
