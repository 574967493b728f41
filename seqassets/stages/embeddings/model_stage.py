"""What `embed` and `classify` share: loading a model, and giving it each distinct row once."""

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import field_validator

from seqassets.stage_api import (
    Batch,
    Output,
    Pretrained,
    Published,
    RunOnly,
    SeqassetsError,
    Stage,
    StoredTokenizer,
    Task,
    UsageError,
    find_tokenizer,
    resource_identity,
    suggest,
    usual_files,
)
from seqassets.stage_api.columns import TOKEN_IDS, Hashes, Numbers, TokenInfo, real_lengths
from seqassets.stages.embeddings.model_inputs import (
    TYPES,
    Tokens,
    keys_of,
    refuse_packed_rows,
    tokens_of,
)
from seqassets.stages.embeddings.repeats import RepeatedRows
from seqassets.stages.embeddings.vocabularies import (
    VocabularyCheck,
    load_own_tokenizer,
    refuse_other_size,
)

if TYPE_CHECKING:
    from seqassets.encoder import Encoder
    from seqassets.store.records import Manifest, Recipe
    from seqassets.store.shards.keyed_rows import KeyedRows

Results = NDArray[np.floating]
"""For each row, the numbers that are stored of it."""
Floats = NDArray[np.float32]
Select = Callable[[Sequence[str]], Sequence[str]]

SAMPLE_ROWS = 4
# The stock model takes seconds over a row of a few thousand tokens, so fewer of those are checked.
_LONG_ROW, _SAMPLE_OF_LONG_ROWS = 512, 2
# Release 0.1.0 left the buffers of a model's own code unset. Its keys lack this mark.
_TRUSTED_CODE = 1 << 62
# Published results are copied only if these are as they were. Pooling is compared by its effect.
_DECISIVE_SETTINGS = ("subfolder", "precision", "trust_remote_code", "output", "layer", "dtype")


class Verdict(NamedTuple):
    """How far a sample is from the stock model's output."""

    measures: dict[str, float]
    fault: str | None
    """If it is too far: what the model did, and the remedy should that happen in float32."""


class _Window(NamedTuple):
    batch: Batch
    keys: Hashes
    tokens: Tokens
    """Of the rows that repeat no earlier row of the shard. The next two are of these as well."""
    is_copied: NDArray[np.bool_]
    copies: Results | None
    """The results that the published version has."""


@dataclass
class _Shard:
    """What the checks have found out so far about the shard in the making."""

    encoder: "Encoder"
    """It gives way to one in float32 once a result is inaccurate."""
    unchecked: set[str] = field(default_factory=lambda: {"new", "copied"})
    takes_copies: bool = True
    measures: dict[str, float] = field(default_factory=dict)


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
    trust_tokenizer: bool = False
    ignore_weights: list[str] = []

    _published_rows: tuple["KeyedRows", str | None] | None = None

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

    def _judge(self, found: Results, expected: Floats, window: Results, exact: bool) -> Verdict:
        """Compare a sample of a window with the stock model's output. `exact` means in float32."""
        raise NotImplementedError

    def _model_input(self, rows: pa.RecordBatch, out: Output | None = None) -> Tokens:
        """What the model is given for these rows. `out` is told how that differs from their ids."""
        return tokens_of(rows)

    def _key_mark(self) -> int:
        """See `keys_of`."""
        return 0

    def _model_files(self, names: Sequence[str]) -> Sequence[str]:
        """The files that decide the output, of those in the model's own folder."""
        return usual_files("model", names)

    def _files_to_compare(self, code: str, settings: Mapping[str, Any]) -> list[Select]:
        """Each way in which such a recipe may have picked the model's files, if it pooled alike."""
        return [self._model_files]

    def _was_accurate(self, manifest: "Manifest") -> bool:
        """Version 1 published some wrong results with a warning. They must not be copied."""
        warnings = " ".join(manifest.warnings)
        was_rounded = "of the spread between rows" in warnings and self.precision != "float32"
        lost_types = f"{TYPES} is not used" in warnings and self._encoder.reference.token_types
        return not (was_rounded or lost_types)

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

    def build(self, task: Task, out: Output) -> None:
        """A row goes through the model only if neither this shard nor the last version has it."""
        keys = []
        for rows in (rows for part in task.inputs for rows in part.batches(self.batch_rows)):
            self._check_rows(rows, out)
            mark = self._key_mark() + _TRUSTED_CODE * self.trust_remote_code
            keys.append(keys_of(self._model_input(rows, out), mark))
        repeats, total = RepeatedRows(keys, out.temporary_file), sum(map(len, task.inputs))
        shard = _Shard(self._encoder)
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
    ) -> Iterator[_Window]:
        published, code = self._rows_to_copy(task)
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
                names = self._column_names()
                copies = self._from_columns([published.take(found[is_copied], n) for n in names])
            yield _Window(batch, own_keys, tokens, is_copied, copies)

    def _rows_to_copy(self, task: Task) -> tuple["KeyedRows", str | None]:
        """The stored rows whose results hold, and the version of the stage that made them."""
        # A build that did not finish left shards that no version has.
        for recipe, params in product(self._version_1_recipes, ({"correction": 1}, {})):
            if shard := Published.of_task(self, task, params, **recipe):
                return shard.keyed_rows(self._was_accurate), "1"
        if self._published_rows is None:
            self._published_rows = task.previous, None
            if (current := task.published) and self._gave_the_same_results(current.recipe):
                self._published_rows = current.keyed_rows(self._was_accurate), current.recipe.code
        return self._published_rows

    @cached_property
    def _version_1_recipes(self) -> list[dict[str, Any]]:
        """The recipes under which version 1 of the stage gave the results that are wanted."""
        names = {*_DECISIVE_SETTINGS, "normalize", "drop"}
        others = self.model_dump(mode="json", exclude_defaults=True, include=names)
        recipes = []
        for pooling in None, "cls", "last", "model":
            settings = dict(sorted((others | ({"pooling": pooling} if pooling else {})).items()))
            recipes += [
                {"use": self._use, "code": "1", "settings": settings, "resources": {"model": model}}
                for model in self._model_identities("1", settings)
            ]
        return recipes

    def _gave_the_same_results(self, recipe: "Recipe") -> bool:
        """Whether that recipe ran this model in this way. A row's key covers the model's input."""
        if recipe.use != self._use or recipe.code not in ("1", "2"):
            return False
        for name, setting in type(self).model_fields.items():
            earlier = recipe.settings.get(name, setting.default)
            if name in _DECISIVE_SETTINGS and earlier != getattr(self, name):
                return False
        return recipe.resources["model"] in self._model_identities(recipe.code, recipe.settings)

    def _model_identities(self, code: str, settings: Mapping[str, Any]) -> set[str]:
        return {
            resource_identity(self, "model", partial(self._in_subfolder, select=select))
            for select in self._files_to_compare(code, settings)
        }

    @property
    def _use(self) -> str:
        return type(self).__name__.lower()

    def _checked_results(
        self,
        window: _Window,
        shard: _Shard,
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
        self, window: _Window, rows: Numbers, shard: _Shard, report: Callable[[float], None]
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

    def _write(self, window: _Window, firsts: Results, repeats: RepeatedRows, out: Output) -> None:
        batch, names = window.batch, self._column_names()
        is_first = repeats.is_first(batch.origins)
        repeats.remember(batch.origins[is_first], firsts)
        results = firsts
        if not is_first.all():
            results = np.empty((len(is_first), firsts.shape[1]), firsts.dtype)
            results[is_first], results[~is_first] = firsts, repeats.recall(batch.origins[~is_first])
        out.add_columns(batch, pa.record_batch(self._to_columns(results), names=names))
        if not set(names) & set(self.drop):
            out.write_keys(batch.split, window.keys)

    def _check_rows(self, rows: pa.RecordBatch, out: Output) -> None:
        """Refuse ids that the model would misread, which no comparison of results could notice."""
        reference, tokens = self._encoder.reference, tokens_of(rows)
        refuse_packed_rows(rows, reference.first_position)
        if tokens.types is not None and not reference.token_types:
            out.note(f"{self.model} has no token types, so it reads input_ids alone.")
        # A hub repository's folder is named by its commit, and its own tokenizer needs no check.
        maker = self._maker(rows)
        if not maker or self.trust_tokenizer or maker.name == f"{self.model}@{self._folder().name}":
            return
        if self._vocabulary:
            self._vocabulary.check(maker, tokens.ids)
        else:
            eos_id = getattr(self._encoder.config, "eos_token_id", None)
            refuse_other_size(maker, self.model, self._encoder.vocab_size, eos_id)

    def _maker(self, rows: pa.RecordBatch) -> StoredTokenizer | None:
        """The tokenizer that made the ids. Ids from a file name none."""
        name = TokenInfo.of(rows.schema.field("input_ids")).tokenizer
        if name not in self._makers:
            self._makers[name] = find_tokenizer(self, name)
        return self._makers[name]

    def _in_subfolder(self, names: Sequence[str], select: Select) -> list[str]:
        prefix = f"{self.subfolder}/" if self.subfolder else ""
        within = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        return [prefix + name for name in select(within)]

    def _folder(self, select: Select | None = None) -> Path:
        """The model's own folder. `select` picks files to have there only for a check."""
        pick = partial(self._in_subfolder, select=select) if select else None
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
            ignore_weights=self.ignore_weights,
            **self._encoder_options(),
        )

    @cached_property
    def _in_float32(self) -> "Encoder":
        return self._encoder.in_float32()

    @cached_property
    def _makers(self) -> dict[str | None, StoredTokenizer | None]:
        return {}

    @cached_property
    def _own_tokenizer(self) -> Any:
        locate = partial(self._folder, partial(usual_files, "tokenizer"))
        return load_own_tokenizer(locate, self.model, self.trust_remote_code)

    @cached_property
    def _vocabulary(self) -> VocabularyCheck | None:
        try:
            tokenizer = self._own_tokenizer
        except SeqassetsError as error:
            raise SeqassetsError(
                f"{error} So the ids cannot be compared with its own. If they are the model's, set "
                "this on the stage:\n  trust_tokenizer: true"
            ) from error
        return None if tokenizer is None else VocabularyCheck(self.model, tokenizer)


def _sample(lengths: Numbers, candidates: Numbers) -> Numbers:
    """A few of the candidates, from the shortest to the longest."""
    lengths = lengths[candidates]
    count = _SAMPLE_OF_LONG_ROWS if np.median(lengths) > _LONG_ROW else SAMPLE_ROWS
    places = np.linspace(0, len(lengths) - 1, count).astype(int)
    return np.unique(candidates[np.argsort(lengths, kind="stable")[places]])
