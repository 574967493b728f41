import importlib
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from seqassets.stage_api import (
    File,
    Input,
    OnlyFor,
    Output,
    Pretrained,
    PretrainedTokenizer,
    RunOnly,
    SeqassetsError,
    Stage,
    Task,
    Upstream,
)
from seqassets.stages.words.vector_files import (
    Matrix,
    principal_components,
    projected,
    read_glove,
    read_table,
)
from seqassets.stages.words.vocab import Vocabulary

_NEEDED = {"random": "dim", "file": "path", "glove": "path", "model": "model"}


class TokenTable(Stage):
    """The file `random_emb.torch`, and its twin in safetensors: a vector for each token."""

    version = 2
    partitioned = False
    holds_rows = False

    vocab: Annotated[Upstream | None, OnlyFor("init", "random", "file", "glove")] = None
    tokenizer: Pretrained | None = None
    init: Literal["random", "file", "glove", "model"] = "random"
    dim: PositiveInt | None = None
    seed: Annotated[NonNegativeInt, OnlyFor("init", "random", "glove")] = 0
    path: Annotated[File | None, OnlyFor("init", "file", "glove")] = None
    model: Annotated[Pretrained | None, OnlyFor("init", "model")] = None
    projection: Annotated[File | None, OnlyFor("init", "model")] = None
    scale: Annotated[float, OnlyFor("init", "model")] = Field(1.0, allow_inf_nan=False)
    revision: RunOnly[str | None] = None
    trust_remote_code: bool = False

    _words: list[str]

    @model_validator(mode="after")
    def _settings_fit_init(self) -> Self:
        if getattr(self, _NEEDED[self.init]) is None:
            raise ValueError(f"init: {self.init} needs {_NEEDED[self.init]}:")
        if self.vocab and self.tokenizer:
            raise ValueError("both vocab: and tokenizer: give the table its size. Keep one")
        if not (self.vocab or self.tokenizer or self.model):
            raise ValueError("set vocab: or tokenizer:, which gives the table its size")
        return self

    def plan(self, input: Input) -> Sequence[Task]:
        # It reads no rows, so no change to them rebuilds it.
        return [Task([], {"init": self.init})]

    def prepare(self) -> None:
        importlib.import_module("torch")
        self._words = Vocabulary.upstream_of(self).words if self.vocab else []
        if self.tokenizer:
            facts = PretrainedTokenizer(self).facts
            backend = facts.backend()
            self._words = [backend.id_to_token(n) or "" for n in range(facts.vocab_size)]

    def build(self, task: Task, out: Output) -> None:
        import torch
        from safetensors.numpy import save

        table = np.array(self._table(out), np.float32, order="C")
        if self.dim not in (None, table.shape[1]):
            raise SeqassetsError(
                f"The vectors have {table.shape[1]} numbers, not {self.dim}.", setting="dim"
            )
        out.count("tokens", len(table))
        out.measure("mean_norm", np.linalg.norm(table, axis=1).mean())
        with out.file("random_emb.torch").open("wb") as file:
            torch.save({"weight": torch.from_numpy(table)}, file)
        out.file("random_emb.safetensors").write_bytes(save({"weight": table}))

    def _table(self, out: Output) -> Matrix:
        if self.init == "random":
            return self._normal(self.dim or 0)
        if self.init != "model":
            return self._adopted() if self.init == "file" else self._glove(out)
        table = self._model_embeddings()
        if self.projection:
            table = projected(table, self.locate("projection"), self.projection)
        elif self.dim and self.dim < table.shape[1]:
            table = principal_components(table, self.dim)
        return table * np.float32(self.scale)

    def _normal(self, width: int) -> Matrix:
        random = np.random.default_rng(self.seed)
        return random.standard_normal((len(self._words), width), np.float32)

    def _adopted(self) -> Matrix:
        table = read_table(self.locate("path"), str(self.path))
        if len(table) != len(self._words):
            raise SeqassetsError(
                f"{self.path} has {len(table):,} rows, and the vocabulary {len(self._words):,} "
                "tokens. A table fits only the vocabulary that it was trained with.",
                setting="path",
            )
        return table

    def _glove(self, out: Output) -> Matrix:
        width, vectors = read_glove(self.locate("path"), str(self.path), self._words)
        if not vectors:
            raise SeqassetsError(
                f"{self.path} has none of the vocabulary's words, so every vector would be random. "
                "Case counts: for a file in small letters, set lower: true on split_words.",
                setting="path",
            )
        table = self._normal(width)
        for number, word in enumerate(self._words):
            table[number] = vectors.get(word, table[number])
        out.count("misses", sum(word not in vectors for word in self._words))
        return table

    def _model_embeddings(self) -> Matrix:
        from seqassets.encoder.loading import load_encoder

        model = load_encoder(self.locate("model"), str(self.model), self.trust_remote_code)
        table: Matrix = model.get_input_embeddings().weight.detach().numpy()
        if len(table) < len(self._words):
            cause = (
                f"{self.model} has {len(table):,} tokens, and the tokenizer {len(self._words):,}."
            )
            raise SeqassetsError(cause, setting="tokenizer")
        if self.tokenizer:
            self._require_the_models_tokens()
        return table[: len(self._words) or None]

    def _require_the_models_tokens(self) -> None:
        """An id of another tokenizer would get the vector of some other token."""
        from tokenizers import Tokenizer

        name = "tokenizer.json"
        path = self.locate("model", lambda names: [name] * (name in names)) / name
        own = Tokenizer.from_file(str(path)).get_vocab() if path.exists() else {}
        for token, number in sorted(own.items(), key=lambda item: item[1]):
            if number < len(self._words) and self._words[number] not in (token, ""):
                raise SeqassetsError(
                    f"The id {number} is {self._words[number]!r} in {self.tokenizer}, and "
                    f"{token!r} in {self.model}. Set tokenizer: {self.model}.",
                    setting="tokenizer",
                )
