from collections.abc import Mapping, Sequence
from fnmatch import fnmatch
from functools import cached_property, partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from seqassets.encoder.accuracy import is_rounding, worst_cosine, worst_error
from seqassets.encoder.base import Floats
from seqassets.encoder.batches import TokenRows
from seqassets.encoder.sentence_modules import SentenceModules
from seqassets.stage_api import MIN_COSINE, Output, SeqassetsError, usual_files
from seqassets.stages.embeddings.loaded_model import Select
from seqassets.stages.embeddings.model_inputs import tokens_of
from seqassets.stages.embeddings.model_stage import (
    SAMPLE_ROWS,
    ModelStage,
    Results,
    Verdict,
)
from seqassets.stages.embeddings.sentence_inputs import SentenceInputs

# As a share of the spread. bfloat16 usually costs 0.02 to 0.05.
_MOST_ERROR = 0.1

_MODULE_SETTINGS = ("modules.json", "[0-9]*/config.json", "*sentence*.json")
_MODULE_WEIGHTS = ("[0-9]*/model.safetensors", "[0-9]*/pytorch_model.bin")


class Embed(ModelStage):
    """One row of the input, with one vector pooled from a model's hidden states."""

    version = 2
    value_checks = ("embeddings",)

    pooling: Literal["mean", "cls", "last", "model"] | None = None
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

    def _model_files(self, names: Sequence[str]) -> Sequence[str]:
        is_own = (self.pooling or self._default_pooling("modules.json" in names)) == "model"
        return _files(names, modules=is_own, tokenizer=is_own or bool(self.prompt))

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
        return {"pooling": pooling, "layer": self.layer, "normalize": self.normalize}

    def _key_mark(self) -> int:
        return self._unpooled_tokens << 40

    def _model_input(self, rows: pa.RecordBatch, out: Output | None = None) -> TokenRows:
        if not len((tokens := tokens_of(rows)).ids):
            return tokens
        if out and self._pooling == "model" and self._modules.lowers_case():
            self._inputs.refuse_capitals(tokens, self._maker(rows))
        if self._prompt:
            # A text that starts with "query: " has its prompt already. One that starts with a
            # prompt of one plain word may do so by chance, and so gets it like any other.
            once = self.prompt is None and not self._prompt.strip().isalnum()
            tokens = self._inputs.with_prompt(tokens, self._prompt, once=once)
        if self._limit and (too_long := np.count_nonzero(tokens.lengths > self._limit)):
            tokens = self._inputs.cut(tokens, self._limit)
            if out:
                out.count("truncated", too_long)
                out.note(f"{self.model} reads {self._limit:,} tokens of a longer row.")
        return tokens

    def _column_names(self, output: str) -> list[str]:
        return [output]

    def _results(self, computed: Floats) -> Results:
        with np.errstate(over="ignore"):
            stored: Results = computed.astype(self.dtype, copy=False)
        if not np.isfinite(stored).all():
            raise SeqassetsError(
                f"{self.model} gave values too large for {self.dtype}.", setting="dtype"
            )
        return stored

    def _to_columns(self, results: Results) -> list[pa.Array]:
        return [pa.FixedSizeListArray.from_arrays(results.ravel(), results.shape[1])]

    def _from_columns(self, columns: list[pa.Array]) -> Results:
        (vectors,) = columns
        return np.asarray(vectors.flatten().to_numpy().reshape(len(vectors), -1))

    def _judge(self, found: Results, expected: Floats, window: Results, exact: bool) -> Verdict:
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
