from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import Field, model_validator

from seqassets.encoder.accuracy import is_rounding, worst_cosine, worst_error
from seqassets.encoder.base import Floats, unit_length
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.sentence_modules import SentenceModules
from seqassets.encoder.windows import Windows, in_windows
from seqassets.stage_api import MIN_COSINE, Output, SeqassetsError, usual_files
from seqassets.stage_api.columns import Numbers, is_residue_vocabulary
from seqassets.stages.embeddings.loaded_model import Select
from seqassets.stages.embeddings.model_inputs import refuse_early_padding, tokens_of
from seqassets.stages.embeddings.model_run import ModelRun
from seqassets.stages.embeddings.model_stage import (
    SAMPLE_ROWS,
    ModelStage,
    Results,
    Verdict,
)
from seqassets.stages.embeddings.sentence_inputs import SentenceInputs
from seqassets.stages.embeddings.token_vectors import (
    all_vectors,
    from_column,
    ragged,
    to_column,
)

# As a share of the spread. bfloat16 usually costs 0.02 to 0.05.
_MOST_ERROR = 0.1

_MODULE_SETTINGS = ("modules.json", "[0-9]*/config.json", "*sentence*.json")
_MODULE_WEIGHTS = ("[0-9]*/model.safetensors", "[0-9]*/pytorch_model.bin")


class Embed(ModelStage):
    """One row of the input, with a model's hidden states: pooled, or one vector a token."""

    version = 2
    value_checks = ("embeddings",)

    pooling: Literal["mean", "cls", "last", "model", "residues", "none"] | None = None
    long: Literal["windows"] | None = None
    """Read a row over the model's limit in overlapping windows. Models of residues always do."""
    prompt: str | None = None
    layer: int = -1
    normalize: bool = False
    dtype: Literal["float32", "float16"] = "float32"
    output: str = Field("embedding", min_length=1)

    _other_output: ClassVar[str] = "new_embedding"

    @model_validator(mode="after")
    def _modules_take_the_last_layer(self) -> Self:
        if self.pooling == "model" and self.layer != -1:
            raise ValueError("layer: does not go with pooling: model, which reads the last layer")
        return self

    @model_validator(mode="after")
    def _a_prompt_is_only_pooled_with_its_row(self) -> Self:
        if self.prompt and self.pooling in ("residues", "none"):
            raise ValueError(f"prompt: does not go with pooling: {self.pooling}. Leave it out")
        return self

    def _model_files(self, names: Sequence[str]) -> Sequence[str]:
        is_own = (self.pooling or self._default_pooling("modules.json" in names)) == "model"
        reads_tokenizer = is_own or self.prompt or self.long or self.pooling == "residues"
        return _files(names, modules=is_own, tokenizer=bool(reads_tokenizer))

    def _default_pooling(self, has_modules: bool) -> str:
        return "model" if has_modules and self.layer == -1 else "mean"

    def _files_to_compare(self, code: str, settings: Mapping[str, Any]) -> list[Select]:
        # The default of version 1 was the mean, for any model.
        pooling = settings.get("pooling", "mean" if code == "1" else None)
        pooling = pooling or self._default_pooling(self._modules.exist)
        if pooling == "model" and self._pooling != "model":
            return []
        earlier = self._steps(pooling, settings.get("normalize", False))
        if earlier != self._steps(self._pooling, self.normalize):
            return []
        return [partial(_files, modules=pooling == "model", tokenizer=t) for t in (False, True)]

    def _steps(self, pooling: str, normalize: bool) -> list[str]:
        """What makes a vector of the hidden states. Settings that give the same vectors agree."""
        steps = self._modules.steps() if pooling == "model" else [pooling]
        return [*steps, "Normalize"] if normalize and steps[-1] != "Normalize" else steps

    def _encoder_options(self) -> dict[str, Any]:
        pooling: Any = self._pooling
        if pooling == "model":
            pooling = self._modules.readout()._replace(skip=self._unpooled_tokens)
        elif pooling in ("residues", "none"):
            pooling = "mean"  # It is not used, since these take the states of tokens.
        return {"pooling": pooling, "layer": self.layer, "normalize": self.normalize}

    def _key_mark(self, tokens: TokenRows) -> int | Numbers:
        mark = self._unpooled_tokens << 40
        if not (is_long := self._is_windowed(tokens)).any():
            return mark
        # A model's own pooling may equal the mean on whole rows, but it joins windows otherwise.
        flag = 1 << 61 if self._pooling == "model" else 1 << 60
        return np.where(tokens.per_token(is_long), mark + flag, mark)

    def _is_per_token(self) -> bool:
        return self._pooling == "none"

    def _empty_length(self, rows: pa.RecordBatch) -> int | Numbers:
        if self._pooling != "residues":
            return 0
        openings, closings = self._inputs.special_counts(tokens_of(rows))
        return openings + closings

    def _model_input(self, rows: pa.RecordBatch, out: Output | None = None) -> TokenRows:
        if not len((tokens := tokens_of(rows)).ids):
            return tokens
        if out and self._pooling == "model" and self._modules.lowers_case():
            self._inputs.refuse_capitals(tokens, self._maker(rows))
        if out and self._is_per_token():
            refuse_early_padding(rows)
        if self._prompt:
            # A text that starts with "query: " has its prompt already. One that starts with a
            # prompt of one plain word may do so by chance, and so gets it like any other.
            once = self.prompt is None and not self._prompt.strip().isalnum()
            tokens = self._inputs.with_prompt(tokens, self._prompt, once=once)
        if windowed := np.count_nonzero(self._is_windowed(tokens)):
            if out:
                out.count("windowed", windowed)
                out.note(f"A row of over {self._window:,} tokens is read in overlapping windows.")
        elif self._limit and (too_long := np.count_nonzero(tokens.lengths > self._limit)):
            tokens = self._inputs.cut(tokens, self._limit)
            if out:
                out.count("truncated", too_long)
                out.note(f"{self.model} reads {self._limit:,} tokens of a longer row.")
        return tokens

    def _is_windowed(self, tokens: TokenRows) -> NDArray[np.bool_]:
        # With no token, the model need not be loaded.
        if not (len(tokens.ids) and self._window):
            return np.zeros(len(tokens.lengths), np.bool_)
        is_long = tokens.lengths > self._window
        return is_long & bool(is_long.any() and (self.long or self._reads_residues))

    def _in_windows(self, tokens: TokenRows) -> Windows:
        is_long, with_ends = self._is_windowed(tokens), self._pooling != "residues"
        if tokens.types is not None and tokens.types[tokens.offsets[1:][is_long] - 1].any():
            raise SeqassetsError(
                f"A pair of texts has over {self._window} tokens, and a window would hold only one "
                f"of them. Set this on the tokenize stage:\n  max_length: {self._window}"
            )
        if with_ends and not is_long.any():
            openings = closings = np.zeros_like(tokens.lengths)
        else:
            openings, closings = self._inputs.special_counts(tokens)
        if self._prompt:
            # Every window gets the prompt.
            openings = openings + is_long * len(self._inputs.prompt_ids(self._prompt))
        limit = int(tokens.lengths.max())
        if self._window and is_long.any():
            limit = self._window
        return in_windows(tokens, limit, openings, closings, with_ends=with_ends)

    def _model_rows(self, tokens: TokenRows) -> int:
        if not self._is_windowed(tokens).any():
            return len(tokens.lengths)
        return len(self._in_windows(tokens).starts)

    def _compute(self, run: ModelRun, tokens: TokenRows) -> Floats:
        if self._is_per_token():
            rows = run.of_each_token(self._in_windows(tokens))
            return ragged(list(map(unit_length, rows[:, 0]))) if self.normalize else rows
        is_joined = self._is_windowed(tokens) | (self._pooling == "residues")
        if not is_joined.any():
            return run.pooled(tokens)
        vectors = np.empty((len(is_joined), self._facts.width), np.float32)
        if len(whole := np.flatnonzero(~is_joined)):
            vectors[whole] = run.pooled(tokens.take(whole))
        # The first token of a long row knows nothing of its end, so every window gives its own.
        join = run.mean_of_tokens if self._pooling in ("mean", "residues") else run.mean_of_windows
        joined = join(self._in_windows(tokens.take(np.flatnonzero(is_joined))))
        is_unit = self._steps(self._pooling, self.normalize)[-1] == "Normalize"
        vectors[is_joined] = unit_length(joined) if is_unit else joined
        return vectors

    def _column_names(self, output: str) -> list[str]:
        return [output]

    def _results(self, computed: Floats) -> Results:
        if self._is_per_token():
            return ragged(list(map(self._as_stored, computed[:, 0])))
        return self._as_stored(computed)

    def _as_stored(self, computed: Floats) -> Results:
        with np.errstate(over="ignore"):
            stored: Results = computed.astype(self.dtype, copy=False)
        if not np.isfinite(stored).all():
            raise SeqassetsError(
                f"{self.model} gave values too large for {self.dtype}.", setting="dtype"
            )
        return stored

    def _to_columns(self, results: Results) -> list[pa.Array]:
        return [to_column(results)]

    def _from_columns(self, columns: list[pa.Array]) -> Results:
        return from_column(columns[0])

    def _judge(self, found: Results, expected: Floats, window: Results, exact: bool) -> Verdict:
        found, expected, window = map(all_vectors, (found, expected, window))
        measures = {"worst_cosine": (cosine := worst_cosine(found, expected))}
        if not cosine >= MIN_COSINE:
            return Verdict(
                measures,
                f"gave a vector whose cosine with the plain float32 result is {cosine:.5f}, "
                f"below {MIN_COSINE}. Check the model's weights",
            )
        if (error := worst_error(found, expected, window)) is None:
            return Verdict(measures, None)
        measures["worst_error"] = error
        # Two or three rows that are nearly the same have no spread to speak of.
        is_telling = not exact or len(window) >= SAMPLE_ROWS
        if error <= _MOST_ERROR or not is_telling or is_rounding(found, expected):
            return Verdict(measures, None)
        remedy = "Set dtype: float32" if self.dtype == "float16" else "Check the model's weights"
        return Verdict(
            measures,
            f"gave a vector that, stored as {self.dtype}, is off by {error:.2f} of the spread "
            f"between rows. Over {_MOST_ERROR}, its nearest neighbours can change. {remedy}",
        )

    @cached_property
    def _pooling(self) -> str:
        return self.pooling or self._default_pooling(self._modules.exist)

    @cached_property
    def _prompt(self) -> str | None:
        is_model_s = self.prompt is None and self._pooling == "model"
        return self._modules.default_prompt() if is_model_s else self.prompt

    @cached_property
    def _unpooled_tokens(self) -> int:
        if self._prompt and self._pooling == "model" and not self._modules.pools_prompt():
            return self._inputs.prompt_length(self._prompt)
        return 0

    @cached_property
    def _limit(self) -> int | None:
        """The length at which the model's own library cuts a row."""
        if self._pooling != "model":
            return None
        limit = self._modules.max_length() or self._own_tokenizer.max_length()
        limits = [each for each in (limit, self._facts.max_length) if each and each < 2**31]
        return min(limits, default=None)

    @cached_property
    def _window(self) -> int | None:
        return self._limit or self._facts.max_length

    @cached_property
    def _reads_residues(self) -> bool:
        """Cutting a protein would give its isoforms, which start alike, one vector."""
        own = self._own_tokenizer
        return own.exists and is_residue_vocabulary(own.vocabulary())

    @cached_property
    def _inputs(self) -> SentenceInputs:
        lowers_case = self._pooling == "model" and self._modules.lowers_case()
        return SentenceInputs(self._own_tokenizer, self.model, lowers_case)

    @cached_property
    def _modules(self) -> SentenceModules:
        patterns = ("config.json", *_MODULE_SETTINGS)
        return SentenceModules(self._folder(lambda names: _paths_like(names, patterns)), self.model)


def _files(names: Sequence[str], *, modules: bool, tokenizer: bool) -> list[str]:
    """The files of the transformer, and if asked for, of its later modules and its tokenizer."""
    wanted = list(usual_files("model", names))
    wanted += _paths_like(names, (*_MODULE_SETTINGS, *_MODULE_WEIGHTS)) if modules else []
    wanted += usual_files("tokenizer", names) if tokenizer else []
    return list(dict.fromkeys(wanted))


def _paths_like(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]
