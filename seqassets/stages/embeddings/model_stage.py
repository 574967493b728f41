"""What `embed` and `classify` share: giving a model each distinct row once."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import ClassVar

import numpy as np
import pyarrow as pa

from seqassets.stage_api import Output, SeqassetsError, Task
from seqassets.stage_api.columns import Hashes, real_lengths
from seqassets.stages.embeddings.checked_results import CheckedModel, Results, ShardChecks, Window
from seqassets.stages.embeddings.model_inputs import Tokens, keys_of, tokens_of
from seqassets.stages.embeddings.repeats import RepeatedRows
from seqassets.stages.embeddings.stored_results import ReusingModel

# Release 0.1.0 left the buffers of a model's own code unset. Its keys lack this mark.
_TRUSTED_CODE = 1 << 62


class ModelStage(CheckedModel, ReusingModel):
    """A subclass says what the model is given, and in which columns its results are stored."""

    multithreaded = True
    batch_rows = 8192

    _other_output: ClassVar[str]
    """A value of `output` to suggest, where the default would replace a column."""

    def _column_names(self, output: str) -> list[str]:
        """The columns of the results, under this value of the setting `output`."""
        raise NotImplementedError

    def _to_columns(self, results: Results) -> list[pa.Array]:
        raise NotImplementedError

    def _from_columns(self, columns: list[pa.Array]) -> Results:
        raise NotImplementedError

    def _model_input(self, rows: pa.RecordBatch, out: Output | None = None) -> Tokens:
        """What the model is given for these rows. `out` is told how that differs from their ids."""
        return tokens_of(rows)

    def _key_mark(self) -> int:
        """See `keys_of`."""
        return 0

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        taken = [name for name in self._column_names(self.output) if name in schema.names]
        if taken and "output" not in self.model_fields_set:
            raise SeqassetsError(
                f'The input has a column "{taken[0]}", which the model\'s result would replace. To '
                f'replace it, set output: "{self.output}". To keep both, set this on the stage:\n'
                f"  output: {self._other_output}"
            )

    def build(self, task: Task, out: Output) -> None:
        """A row goes through the model only if neither this shard nor the last version has it."""
        keys = []
        for rows in (rows for part in task.inputs for rows in part.batches(self.batch_rows)):
            self._check_rows(rows, out)
            mark = self._key_mark() + _TRUSTED_CODE * self.trust_remote_code
            keys.append(keys_of(self._model_input(rows, out), mark))
        repeats, total = RepeatedRows(keys, out.temporary_file), sum(map(len, task.inputs))
        shard = ShardChecks(self._encoder)
        out.count("encoded", 0)
        # While the model works on one window, a second thread finishes the last and reads the next.
        with ThreadPoolExecutor(1) as other_thread:
            windows = self._windows(task, out, keys, repeats)
            upcoming, written = other_thread.submit(next, windows, None), None
            while window := upcoming.result():
                upcoming = other_thread.submit(next, windows, None)
                results, encoded = self._checked_results(
                    window, shard, other_thread, lambda done: task.report(done / total)
                )
                if written:
                    written.result()
                out.count("encoded", encoded)
                if encoded:
                    out.note(f"Encoded {shard.encoder.description}.")
                written = other_thread.submit(self._write, window, results, repeats, out)
            if written:
                written.result()
        for name, value in shard.measures.items():
            out.measure(name, value)
        if shard.encoder is not self._encoder:
            out.note(f"Where {self.precision} was not accurate enough, float32 took its place.")
        for warning in (*self._encoder.notes, *shard.encoder.notes):
            out.warn(warning)

    def _windows(
        self, task: Task, out: Output, keys: Sequence[Hashes], repeats: RepeatedRows
    ) -> Iterator[Window]:
        published, code, output = self._rows_to_copy(task)
        # Release 0.1.0 keyed a row by its ids alone, which was right unless buffers were unset.
        tries_plain_keys = code == "1" and not self._encoder.computes_buffers
        # Progress follows the model, and not the reading, which runs ahead of it.
        for whole, all_keys in zip(Task(task.inputs).batches(self.batch_rows), keys, strict=True):
            batch = out.keep_filled(whole, "input_ids")
            if batch.rows.num_rows:
                batch = out.keep(batch, real_lengths(batch.rows, "input_ids").cast("bool"), "empty")
            if not batch.rows.num_rows:
                continue
            own_keys = all_keys[batch.origins - whole.origins[0]]
            firsts = np.flatnonzero(repeats.is_first(batch.origins))
            tokens = self._model_input(batch.rows).take(firsts)
            if not self._encoder.reference.token_types:
                tokens = tokens._replace(types=None)
            found, copies = published.find(own_keys[firsts]), None
            if tries_plain_keys and (found < 0).any():
                found = np.maximum(found, published.find(keys_of(tokens, self._key_mark())))
            if (is_copied := found >= 0).any():
                names = self._column_names(output)
                copies = self._from_columns([published.take(found[is_copied], n) for n in names])
            yield Window(batch, own_keys, tokens, is_copied, copies)

    def _write(self, window: Window, firsts: Results, repeats: RepeatedRows, out: Output) -> None:
        batch, names = window.batch, self._column_names(self.output)
        is_first = repeats.is_first(batch.origins)
        repeats.remember(batch.origins[is_first], firsts)
        results = firsts
        if not is_first.all():
            results = np.empty((len(is_first), firsts.shape[1]), firsts.dtype)
            results[is_first], results[~is_first] = firsts, repeats.recall(batch.origins[~is_first])
        out.add_columns(batch, pa.record_batch(self._to_columns(results), names=names))
        if not set(names) & set(self.drop):
            out.write_keys(batch.split, window.keys)
