from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from seqassets.columns.tokens import TokenInfo
from seqassets.columns.values import real_lengths
from seqassets.stage_api import (
    MIN_COSINE,
    Output,
    SeqassetsError,
    StoredTokenizer,
    find_tokenizer,
    usual_files,
)
from seqassets.stages.embeddings.model_stage import Floats, ModelStage, Results

if TYPE_CHECKING:
    from seqassets.encoder.sentence_modules import SentenceModules

# As a share of the spread. bfloat16 usually costs 0.02 to 0.05.
_MOST_ERROR = 0.1

_MODULE_SETTINGS = ("modules.json", "[0-9]*/config.json", "*sentence*.json")
_MODULE_WEIGHTS = ("[0-9]*/model.safetensors", "[0-9]*/pytorch_model.bin")


class Embed(ModelStage):
    """One row of the input, with one vector pooled from a model's hidden states."""

    version = 1
    value_checks = ("embeddings",)

    pooling: Literal["mean", "cls", "last", "model"] = "mean"
    layer: int = -1
    normalize: bool = False
    dtype: Literal["float32", "float16"] = "float32"
    output: str = Field("embedding", min_length=1)

    @model_validator(mode="after")
    def _modules_take_the_last_layer(self) -> Self:
        if self.pooling == "model" and self.layer != -1:
            raise ValueError("layer: does not go with pooling: model, which reads the last layer")
        return self

    def _model_files(self, names: Sequence[str]) -> Sequence[str]:
        patterns = (*_MODULE_SETTINGS, *_MODULE_WEIGHTS) if self.pooling == "model" else ()
        return [*usual_files("model", names), *_paths_like(names, patterns)]

    def _encoder_options(self) -> dict[str, Any]:
        pooling = self._modules.readout() if self.pooling == "model" else self.pooling
        return {"pooling": pooling, "layer": self.layer, "normalize": self.normalize}

    def _column_names(self) -> list[str]:
        return [self.output]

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

    def _judge(self, found: Results, expected: Floats, window: Results, out: Output) -> None:
        from seqassets.encoder.accuracy import worst_cosine, worst_error

        if not (cosine := worst_cosine(found, expected)) >= MIN_COSINE:
            raise self._inaccurate(
                f"gave a vector whose cosine with the plain float32 result is {cosine:.5f}, "
                f"below {MIN_COSINE}"
            )
        out.measure("worst_cosine", cosine)
        if (error := worst_error(found, expected, window)) is None:
            return
        out.measure("worst_error", error)
        if error > _MOST_ERROR:
            halved = [name for name in ("precision", "dtype") if getattr(self, name) != "float32"]
            remedy = " and ".join(f"{name}: float32" for name in halved)
            remedy = f"Set {remedy}" if halved else "The model hardly tells these rows apart"
            out.warn(
                f"Some vectors are off by more than {_MOST_ERROR} of the spread between rows, "
                "which can change their nearest neighbours; see worst_error in `seqassets show`. "
                f"{remedy}."
            )

    def _own_warnings(self, rows: pa.RecordBatch) -> Iterator[str]:
        if "pooling" not in self.model_fields_set and self._other_pooling:
            yield self._other_pooling
        if self.pooling != "model":
            return
        tokenizer = find_tokenizer(self, TokenInfo.of(rows.schema.field("input_ids")).tokenizer)
        limit = self._modules.max_length() or (tokenizer.max_length if tokenizer else None)
        if limit and real_lengths(rows, "input_ids").to_numpy().max() > limit:
            yield (
                f"sentence-transformers cuts the rows of {self.model} at {limit} tokens, and some "
                f"here are longer. For the same vectors, set max_length: {limit} on tokenize."
            )
        if self._modules.lowers_case() and tokenizer and _minds_case(tokenizer):
            yield (
                f"sentence-transformers lower-cases each text for {self.model}, and its tokenizer "
                "does not. For the same vectors, do so in a derive stage before tokenize."
            )
        if prompt := self._modules.default_prompt():
            yield (
                f"sentence-transformers puts {prompt!r} before each text for {self.model}, and "
                "embed does not. For the same vectors, the texts must start with it."
            )

    @cached_property
    def _modules(self) -> "SentenceModules":
        from seqassets.encoder.sentence_modules import SentenceModules

        patterns = ("config.json", *_MODULE_SETTINGS)
        return SentenceModules(self._folder(lambda names: _paths_like(names, patterns)), self.model)

    @cached_property
    def _other_pooling(self) -> str | None:
        """A warning, if the repository's own modules would give other vectors than the default."""
        try:
            if not self._modules.exist:
                return None
            steps = self._modules.steps()
        except SeqassetsError as error:
            return f"The vectors are means, and may not be those that the model asks for. {error}"
        if steps == ["mean"] or (steps == ["mean", "Normalize"] and self.normalize):
            return None
        return (
            f"{self.model} is a sentence-transformers model, whose own vectors are made by: "
            f"{', '.join(steps)}. These are plain means. Set pooling: model to get its own, or "
            "pooling: mean to keep these."
        )


def _minds_case(tokenizer: StoredTokenizer) -> bool:
    normalizer = tokenizer.backend().normalizer
    return tokenizer.encodes and (normalizer is None or "A" in normalizer.normalize_str("A"))


def _paths_like(names: Sequence[str], patterns: Sequence[str]) -> list[str]:
    return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]
