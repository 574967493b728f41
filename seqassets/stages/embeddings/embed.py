import importlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from seqassets.columns.kinds import TOKEN_IDS
from seqassets.columns.ranges import Numbers
from seqassets.columns.row_hashes import Hashes, row_hashes
from seqassets.columns.tokens import real_tokens, unflatten
from seqassets.columns.values import real_lengths
from seqassets.stage_api import (
    MIN_COSINE,
    Batch,
    Output,
    Pretrained,
    RunOnly,
    SeqassetsError,
    Stage,
    Task,
)
from seqassets.stages.embeddings.repeats import RepeatedRows

if TYPE_CHECKING:
    from seqassets.encoder import Encoder

_SAMPLE_ROWS = 4


Vectors = NDArray[np.floating]


class _Window(NamedTuple):
    batch: Batch
    keys: Hashes
    new: Numbers
    """The rows that go through the model. `ids` are theirs."""
    ids: tuple[NDArray[np.integer], NDArray[np.int64]]
    copied: Numbers
    """The rows that the last version has. `copies` are their vectors."""
    copies: Vectors | None


class Embed(Stage):
    """One row of the input, with one vector pooled from a model's last hidden states."""

    version = 1
    multithreaded = True
    batch_rows = 8192
    value_checks = ("embeddings",)

    model: Pretrained
    revision: RunOnly[str | None] = None
    pooling: Literal["mean", "cls", "last"] = "mean"
    normalize: bool = False
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    dtype: Literal["float32", "float16"] = "float32"
    output: str = Field("embedding", min_length=1)
    device: RunOnly[str | None] = None
    trust_remote_code: bool = False

    def needed_columns(self) -> list[str]:
        return ["input_ids"]

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        TOKEN_IDS.check(schema, "input_ids")

    def wanted_device(self) -> str:
        return self.device or "cuda"

    def prepare(self) -> None:
        self.locate("model")
        importlib.import_module("seqassets.encoder")

    def build(self, task: Task, out: Output) -> None:
        """A row goes through the model only if neither this shard nor the last version has it."""
        keys = [_keys(rows) for part in task.inputs for rows in part.batches(self.batch_rows)]
        repeats, total = RepeatedRows(keys, out.temporary_file), sum(map(len, task.inputs))
        out.count("encoded", 0)
        has_checked_new = False
        # While the model works on one window, a second thread writes the last and reads the next.
        with ThreadPoolExecutor(1) as io_thread:
            windows = self._windows(task, out, keys, repeats)
            upcoming, written = io_thread.submit(next, windows, None), None
            while window := upcoming.result():
                upcoming = io_thread.submit(next, windows, None)
                vectors = self._vectors(window, repeats, lambda done: task.report(done / total))
                # Copies were checked when they were made, so they count only if nothing is new.
                if not has_checked_new and (len(window.new) or not written):
                    has_checked_new = len(window.new) > 0
                    rows = window.new if has_checked_new else np.arange(len(vectors))
                    cosine = self._checked_cosine(_ids(window.batch.rows).take(rows), vectors[rows])
                    out.measure("worst_cosine", cosine)
                if written:
                    written.result()
                written = io_thread.submit(self._write, window, vectors, out)
            if written:
                written.result()

    def _windows(
        self, task: Task, out: Output, keys: Sequence[Hashes], repeats: RepeatedRows
    ) -> Iterator[_Window]:
        # Progress follows the model, and not the reading, which runs ahead of it.
        for whole, all_keys in zip(Task(task.inputs).batches(self.batch_rows), keys, strict=True):
            batch = out.keep_filled(whole, "input_ids")
            if batch.rows.num_rows:
                batch = out.keep(batch, real_lengths(batch.rows, "input_ids").cast("bool"), "empty")
            if not batch.rows.num_rows:
                continue
            own_keys = all_keys[batch.origins - whole.origins[0]]
            firsts = np.flatnonzero(repeats.is_first(batch.origins))
            earlier = task.previous.find(own_keys[firsts])
            new, copied, copies = firsts[earlier < 0], firsts[earlier >= 0], None
            if len(copied):
                column = task.previous.take(earlier[earlier >= 0], self.output)
                copies = column.flatten().to_numpy().reshape(len(copied), -1)
            yield _Window(
                batch, own_keys, new, real_tokens(_ids(batch.rows).take(new)), copied, copies
            )

    def _vectors(
        self, window: _Window, repeats: RepeatedRows, report: Callable[[float], None]
    ) -> Vectors:
        origins = window.batch.origins
        done = float(origins[0])

        def advance(rows: int) -> None:
            nonlocal done
            done += rows * len(origins) / len(window.new)
            report(done)

        vectors = np.empty((len(origins), self._encoder.width), self.dtype)
        vectors[window.new] = self._stored(self._encoder.encode(*window.ids, on_progress=advance))
        if window.copies is not None:
            vectors[window.copied] = window.copies
        is_first = repeats.is_first(origins)
        repeats.remember(origins[is_first], vectors[is_first])
        if not is_first.all():
            vectors[~is_first] = repeats.recall(origins[~is_first])
        report(origins[-1] + 1)
        return vectors

    def _write(self, window: _Window, vectors: Vectors, out: Output) -> None:
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        out.add_columns(window.batch, pa.record_batch({self.output: column}))
        if self.output not in self.drop:
            out.write_keys(window.batch.split, window.keys)
        out.count("encoded", len(window.new))
        for note in list(self._encoder.notes):
            out.warn(note)

    @cached_property
    def _encoder(self) -> "Encoder":
        from seqassets.encoder import Encoder

        return Encoder.load(
            self.locate("model"),
            name=self.model,
            pooling=self.pooling,
            normalize=self.normalize,
            precision=self.precision,
            device=self.device,
            trust_remote_code=self.trust_remote_code,
        )

    def _stored(self, computed: Vectors) -> Vectors:
        if not np.isfinite(computed).all():
            raise self._inaccurate("gave values that are not finite")
        with np.errstate(over="ignore"):
            stored: Vectors = computed.astype(self.dtype, copy=False)
        if not np.isfinite(stored).all():
            raise SeqassetsError(
                f"{self.model} gave values too large for {self.dtype}.", setting="dtype"
            )
        return stored

    def _checked_cosine(self, rows: pa.RecordBatch, vectors: Vectors) -> float:
        """Compare a few rows, from the shortest to the longest, with the stock float32 model."""
        by_length = np.argsort(real_lengths(rows, "input_ids").to_numpy(), kind="stable")
        sample = np.unique(by_length[np.linspace(0, len(by_length) - 1, _SAMPLE_ROWS).astype(int)])
        ids, offsets = real_tokens(rows.take(sample))
        cosine = self._encoder.worst_cosine(ids, offsets, vectors[sample].astype(np.float32))
        if not cosine >= MIN_COSINE:
            raise self._inaccurate(
                f"gave a vector whose cosine with the plain float32 result is {cosine:.5f}, "
                f"below {MIN_COSINE}"
            )
        return cosine

    def _inaccurate(self, fault: str) -> SeqassetsError:
        is_exact = self.precision == "float32"
        remedy = "Check the model's weights" if is_exact else "Raise precision: to float32"
        return SeqassetsError(f"In {self.precision}, {self.model} {fault}. {remedy}.")


def _ids(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.select(
        [name for name in ("input_ids", "attention_mask") if name in rows.schema.names]
    )


def _keys(rows: pa.RecordBatch) -> Hashes:
    """Equal for rows that the model cannot tell apart, whatever their padding or integer type."""
    if pa.types.is_null(rows["input_ids"].type):
        return np.zeros((rows.num_rows, 2), np.uint64)
    ids, offsets = real_tokens(rows)
    plain = pa.record_batch({"ids": unflatten(ids.astype(np.int64), offsets)})
    return row_hashes(plain, ["ids"])
