"""What `embed` and `classify` share: loading a model, and giving it each distinct row once."""

import importlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import field_validator

from seqassets.columns.kinds import TOKEN_IDS
from seqassets.columns.ranges import Numbers
from seqassets.columns.row_hashes import Hashes
from seqassets.columns.tokens import TokenInfo
from seqassets.columns.values import real_lengths
from seqassets.stage_api import (
    Batch,
    Input,
    Output,
    Pretrained,
    RunOnly,
    SeqassetsError,
    Stage,
    Task,
    UsageError,
    find_tokenizer,
    suggest,
    usual_files,
)
from seqassets.stages.embeddings.model_inputs import (
    TYPES,
    Tokens,
    input_columns,
    keys_of,
    tokens_of,
)
from seqassets.stages.embeddings.repeats import RepeatedRows
from seqassets.stages.embeddings.vocabularies import VocabularyCheck

if TYPE_CHECKING:
    from seqassets.encoder import Encoder

Results = NDArray[np.floating]
"""For each row, the numbers that are stored of it."""
Floats = NDArray[np.float32]

_SAMPLE_ROWS = 4
# The stock model takes seconds over a row of a few thousand tokens, so fewer of those are checked.
_LONG_ROW, _SAMPLE_OF_LONG_ROWS = 512, 2


class _Window(NamedTuple):
    batch: Batch
    keys: Hashes
    new: Numbers
    """The rows that go through the model. `tokens` are theirs."""
    tokens: Tokens
    copied: Numbers
    """The rows that the last version has. `copies` are their results."""
    copies: Results | None


class ModelStage(Stage):
    """A subclass says what is stored of the model's output, and how accurate that must be."""

    multithreaded = True
    batch_rows = 8192

    model: Pretrained
    revision: RunOnly[str | None] = None
    subfolder: str | None = None
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    device: RunOnly[str | None] = None
    trust_remote_code: bool = False

    def _encoder_options(self) -> dict[str, Any]:
        """The arguments of `Encoder` that say what the model gives for a row."""
        raise NotImplementedError

    def _column_names(self) -> list[str]:
        raise NotImplementedError

    def _results(self, computed: Floats) -> Results:
        """What is stored of the encoder's output."""
        raise NotImplementedError

    def _to_columns(self, results: Results) -> list[pa.Array]:
        raise NotImplementedError

    def _from_columns(self, columns: list[pa.Array]) -> Results:
        raise NotImplementedError

    def _judge(self, found: Results, expected: Floats, window: Results, out: Output) -> None:
        """Record how far a sample of a window is from the stock model's output; fail if too far."""
        raise NotImplementedError

    def _own_warnings(self, rows: pa.RecordBatch) -> Iterator[str]:
        yield from ()

    def _warnings(self, rows: pa.RecordBatch) -> Iterator[str]:
        """What to tell the user about the model, and about these rows."""
        yield from [*self._encoder.notes, *self._vocabulary.warnings, *self._own_warnings(rows)]
        if "position_ids" in rows.schema.names:
            yield "The column position_ids is not used: each row is one sequence, from its start."
        if not self._encoder.reference.token_types and tokens_of(rows).types is not None:
            yield f"The column {TYPES} is not used, since {self.model} has no token types."

    @field_validator("subfolder")
    @classmethod
    def _within_the_model(cls, subfolder: str | None) -> str | None:
        path = PurePosixPath(subfolder or "")
        if path.is_absolute() or ".." in path.parts:
            raise ValueError("name a folder within the model's own, such as Geneformer-V2-104M")
        return str(path) if path.parts else None

    def needed_columns(self) -> list[str]:
        return ["input_ids"]

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        TOKEN_IDS.check(schema, "input_ids")
        if TYPES in schema.names:
            TOKEN_IDS.check(schema, TYPES)

    def wanted_device(self) -> str:
        return self.device or "cuda"

    def select_files(self, setting: str, names: Sequence[str]) -> Sequence[str]:
        if self.subfolder and f"{self.subfolder}/config.json" not in names:
            folders = [n.removesuffix("/config.json") for n in names if n.endswith("/config.json")]
            hint = suggest(self.subfolder, folders) if folders else "It has no such folders."
            raise UsageError(
                f'{self.model} has no model in a subfolder "{self.subfolder}". {hint}',
                setting="subfolder",
            )
        return self._in_subfolder(names, self._model_files)

    def prepare(self) -> None:
        self.locate("model")
        importlib.import_module("seqassets.encoder")

    def needs_whole_input(self) -> bool:
        return False

    def plan(self, input: Input) -> Sequence[Task]:
        # Release 0.1.0 ignored token types, and left the buffers of a model's own code unset. Only
        # such shards get new fingerprints, since a new `version` would encode every vector again.
        has_types = bool(input.parts()) and TYPES in input.schema.names
        params = {"correction": 1} if has_types or self.trust_remote_code else {}
        shards = map(input.shard, range(input.shard_count))
        return [Task(parts, params if parts else {}) for parts in shards]

    def build(self, task: Task, out: Output) -> None:
        """A row goes through the model only if neither this shard nor the last version has it."""
        batches = (rows for part in task.inputs for rows in part.batches(self.batch_rows))
        keys = [keys_of(rows, self.trust_remote_code) for rows in batches]
        repeats, total = RepeatedRows(keys, out.temporary_file), sum(map(len, task.inputs))
        out.count("encoded", 0)
        has_checked_new = False
        # While the model works on one window, a second thread finishes the last and reads the next.
        with ThreadPoolExecutor(1) as other_thread:
            windows = self._windows(task, out, keys, repeats)
            upcoming, written = other_thread.submit(next, windows, None), None
            while window := upcoming.result():
                upcoming = other_thread.submit(next, windows, None)
                computed = self._encode(window, lambda done: task.report(done / total))
                # Copies were checked when they were made, so they count only if nothing is new.
                checks = not has_checked_new and (len(window.new) > 0 or not written)
                has_checked_new |= len(window.new) > 0
                if written:
                    written.result()
                written = other_thread.submit(self._finish, window, computed, repeats, checks, out)
                # The check runs on the processor's cores, so only a GPU goes on meanwhile.
                if checks and self._encoder.device == "cpu":
                    written.result()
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
                found, names = earlier[earlier >= 0], self._column_names()
                copies = self._from_columns([task.previous.take(found, name) for name in names])
            tokens = tokens_of(input_columns(batch.rows).take(new))
            yield _Window(batch, own_keys, new, tokens, copied, copies)

    def _encode(self, window: _Window, report: Callable[[float], None]) -> Floats:
        origins, rows = window.batch.origins, window.batch.rows
        done = float(origins[0])

        def advance(count: int) -> None:
            nonlocal done
            done += count * len(origins) / len(window.new)
            report(done)

        self._check_tokenizer(rows)
        ids, offsets, types = self._as_the_model_takes(window.tokens)
        computed = self._encoder.encode(ids, offsets, on_progress=advance, types=types)
        report(origins[-1] + 1)
        return computed

    def _finish(
        self, window: _Window, computed: Floats, repeats: RepeatedRows, checks: bool, out: Output
    ) -> None:
        if not np.isfinite(computed).all():
            raise self._inaccurate("gave values that are not finite")
        batch, new = window.batch, self._results(computed)
        results = np.empty((len(batch.origins), new.shape[1]), new.dtype)
        results[window.new] = new
        if window.copies is not None:
            results[window.copied] = window.copies
        is_first = repeats.is_first(batch.origins)
        repeats.remember(batch.origins[is_first], results[is_first])
        if not is_first.all():
            results[~is_first] = repeats.recall(batch.origins[~is_first])
        if checks:
            rows = input_columns(batch.rows)
            sample = _sample(rows, window.new if len(new) else np.arange(len(results)))
            tokens = self._as_the_model_takes(tokens_of(rows.take(sample)))
            self._judge(results[sample], self._encoder.expected(*tokens), results[is_first], out)
        names = self._column_names()
        out.add_columns(batch, pa.record_batch(self._to_columns(results), names=names))
        if not set(names) & set(self.drop):
            out.write_keys(batch.split, window.keys)
        out.count("encoded", len(new))
        if len(new):
            out.note(f"Encoded {self._encoder.description}.")
        for warning in self._warnings(batch.rows):
            out.warn(warning)

    def _check_tokenizer(self, rows: pa.RecordBatch) -> None:
        name = TokenInfo.of(rows.schema.field("input_ids")).tokenizer
        # A hub repository's folder is named by its commit, and its own tokenizer needs no check.
        is_own = name == f"{self.model}@{self._folder().name}"
        if not is_own and (maker := find_tokenizer(self, name)):
            self._vocabulary.check(maker, tokens_of(rows).ids)

    def _as_the_model_takes(self, tokens: Tokens) -> Tokens:
        return tokens if self._encoder.reference.token_types else tokens._replace(types=None)

    def _inaccurate(self, fault: str) -> SeqassetsError:
        is_exact = self.precision == "float32"
        remedy = "Check the model's weights" if is_exact else "Raise precision: to float32"
        return SeqassetsError(f"In {self.precision}, {self.model} {fault}. {remedy}.")

    def _model_files(self, names: Sequence[str]) -> Sequence[str]:
        """The files that decide the output, of those in the model's own folder."""
        return usual_files("model", names)

    def _in_subfolder(
        self, names: Sequence[str], select: Callable[[Sequence[str]], Sequence[str]]
    ) -> list[str]:
        prefix = f"{self.subfolder}/" if self.subfolder else ""
        within = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        return [prefix + name for name in select(within)]

    def _folder(self, select: Callable[[Sequence[str]], Sequence[str]] | None = None) -> Path:
        """The model's own folder. `select` picks files to have there only for a check."""
        pick = (lambda names: self._in_subfolder(names, select)) if select else None
        return self.locate("model", pick) / (self.subfolder or "")

    @cached_property
    def _encoder(self) -> "Encoder":
        from seqassets.encoder import Encoder

        return Encoder.load(
            self._folder(),
            name=self.model,
            precision=self.precision,
            device=self.device,
            trust_remote_code=self.trust_remote_code,
            **self._encoder_options(),
        )

    @cached_property
    def _vocabulary(self) -> VocabularyCheck:
        return VocabularyCheck(
            self.model,
            self._encoder.vocab_size,
            lambda: self._folder(lambda names: usual_files("tokenizer", names)),
            self.trust_remote_code,
        )


def _sample(rows: pa.RecordBatch, candidates: Numbers) -> Numbers:
    """A few of the candidates, from the shortest to the longest."""
    lengths = real_lengths(rows, "input_ids").to_numpy()[candidates]
    count = _SAMPLE_OF_LONG_ROWS if np.median(lengths) > _LONG_ROW else _SAMPLE_ROWS
    places = np.linspace(0, len(lengths) - 1, count).astype(int)
    return np.unique(candidates[np.argsort(lengths, kind="stable")[places]])
