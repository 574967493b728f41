import importlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field

from seqassets.errors import SeqassetsError
from seqassets.stages.base import Stage
from seqassets.stages.columns import real_lengths
from seqassets.stages.output import Output
from seqassets.stages.roles import Pretrained, RunOnly
from seqassets.stages.task import Task
from seqassets.store.token_columns import holds_ids, real_tokens

if TYPE_CHECKING:
    from seqassets.encoder import Encoder

MIN_COSINE = 0.999
_SAMPLE_ROWS = 4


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
        self._require_type(schema, "input_ids", holds_ids, "lists of token ids")

    def wanted_device(self) -> str:
        return self.device or "cuda"

    def prepare(self) -> None:
        self.locate("model")
        importlib.import_module("seqassets.encoder")

    def build(self, task: Task, out: Output) -> None:
        total, done, is_checked = sum(map(len, task.inputs)), 0, False

        def advance(rows: int) -> None:
            nonlocal done
            done += rows
            task.report(done / total)

        for batch in task.batches(self.batch_rows):
            done = int(batch.origins[0])
            batch = out.keep_filled(batch, "input_ids")
            if batch.rows.num_rows:
                batch = out.keep(batch, real_lengths(batch.rows, "input_ids").cast("bool"), "empty")
            if not batch.rows.num_rows:
                continue
            vectors = self._vectors(batch.rows, advance)
            if not is_checked:
                out.measure("worst_cosine", self._checked_cosine(batch.rows, vectors))
                is_checked = True
            column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
            self._warn_of_replacing(batch.rows.schema, [self.output], out)
            out.write_with(batch, pa.record_batch({self.output: column}))
            out.count("encoded", len(vectors))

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

    def _vectors(
        self, rows: pa.RecordBatch, advance: Callable[[int], None]
    ) -> NDArray[np.floating]:
        computed = self._encoder.encode(*real_tokens(rows), on_progress=advance)
        if not np.isfinite(computed).all():
            raise self._inaccurate("gave values that are not finite")
        with np.errstate(over="ignore"):
            stored: NDArray[np.floating] = computed.astype(self.dtype, copy=False)
        if not np.isfinite(stored).all():
            raise self._error(f"{self.model} gave values too large for {self.dtype}.", "dtype")
        return stored

    def _checked_cosine(self, rows: pa.RecordBatch, vectors: NDArray[np.floating]) -> float:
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
        remedy = (
            "Check the model's weights"
            if self.precision == "float32"
            else f"Raise precision: to float32 in {self._context.place}"
        )
        return SeqassetsError(f"In {self.precision}, {self.model} {fault}. {remedy}.")
