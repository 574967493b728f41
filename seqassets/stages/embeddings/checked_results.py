"""Encoding a shard while comparing samples with the stock model, in float32 if need be."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api import Batch, SeqassetsError
from seqassets.stage_api.columns import Hashes, Numbers
from seqassets.stages.embeddings.loaded_model import LoadedModel
from seqassets.stages.embeddings.model_inputs import Tokens

if TYPE_CHECKING:
    from seqassets.encoder import Encoder


Results = NDArray[np.floating]
"""For each row, the numbers that are stored of it."""
Floats = NDArray[np.float32]

SAMPLE_ROWS = 4
# The stock model takes seconds over a row of a few thousand tokens, so fewer of those are checked.
_LONG_ROW, _SAMPLE_OF_LONG_ROWS = 512, 2


class Verdict(NamedTuple):
    """How far a sample is from the stock model's output."""

    measures: dict[str, float]
    fault: str | None
    """If it is too far: what the model did, and the remedy should that happen in float32."""


class Window(NamedTuple):
    batch: Batch
    keys: Hashes
    tokens: Tokens
    """Of the rows that repeat no earlier row of the shard. The next two are of these as well."""
    is_copied: NDArray[np.bool_]
    copies: Results | None
    """The results that the published version has."""


@dataclass
class ShardChecks:
    """What the checks have found out so far about the shard in the making."""

    encoder: "Encoder"
    """It gives way to one in float32 once a result is inaccurate."""
    unchecked: set[str] = field(default_factory=lambda: {"new", "copied"})
    takes_copies: bool = True
    measures: dict[str, float] = field(default_factory=dict)


class CheckedModel(LoadedModel):
    """A subclass says what is stored of the model's output, and how accurate that must be."""

    def _results(self, computed: Floats) -> Results:
        """What is stored of the encoder's output."""
        raise NotImplementedError

    def _judge(self, found: Results, expected: Floats, window: Results, exact: bool) -> Verdict:
        """Compare a sample of a window with the stock model's output. `exact` means in float32."""
        raise NotImplementedError

    def _checked_results(
        self,
        window: Window,
        shard: ShardChecks,
        other_thread: Executor,
        report: Callable[[float], None],
    ) -> tuple[Results, int]:
        """The results for `window.tokens`, and how many of them went through the model."""
        is_copied = window.is_copied & shard.takes_copies
        groups = {"new": np.flatnonzero(~is_copied), "copied": np.flatnonzero(is_copied)}
        checks = []
        for kind, rows in groups.items():
            if len(rows) and kind in shard.unchecked:
                sample = _sample(window.tokens.lengths, rows)
                expect = partial(self._encoder.expected, *window.tokens.take(sample))
                # The stock model runs on the processor's cores, so only a GPU can work meanwhile.
                on_cpu = self._encoder.device == "cpu"
                checks.append(
                    (kind, sample, expect if on_cpu else other_thread.submit(expect).result)
                )
        new = self._encode(window, groups["new"], shard, report)
        results, encoded = np.empty((len(is_copied), new.shape[1]), new.dtype), len(new)
        results[groups["new"]] = new
        if is_copied.any():
            results[is_copied] = window.copies
        for kind, sample, get_expected in checks:
            rows, expected = groups[kind], get_expected()
            exact = (shard.encoder.precision if kind == "new" else self.precision) == "float32"
            verdict = self._judge(results[sample], expected, results, exact)
            if verdict.fault and not (exact and kind == "new"):
                shard.encoder = self._in_float32
                if kind == "copied":
                    shard.takes_copies, encoded = False, encoded + len(rows)
                results[rows] = self._encode(window, rows, shard, report)
                verdict = self._judge(results[sample], expected, results, True)
            if verdict.fault:
                raise SeqassetsError(f"In float32, {self.model} {verdict.fault}.")
            for name, value in verdict.measures.items():
                worse = min if name == "worst_cosine" else max
                shard.measures[name] = worse(value, shard.measures.get(name, value))
            # A few rows say little of the others, so the next window is checked as well.
            if len(rows) >= SAMPLE_ROWS:
                shard.unchecked.remove(kind)
        report(window.batch.origins[-1] + 1)
        return results, encoded

    def _encode(
        self, window: Window, rows: Numbers, shard: ShardChecks, report: Callable[[float], None]
    ) -> Results:
        origins = window.batch.origins
        done = float(origins[0])

        def advance(count: int) -> None:
            nonlocal done
            done += count * len(origins) / len(rows)
            report(done)

        ids, offsets, types = window.tokens.take(rows)
        computed = shard.encoder.encode(ids, offsets, on_progress=advance, types=types)
        if np.isfinite(computed).all():
            return self._results(computed)
        if shard.encoder.precision == "float32":
            raise SeqassetsError(
                f"In float32, {self.model} gave values that are not finite. Check its weights."
            )
        shard.encoder = self._in_float32
        return self._encode(window, rows, shard, report)


def _sample(lengths: Numbers, candidates: Numbers) -> Numbers:
    """A few of the candidates, from the shortest to the longest."""
    lengths = lengths[candidates]
    count = _SAMPLE_OF_LONG_ROWS if np.median(lengths) > _LONG_ROW else SAMPLE_ROWS
    places = np.linspace(0, len(lengths) - 1, count).astype(int)
    return np.unique(candidates[np.argsort(lengths, kind="stable")[places]])
