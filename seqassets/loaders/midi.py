"""Batches of MIDI tokens, drawn afresh from parsed pieces."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pydantic import ValidationError

from seqassets.errors import UsageError, suggest
from seqassets.loaders.runs import joined_runs, read_run
from seqassets.loaders.stepped import SteppedLoader
from seqassets.midi.columns import PIECE_SCHEMA
from seqassets.midi.encoder import Encoder
from seqassets.midi.sampler import Batch, Sampler
from seqassets.midi.settings import SamplingSettings
from seqassets.store.hashing import digest
from seqassets.store.shards.parts import PartReader
from seqassets.store.shards.row_checker import RowChecker
from seqassets.store.shards.tables import can_map, table_of

if TYPE_CHECKING:
    from seqassets.asset import Asset


class MidiBatches(SteppedLoader[dict[str, torch.Tensor]]):
    """Dicts of int64 `input_ids`, `attention_mask` and `labels`: windows of bars and tracks.

    A row is a pure function of the pieces, the settings, the epoch and the row's number, so
    threads, workers and ranks neither repeat nor change it. Each pass is the next epoch.

    Args:
        pieces: The asset of a `parse_midi` stage, or of a later one that keeps its columns.
        split: The split whose pieces are drawn from.
        threads: How many fill each batch.
        settings: Those of the stage `midi_batches`, such as `seed`, `encoder` and `batch_size`.
    """

    def __init__(
        self,
        pieces: "Asset",
        split: str = "train",
        *,
        threads: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(rank, world_size)
        if not hasattr(pieces, "arrow"):
            raise UsageError(
                f"MidiBatches reads an asset, not a {type(pieces).__name__}. Pass, say, "
                'seqassets.open("seqassets.yaml").asset("songs/splits").'
            )
        if not isinstance(split, str):
            raise UsageError(f'split is {split!r}. Give a name, such as "valid".')
        if threads < 1:
            raise UsageError(f"threads is {threads}. Give 1 or more.")
        self._snapshot, self._threads = pieces._snapshot, threads
        self._split, self._settings = split, _checked(settings)
        self._is_training = self._sampler.is_training  # Opening it refuses a corpus with no window.

    @property
    def encoder(self) -> Encoder:
        """It has the `vocab_size`, and can `decode` a row."""
        return Encoder(self._settings.encoder_name, quantize=self._settings.quantize)

    def windows(self, step: int, epoch: int | None = None) -> list[list[dict[str, Any]]]:
        """Where each of this rank's rows at a step came from, as `midi_batches` stores it."""
        if not 0 <= step < len(self):
            raise UsageError(f"An epoch has the steps 0 to {len(self) - 1}, and not {step}.")
        return list(self._draw(self.epoch if epoch is None else epoch, step).windows().to_pylist())

    def __getstate__(self) -> dict[str, Any]:
        # A worker maps the files for itself.
        state = super().__getstate__()
        return {name: state[name] for name in state.keys() - {"_sampler", "_checker"}}

    def _step_count(self, epoch: int) -> int:
        return self._settings.batches_per_epoch

    def _batch(self, epoch: int, step: int) -> dict[str, torch.Tensor]:
        arrays = self._draw(epoch, step).arrays()
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def _order_settings(self) -> dict[str, Any]:
        settings = self._settings
        parts = [file.part.content for file in self._snapshot.files_of(self._split)]
        return {
            **settings.model_dump(mode="json", exclude={"batch_size", "accum_steps", "expressive"}),
            "content": digest(parts)[:16],
            "encoder": settings.encoder_name,
            "is_training": self._is_training,
            "global_batch_size": settings.rows_per_batch * self.world_size,
        }

    def _draw(self, epoch: int, step: int) -> Batch:
        rank, ranks = self._ranks()
        count = self._settings.rows_per_batch
        first = (step * ranks + rank) * count
        batch = self._sampler.draw(epoch, np.arange(first, first + count), threads=self._threads)
        # The sampler is safe on damaged pieces, so it is enough to check those that it drew.
        # Pieces from a bucket were checked as they came.
        if not (self._snapshot.store.url or self._checker.is_finished):
            self._checker.check(np.asarray(batch.windows().values.field("piece"), np.int64))
        return batch

    @cached_property
    def _checker(self) -> RowChecker:
        return RowChecker(self._snapshot.files_of(self._split), PIECE_SCHEMA.names)

    @cached_property
    def _sampler(self) -> Sampler:
        snapshot, split = self._snapshot, self._split
        files, columns = snapshot.files_of(split), PIECE_SCHEMA.names
        if snapshot.store.url and files and can_map(files):
            # Any piece may be drawn at any step, so all are fetched, many at once.
            each = snapshot.store.storage.each
            rows = joined_runs(each(lambda f: read_run(PartReader(f, columns)), files))
        else:
            rows = snapshot.unchecked_rows(split, columns)
        # The sampler cannot pass over rows, so those with a selection are copied.
        if (table := rows.as_table()) is None:
            table = table_of(files, columns)
        return Sampler(table, self._settings, split=split, place=snapshot.asset)


def _checked(settings: dict[str, Any]) -> SamplingSettings:
    known = SamplingSettings.setting_names()
    for name in settings:
        if name not in known:
            raise UsageError(f'MidiBatches has no setting "{name}". {suggest(name, known)}')
    try:
        return SamplingSettings.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{name}={settings[str(name)]!r}: " for name in first["loc"][:1])
        problem = first["msg"].removeprefix("Value error, ")
        raise UsageError(f"MidiBatches: {where}{problem}.") from None
