"""A model's own tokenizer, which is loaded only for what the cache does not say of it."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from seqassets.encoder.base import first_line
from seqassets.encoder.records import Record
from seqassets.stage_api import SeqassetsError, usual_files
from seqassets.stages.embeddings.load_timer import LoadTimer

_VOCABULARY_FILES = ("tokenizer.json", "vocab*", "*.model", "*.tiktoken", "*.spm")


class OwnTokenizer:
    """`locate` gives the folder of its files. Messages call the model `model`."""

    def __init__(
        self, locate: Callable[[], Path], model: str, trusts_code: bool, timer: LoadTimer
    ) -> None:
        self._model, self._trusts_code, self._timer = model, trusts_code, timer
        with self._reading():
            self._folder = folder = locate()
            self.exists = any(path for each in _VOCABULARY_FILES for path in folder.glob(each))
            names = sorted(path.name for path in folder.iterdir() if path.is_file())
            self._content = {
                name: hashlib.sha256((folder / name).read_bytes()).hexdigest()
                for name in usual_files("tokenizer", names)
            }

    @cached_property
    def loaded(self) -> Any:
        """transformers' object. Importing that library takes seconds."""
        with self._timer.running(), self._reading():
            from transformers import AutoTokenizer

            from seqassets.encoder.loading import quiet_transformers

            with quiet_transformers():
                trust = self._trusts_code
                return AutoTokenizer.from_pretrained(self._folder, trust_remote_code=trust)

    def vocabulary(self) -> dict[str, int]:
        return dict(self._fact("vocabulary", lambda: self.loaded.get_vocab()))

    def max_length(self) -> int | None:
        if not self.exists:
            return None
        length: int | None = self._fact("max_length", lambda: self.loaded.model_max_length)
        return length

    def cuts_left(self) -> bool:
        return bool(self._fact("cuts_left", lambda: self.loaded.truncation_side == "left"))

    def special_ends(self) -> list[list[int]]:
        """The special tokens that go before a text, and those that go after it."""

        def probe() -> list[list[int]]:
            found = self.loaded("a C 1", return_special_tokens_mask=True)
            ids, is_special = found["input_ids"], found["special_tokens_mask"]
            return [ids[: is_special.index(0)], ids[len(ids) - is_special[::-1].index(0) :]]

        return list(self._fact("special_ends", probe))

    def _fact(self, name: str, find: Callable[[], Any]) -> Any:
        # Trusted code may lie in another repository, and so can change while these files do not.
        return Record(None if self._trusts_code else [name, self._content]).value(find)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The hub and each kind of tokenizer raise their own.
            raise SeqassetsError(
                f"The tokenizer of {self._model} could not be read: {first_line(error)}"
            ) from error
