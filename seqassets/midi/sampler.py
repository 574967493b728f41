"""Draw rows of tokens from a table of pieces."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from seqassets.errors import SeqassetsError, UsageError
from seqassets.midi import _core
from seqassets.midi.columns import borrow_chunks
from seqassets.midi.settings import LONGEST_ROW, SamplingSettings


class Batch:
    """The rows of one call to `Sampler.draw`."""

    def __init__(self, native: _core.Batch, settings: SamplingSettings) -> None:
        self._native = native
        self._settings = settings

    def arrays(self) -> dict[str, NDArray[np.int64]]:
        """Fresh `input_ids`, and `attention_mask` and `labels` if the architecture has them.

        They are padded on the right to the longest row, and suit `torch.from_numpy`.
        """
        has_mask, has_labels = self._settings.arch != "xl", self._settings.arch != "bert"
        names = ["input_ids", *["attention_mask"] * has_mask, *["labels"] * has_labels]
        planes = self._native.pad(has_mask, self._settings.pad_value if has_labels else None)
        return dict(zip(names, planes, strict=True))

    def lengths(self) -> NDArray[np.int32]:
        """The number of real tokens in each row."""
        return self._native.lengths()

    def windows(self) -> pa.ListArray:
        """For each row, a list of where its windows came from: one, or with `arch: xl` several.

        Each has `piece` (a row of the table), `start_bar`, `num_bars`, `tracks` (in the row's
        order), `infill` (for each of those, bit n is set if bar n is filled in), `transposition`
        and `velocity_factor`.
        """
        origins = self._native.origins()
        windows = {
            "piece": origins["piece"],
            "start_bar": origins["start_bar"],
            "num_bars": origins["num_bars"],
            "tracks": _cut_into_lists(self._native.tracks(), origins["track_count"]),
            "infill": _cut_into_lists(self._native.infill(), origins["track_count"]),
            "transposition": origins["transposition"],
            "velocity_factor": origins["velocity_factor"],
        }
        return _cut_into_lists(
            pa.record_batch(windows).to_struct_array(), self._native.window_counts()
        )


class Sampler:
    """Draws windows from pieces, which it reads in place and keeps alive.

    A row is a pure function of the pieces in their order, the settings, the epoch and the row's
    number: chunks, threads and the other rows of a call make no difference. Threads may share a
    sampler and it survives a fork, but it cannot be pickled: a spawned worker opens its own.

    Args:
        pieces: Any table with the columns of `PIECE_SCHEMA`. Opening it takes time for each chunk
            and a few bytes a piece, and reads only the notes of one trial window.
        split: Settles `is_training` where the settings leave it open.
        place: What error messages call the table, such as the name of its asset.

    Raises:
        UsageError: No window suits the settings. The message names the one to relax.
        SeqassetsError: The columns are damaged. That may show only when a piece is drawn.
    """

    def __init__(
        self,
        pieces: pa.Table,
        settings: SamplingSettings,
        *,
        split: str = "train",
        place: str = "the corpus",
    ) -> None:
        self.settings = settings
        stated = settings.is_training
        self.is_training = split == "train" if stated is None else stated
        self._place = f'the split "{split}" of {place}'
        native_settings = _core.SamplerSettings(
            encoder=settings.encoder_name,
            quantize=getattr(_core.Quantize, settings.quantize),
            num_bars=settings.num_bars,
            min_tracks=settings.min_tracks,
            max_tracks=settings.max_tracks,
            transpose=settings.transpose if self.is_training else 0,
            velocity_jitter=settings.velocity_jitter if self.is_training else 0,
            infill=settings.infill,
            max_length=LONGEST_ROW if settings.no_max_length else settings.max_length,
            fill_rows=settings.arch == "xl",
            seed=settings.seed,
        )
        with self._naming_the_place():
            self._native = _core.Sampler(borrow_chunks(pieces), native_settings)

    def draw(self, epoch: int, rows: ArrayLike, *, threads: int = 1) -> Batch:
        """The rows with these numbers, in any order. Neither they nor epochs ever run out.

        A row that finds no window to fit `max_length` in 10,000 tries raises `UsageError`.
        """
        numbers = np.asarray(rows)
        is_whole = numbers.dtype.kind in "iu" or not numbers.size
        if numbers.ndim != 1 or not is_whole or numbers.min(initial=0) < 0:
            raise UsageError("Row numbers must be a list of whole numbers, from 0.")
        if not 0 <= epoch < 1 << 64 or threads < 1:
            raise UsageError(
                f"epoch must be 0 or more and threads 1 or more: {epoch=}, {threads=}."
            )
        with self._naming_the_place():
            native = self._native.draw(
                epoch if self.is_training else 0,
                np.require(numbers, np.uint64, ["C", "A"]),
                threads,
            )
        return Batch(native, self.settings)

    @contextmanager
    def _naming_the_place(self) -> Iterator[None]:
        try:
            yield
        except _core.Damaged as error:
            raise SeqassetsError(
                f"There is damage in {self._place} ({error}). Run seqassets verify, and build "
                "it again."
            ) from None
        except UsageError as error:
            raise UsageError(f"Cannot draw from {self._place}. {error}") from None


def _cut_into_lists(values: pa.Array | NDArray[np.integer], counts: ArrayLike) -> pa.ListArray:
    offsets = np.concatenate([[0], np.cumsum(counts)]).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, values)
