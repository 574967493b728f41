from collections.abc import Sequence
from typing import Annotated

import numpy as np
import pyarrow as pa
from pydantic import Field, PrivateAttr, StrictInt

from seqassets.midi.columns import PIECE_SCHEMA, missing_piece_column
from seqassets.midi.encoder import TOKENIZER_PREFIX, Encoder
from seqassets.midi.sampler import Batch, Sampler
from seqassets.midi.settings import SamplingSettings
from seqassets.stage_api import (
    CheckSettings,
    Input,
    Output,
    Rows,
    RunOnly,
    SeqassetsError,
    Stage,
    Task,
    require_splits,
)
from seqassets.stage_api.columns import BATCH_BYTES, TokenInfo, unflatten

_Count = Annotated[StrictInt, Field(ge=1)]


class MidiBatches(SamplingSettings, Stage):
    """One row of a training batch: the token ids of a window of bars and tracks of one piece."""

    version = 1
    value_checks = ("vocabulary",)
    samples = True

    checks: RunOnly[CheckSettings] = CheckSettings(leakage="warn")
    """Different songs can share a few bars, so equal windows in two splits do not block."""
    batches: Annotated[dict[str, _Count], Field(min_length=1)] | None = None
    """By split, how many to store. By default, `batches_per_epoch` of each that has pieces."""

    _samplers: dict[Rows, Sampler] = PrivateAttr(default_factory=dict)

    def output_splits(self, splits: Sequence[str]) -> Sequence[str]:
        return list(self.batches or splits)

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        if name := missing_piece_column(schema):
            raise SeqassetsError(
                f'This stage needs the column "{name}" as parse_midi writes it. Put '
                "that stage before this one, and drop none of its columns."
            )

    def plan(self, input: Input) -> Sequence[Task]:
        counts = self._counts(input)
        tasks = []
        for number in range(input.shard_count):
            # Rounding up puts the batches of a small split in shard 0 first.
            dealt = {
                split: [-(-count * n // input.shard_count) for n in (number, number + 1)]
                for split, count in counts.items()
            }
            runs = {split: run for split, run in dealt.items() if run[0] < run[1]}
            inputs = [input.split(split) for split in runs]
            tasks.append(Task(inputs, {"batches": runs}) if runs else Task())
        return tasks

    def build(self, task: Task, out: Output) -> None:
        runs = {split: range(*run) for split, run in task.params["batches"].items()}
        total, done, first_origin = sum(map(len, runs.values())), 0, 0
        for pieces in task.inputs:
            sampler, waiting, size = self._sampler(pieces), [], 0
            for number in runs[pieces.split]:
                first = number * self.rows_per_batch
                batch = sampler.draw(0, np.arange(first, first + self.rows_per_batch))
                waiting.append(self._as_rows(batch, number))
                size += waiting[-1].nbytes
                out.count("tokens", batch.lengths().sum())
                if size >= BATCH_BYTES or number == runs[pieces.split][-1]:
                    rows = pa.concat_batches(waiting)
                    out.write(pieces.split, rows, _origins(rows["windows"], first_origin))
                    done, waiting, size = done + len(waiting), [], 0
                    task.report(done / total)
            first_origin += len(pieces)
        out.count("batches", total)

    def _counts(self, input: Input) -> dict[str, int]:
        filled = [split for split in input.splits if len(input.split(split))]
        require_splits("batches", list(self.batches or ()), input.splits)
        for split in self.batches or ():
            if split not in filled:
                raise SeqassetsError(
                    f'The input\'s split "{split}" has no pieces. Give it a greater share, or '
                    "leave it out here.",
                    setting="batches",
                )
        return self.batches or dict.fromkeys(filled, self.batches_per_epoch)

    def _sampler(self, pieces: Rows) -> Sampler:
        """Every shard reads a whole split, so a worker opens each only once."""
        if pieces not in self._samplers:
            table = pieces.select(PIECE_SCHEMA.names).table
            self._samplers[pieces] = Sampler(table, self, split=pieces.split, place="its input")
        return self._samplers[pieces]

    def _as_rows(self, batch: Batch, number: int) -> pa.RecordBatch:
        label_kind = np.int32 if -(1 << 31) <= self.pad_value < 1 << 31 else np.int64
        kinds: dict[str, type[np.integer]] = {
            "input_ids": np.int32,
            "attention_mask": np.int8,
            "labels": label_kind,
        }
        columns = {
            name: unflatten(ids.astype(kinds[name]).ravel(), np.arange(len(ids) + 1) * ids.shape[1])
            for name, ids in batch.arrays().items()
        }
        columns |= {
            "length": batch.lengths(),
            "batch": np.full(self.rows_per_batch, number, np.int64),
            "windows": batch.windows(),
        }
        rows, name = pa.record_batch(columns), self.encoder_name
        info = TokenInfo(TOKENIZER_PREFIX + name, Encoder(name).vocab_size, pad_id=0)
        return rows.set_column(0, info.field("input_ids", rows[0].type), rows[0])


def _origins(windows: pa.ListArray, first: int) -> pa.ListArray:
    pieces = np.asarray(windows.values.field("piece"), np.int64)
    return pa.ListArray.from_arrays(windows.offsets, pieces + first)
