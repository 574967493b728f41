"""Noticing ids that were made by another tokenizer than the model's."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api import SeqassetsError, StoredTokenizer

_VOCABULARY_FILES = ("tokenizer.json", "vocab*", "*.model", "*.tiktoken", "*.spm")
# A model's table is often rounded up, to a multiple of 64 or 128.
_SPARE_IDS = 128


class VocabularyCheck:
    """Compares what ids stand for. `folder()` gives the folder of the model's tokenizer."""

    def __init__(
        self, model: str, vocab_size: int, folder: Callable[[], Path], trust_remote_code: bool
    ) -> None:
        self._model, self._vocab_size = model, vocab_size
        self._folder, self._trust_remote_code = folder, trust_remote_code
        self._clashes: dict[str, dict[int, tuple[str, str]]] = {}
        self.warnings: list[str] = []

    def check(self, maker: StoredTokenizer, ids: NDArray[np.integer]) -> None:
        """Refuse the ids, which `maker` made, if any stands for another token in the model."""
        if maker.name not in self._clashes:
            self._clashes[maker.name] = self._compare(maker)
        clashes = self._clashes[maker.name]
        if clashes and len(used := ids[np.isin(ids, list(clashes))]):
            theirs, own = clashes[int(used[0])]
            raise SeqassetsError(
                f"The ids were made by another tokenizer than that of {self._model}: the id "
                f"{used[0]} stands for {theirs!r}, and the model would read it as {own!r}. Set "
                f"tokenizer: {self._model} on the stage that makes the ids."
            )

    def _compare(self, maker: StoredTokenizer) -> dict[int, tuple[str, str]]:
        """For each id that stands for two tokens, the maker's and the model's."""
        if (own := self._tokens) is None:
            self._compare_sizes(maker)
            return {}
        # An id that only the maker has is a token that was added, as for fine-tuning.
        made = {number: token for token, number in maker.backend().get_vocab().items()}
        return {n: (token, own[n]) for n, token in made.items() if own.get(n, token) != token}

    def _compare_sizes(self, maker: StoredTokenizer) -> None:
        sizes = (
            f"The ids were made by a tokenizer of {maker.vocab_size:,} tokens, and {self._model} "
            f"has {self._vocab_size:,}."
        )
        if 0 <= self._vocab_size - maker.vocab_size <= _SPARE_IDS:
            return
        if maker.name.startswith("geneformer-"):
            raise SeqassetsError(
                f"{sizes} Use a checkpoint of the same version as model_version: in rank_genes."
            )
        self.warnings.append(f"{sizes} Check that it is the one that the model was trained with.")

    @cached_property
    def _tokens(self) -> dict[int, str] | None:
        """The model's token for each id, if it has a tokenizer."""
        from transformers import AutoTokenizer

        from seqassets.encoder.loading import first_line, quiet_transformers

        try:
            folder = self._folder()
            if not any(path for pattern in _VOCABULARY_FILES for path in folder.glob(pattern)):
                return None
            with quiet_transformers():
                own = AutoTokenizer.from_pretrained(
                    folder, trust_remote_code=self._trust_remote_code
                )
        except Exception as error:  # The hub and each kind of tokenizer raise their own.
            self.warnings.append(
                f"The tokenizer of {self._model} could not be read, so the ids were not compared "
                f"with its own: {first_line(error)}"
            )
            return None
        return {number: token for token, number in own.get_vocab().items()}
