"""The settings that name a model, its files, and refusing ids that it would misread."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa
from pydantic import field_validator

from seqassets.encoder.base import ModelFacts
from seqassets.encoder.records import Record
from seqassets.stage_api import (
    Output,
    Pretrained,
    RunOnly,
    SeqassetsError,
    Stage,
    StoredTokenizer,
    UsageError,
    find_tokenizer,
    resource_identity,
    suggest,
    usual_files,
)
from seqassets.stage_api.columns import TOKEN_IDS, TokenInfo
from seqassets.stages.embeddings.load_timer import LoadTimer
from seqassets.stages.embeddings.model_inputs import TYPES, refuse_packed_rows, tokens_of
from seqassets.stages.embeddings.own_tokenizer import OwnTokenizer
from seqassets.stages.embeddings.vocabularies import VocabularyCheck, refuse_other_size

if TYPE_CHECKING:
    from seqassets.encoder.encoder import Encoder

Select = Callable[[Sequence[str]], Sequence[str]]


class LoadedModel(Stage):
    """A stage that runs a transformer on `input_ids`, and loads it only when a row needs it."""

    model: Pretrained
    revision: RunOnly[str | None] = None
    subfolder: str | None = None
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    device: RunOnly[str | None] = None
    trust_remote_code: bool = False
    trust_tokenizer: bool = False
    ignore_weights: list[str] = []

    def _encoder_options(self) -> dict[str, Any]:
        """The arguments of `Encoder` that say what the model gives for a row."""
        raise NotImplementedError

    def _model_files(self, names: Sequence[str]) -> Sequence[str]:
        """The files that decide the output, of those in the model's own folder."""
        return usual_files("model", names)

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

    def _check_rows(self, rows: pa.RecordBatch, out: Output) -> None:
        """Refuse ids that the model would misread, which no comparison of results could notice."""
        if not len((tokens := tokens_of(rows)).ids):
            return
        refuse_packed_rows(rows, self._facts.first_position)
        if tokens.types is not None and not self._facts.token_types:
            out.note(f"{self.model} has no token types, so it reads input_ids alone.")
        # A hub repository's folder is named by its commit, and its own tokenizer needs no check.
        maker = self._maker(rows)
        if not maker or self.trust_tokenizer or maker.name == f"{self.model}@{self._folder().name}":
            return
        if self._vocabulary:
            self._vocabulary.check(maker, tokens.ids)
        else:
            refuse_other_size(maker, self.model, self._facts.vocab_size, self._facts.eos_id)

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

    def _record(self, *subject: Any) -> Record:
        """Where the cache keeps something about this model's content, under these settings."""
        # Trusted code may lie in another repository, and so can change while these files do not.
        if self.trust_remote_code:
            return Record(None)
        settings = self.model_dump(mode="json", exclude={"model", "revision", "output", "drop"})
        content = resource_identity(self, "model", list)
        return Record([*subject, content, type(self).__qualname__, settings])

    @cached_property
    def _encoder(self) -> "Encoder":
        """With the stock model. Importing and loading it take seconds."""
        with self._timer.running():
            from seqassets.encoder.encoder import Encoder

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
    def _facts(self) -> ModelFacts:
        """They are kept only of a model that has loaded, and so was not refused."""
        return ModelFacts(*self._record("facts").value(lambda: self._encoder.facts))

    @cached_property
    def _timer(self) -> LoadTimer:
        return LoadTimer()

    @cached_property
    def _makers(self) -> dict[str | None, StoredTokenizer | None]:
        return {}

    @cached_property
    def _own_tokenizer(self) -> OwnTokenizer:
        locate = partial(self._folder, partial(usual_files, "tokenizer"))
        return OwnTokenizer(locate, self.model, self.trust_remote_code, self._timer)

    @cached_property
    def _vocabulary(self) -> VocabularyCheck | None:
        try:
            own = self._own_tokenizer
            return VocabularyCheck(self.model, own.vocabulary()) if own.exists else None
        except SeqassetsError as error:
            raise SeqassetsError(
                f"{error} So the ids cannot be compared with its own. If they are the model's, set "
                "this on the stage:\n  trust_tokenizer: true"
            ) from error
