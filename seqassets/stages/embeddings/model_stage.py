"""What `embed` and `classify` share: giving a model each distinct row once.

Samples of each shard are compared with the stock model, or with kernels that have matched it, and
float32 takes over if they are off.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.encoder.accuracy import is_rounding
from seqassets.encoder.base import BaseEncoder, Floats
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.kept import KeptEncoder, PassedCheck, keep
from seqassets.encoder.records import Record, machine_kind
from seqassets.stage_api import Batch, Output, SeqassetsError, Task
from seqassets.stage_api.columns import Hashes, Numbers, real_lengths
from seqassets.stages.embeddings.model_inputs import READ_COLUMNS, keys_of, tokens_of
from seqassets.stages.embeddings.model_run import ModelRun
from seqassets.stages.embeddings.stored_results import RepeatedRows, ReusingModel
from seqassets.stages.embeddings.token_vectors import (
    all_vectors,
    repeated_token_vectors,
    small_batches,
)

Results = NDArray[np.floating]
"""For each row, the numbers that are stored of it."""
Check = tuple[str, Numbers, Callable[[], Floats]]
"""A kind of row, the sample of that kind, and what gives the sample's expected output."""

SAMPLE_ROWS = 4
# The stock model takes seconds over a row of a few thousand tokens, so fewer of those are checked.
_LONG_ROW, _SAMPLE_OF_LONG_ROWS = 512, 2

# Release 0.1.0 left the buffers of a model's own code unset. Its keys lack this mark.
_TRUSTED_CODE = 1 << 62

_CHECKED_EARLIER = "Checked against these kernels in float32, which have matched the stock model."


class Verdict(NamedTuple):
    """How far a sample is from the stock model's output."""

    measures: dict[str, float]
    fault: str | None
    """If it is too far: what the model did, and the remedy should that happen in float32."""


class Window(NamedTuple):
    batch: Batch
    keys: Hashes
    tokens: TokenRows
    """Of the rows that repeat no earlier row of the shard. The next two are of these as well."""
    is_copied: NDArray[np.bool_]
    copies: Results | None
    """The results that the published version has."""
    copied_measures: list[dict[str, float]] | None
    """What the checks of its shards found, if that holds for copies of their rows."""


@dataclass
class ShardChecks:
    """What the checks have found out so far about the shard in the making."""

    loaded: BaseEncoder | None = None
    """None until a row needs the model."""
    needs_float32: bool = False
    unchecked: set[str] = field(default_factory=lambda: {"new", "copied"})
    takes_copies: bool = True
    measures: dict[str, float] = field(default_factory=dict)

    @property
    def encoder(self) -> BaseEncoder:
        assert self.loaded
        return self.loaded.in_float32() if self.needs_float32 else self.loaded

    def record(self, *found: dict[str, float]) -> None:
        """Keep the worst of each figure."""
        for measures in found:
            for name, value in measures.items():
                worse = min if name == "worst_cosine" else max
                self.measures[name] = worse(value, self.measures.get(name, value))


class ModelStage(ReusingModel):
    """A subclass says what the model is given, what is stored, and how accurate that must be."""

    multithreaded = True
    batch_rows = 8192

    _other_output: ClassVar[str]
    """A value of `output` to suggest, where the default would replace a column."""
    _passed: PassedCheck | None = None
    """The check of the native kernels that the cache holds."""
    _may_keep: bool = True

    def _results(self, computed: Floats) -> Results:
        """What is stored of the encoder's output."""
        raise NotImplementedError

    def _judge(self, found: Results, expected: Floats, window: Results, exact: bool) -> Verdict:
        """Compare a sample of a window with the stock model's output. `exact` means in float32."""
        raise NotImplementedError

    def _column_names(self, output: str) -> list[str]:
        """The columns of the results, under this value of the setting `output`."""
        raise NotImplementedError

    def _to_columns(self, results: Results) -> list[pa.Array]:
        raise NotImplementedError

    def _from_columns(self, columns: list[pa.Array]) -> Results:
        raise NotImplementedError

    def _model_input(self, rows: pa.RecordBatch, out: Output | None = None) -> TokenRows:
        """What the model is given for these rows. `out` is told how that differs from their ids."""
        return tokens_of(rows)

    def _compute(self, run: ModelRun, tokens: TokenRows) -> Floats:
        """The model's output for one or more rows."""
        return run.pooled(tokens)

    def _model_rows(self, tokens: TokenRows) -> int:
        """How many rows the encoder is given for these."""
        return len(tokens.lengths)

    def _empty_length(self, rows: pa.RecordBatch) -> int | Numbers:
        """The length at which each row has no token to give a result."""
        return 0

    def _is_per_token(self) -> bool:
        """Whether the results are the ragged ones of `token_vectors`."""
        return False

    def _key_mark(self, tokens: TokenRows) -> int | Numbers:
        """See `keys_of`."""
        return 0

    def _repeats(self, keys: Hashes, out: Output) -> AbstractContextManager[RepeatedRows]:
        if self._is_per_token():
            return repeated_token_vectors(keys, out.temporary_file)
        return nullcontext(RepeatedRows(keys, out.temporary_file))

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
        keys = np.concatenate([self._keys(batch.rows, out) for batch in self._batches(task)])
        shard, total = ShardChecks(), task.row_count
        out.count("encoded", 0)
        # While the model works on one window, a second thread finishes the last and reads the next.
        with self._repeats(keys, out) as repeats, ThreadPoolExecutor(1) as other_thread:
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
        if isinstance(shard.loaded, KeptEncoder):
            out.note(_CHECKED_EARLIER)
        if shard.loaded:
            if shard.encoder is not shard.loaded:
                out.note(f"Where {self.precision} was not accurate enough, float32 took its place.")
            for warning in (*shard.loaded.notes, *shard.encoder.notes):
                out.warn(warning)
        self._timer.report(out)

    def _batches(self, task: Task) -> Iterator[Batch]:
        # Progress follows the model, and not the reading, which runs ahead of it.
        for batch in Task(task.inputs).batches(self.batch_rows, READ_COLUMNS):
            if self._is_per_token():
                yield from small_batches(batch, self._facts.width)
            else:
                yield batch

    def _keys(self, rows: pa.RecordBatch, out: Output) -> Hashes:
        self._check_rows(rows, out)
        tokens = self._model_input(rows, out)
        return keys_of(tokens, self._key_mark(tokens) + _TRUSTED_CODE * self.trust_remote_code)

    def _windows(
        self, task: Task, out: Output, keys: Hashes, repeats: RepeatedRows
    ) -> Iterator[Window]:
        published, code, output, measures = self._rows_to_copy(task)
        for whole in self._batches(task):
            batch = out.keep_filled(whole, "input_ids")
            if batch.rows.num_rows:
                lengths = real_lengths(batch.rows, "input_ids").to_numpy()
                batch = out.keep(batch, lengths > self._empty_length(batch.rows), "empty")
            if not batch.rows.num_rows:
                continue
            own_keys = keys[batch.origins]
            firsts = np.flatnonzero(repeats.is_first(batch.origins))
            tokens = self._model_input(batch.rows).take(firsts)
            if not self._facts.token_types:
                tokens = tokens._replace(types=None)
            found, copies = published.find(own_keys[firsts]), None
            # Release 0.1.0 keyed a row by its ids alone, which was right unless buffers were unset.
            if code == "1" and not self._facts.computes_buffers and (found < 0).any():
                found = np.maximum(found, published.find(keys_of(tokens, self._key_mark(tokens))))
            if (is_copied := found >= 0).any():
                names = self._column_names(output)
                copies = self._from_columns([published.take(found[is_copied], n) for n in names])
            yield Window(batch, own_keys, tokens, is_copied, copies, measures)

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
        checks = self._start_checks(window, groups, shard, other_thread)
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
                shard.needs_float32 = True
                if kind == "copied":
                    shard.takes_copies, encoded = False, encoded + len(rows)
                results[rows] = self._encode(window, rows, shard, report)
                verdict = self._judge(results[sample], expected, results, True)
            if verdict.fault:
                raise SeqassetsError(f"In float32, {self.model} {verdict.fault}.")
            shard.record(verdict.measures)
            if self._may_keep and not isinstance(shard.loaded, KeptEncoder):
                is_as_computed = exact and kind == "new" and results.dtype == np.float32
                computed = results[sample] if is_as_computed else None
                self._keep_check(window.tokens.take(sample), computed, expected, results)
            # A few rows say little of the others, so the next window is checked as well.
            if len(rows) >= SAMPLE_ROWS:
                shard.unchecked.remove(kind)
        report(window.batch.origins[-1] + 1)
        return results, encoded

    def _start_checks(
        self, window: Window, groups: dict[str, Numbers], shard: ShardChecks, other_thread: Executor
    ) -> list[Check]:
        """The checks that are due. The model is loaded here, if there are any."""
        if not len(groups["new"]) and window.copied_measures is not None:
            shard.record(*window.copied_measures)
            return []
        tokens, checks = window.tokens, list[Check]()
        samples = {
            kind: _sample(tokens.lengths, rows)
            for kind, rows in groups.items()
            if len(rows) and kind in shard.unchecked
        }
        if samples:
            shard.loaded = self._encoder_for(tokens.take(np.concatenate([*samples.values()])))
        for kind, sample in samples.items():
            encoder = shard.loaded
            assert encoder
            is_kept = isinstance(encoder, KeptEncoder)
            if is_kept and self._passed:
                shard.record(self._passed.measures)
            if is_kept and kind == "new" and encoder.precision == "float32":
                # The kernels would only repeat their own arithmetic, which short rows do cheaply.
                sample = _sample(tokens.lengths, groups[kind], spares_long_rows=True)
            expect = partial(
                self._compute, ModelRun(encoder, is_reference=True), tokens.take(sample)
            )
            # The stock model takes all of the processor's cores, so only a GPU can work meanwhile.
            must_wait = encoder.device == "cpu" and not is_kept
            checks.append(
                (kind, sample, expect if must_wait else other_thread.submit(expect).result)
            )
        return checks

    def _encoder_for(self, sample: TokenRows) -> BaseEncoder:
        """The stock model is loaded only if no kept check holds for such rows."""
        if "_encoder" not in vars(self) and self._kept and self._passed:
            if self._passed.covers(sample):
                return self._kept
            del self._kept  # Its weights would take memory beside the stock model's.
        return self._encoder

    def _keep_check(
        self, sample: TokenRows, computed: Floats | None, expected: Floats, window: Results
    ) -> None:
        """Spare later builds the stock model, if the kernels alone give its output in float32.

        `computed` is what they have given for the sample, if that is at hand.
        """
        if (earlier := self._passed) and earlier.covers(sample):
            return
        parts, record = self._encoder.native_parts(), self._kernels_record
        self._may_keep = parts is not None and record.key is not None
        if not (parts and self._may_keep):
            return
        with self._timer.running():
            if computed is None or parts.model.head:
                alone = KeptEncoder(parts._replace(precision="float32"), self._facts, self.model)
                computed = self._compute(ModelRun(alone, is_reference=True), sample)
            self._may_keep = is_rounding(
                all_vectors(computed).reshape(1, -1), all_vectors(expected).reshape(1, -1)
            )
            if not self._may_keep:
                return
            measures = self._judge(self._results(computed), expected, window, True).measures
            self._passed = PassedCheck.of(sample, measures, earlier)
            keep(record, self._folder(), parts, self._passed)
        self._timer.will_not_recur()

    @cached_property
    def _kept(self) -> KeptEncoder | None:
        with self._timer.running():
            kept = KeptEncoder.open(self._kernels_record, self._folder(), self._facts, self.model)
        self._passed = kept.check if kept else None
        return kept

    @cached_property
    def _kernels_record(self) -> Record:
        machine = machine_kind()
        return self._record("kernels", machine) if machine else Record(None)

    def _encode(
        self, window: Window, rows: Numbers, shard: ShardChecks, report: Callable[[float], None]
    ) -> Results:
        if not len(rows):
            return self._results(np.empty((0, self._facts.width), np.float32))
        origins, tokens = window.batch.origins, window.tokens.take(rows)
        done, total = float(origins[0]), self._model_rows(tokens)

        def advance(count: int) -> None:
            nonlocal done
            done += count * len(origins) / total
            report(done)

        computed = self._compute(ModelRun(shard.encoder, advance), tokens)
        if np.isfinite(all_vectors(computed)).all():
            return self._results(computed)
        if shard.encoder.precision == "float32":
            raise SeqassetsError(
                f"In float32, {self.model} gave values that are not finite. Check its weights."
            )
        shard.needs_float32 = True
        return self._encode(window, rows, shard, report)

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


def _sample(lengths: Numbers, candidates: Numbers, *, spares_long_rows: bool = False) -> Numbers:
    """A few of the candidates, from the shortest to the longest, or else the shortest ones."""
    lengths = lengths[candidates]
    are_long = np.median(lengths) > _LONG_ROW
    count = _SAMPLE_OF_LONG_ROWS if are_long else SAMPLE_ROWS
    last = (min(count, len(lengths)) if are_long and spares_long_rows else len(lengths)) - 1
    places = np.linspace(0, last, count).astype(int)
    return np.unique(candidates[np.argsort(lengths, kind="stable")[places]])
