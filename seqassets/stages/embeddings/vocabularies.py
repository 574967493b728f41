"""Refusing ids that another tokenizer than the model's made."""

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api import SeqassetsError, StoredTokenizer

# A model's table is often rounded up: by at most so many ids, or if it is large, by this share.
_SPARE_IDS, _SPARE_SHARE = 128, 0.02


def refuse_other_size(maker: StoredTokenizer, model: str, size: int, eos_id: int | None) -> None:
    """For a model without a tokenizer, whose table has `size` ids. `eos_id` is its config's."""
    spare = size - maker.vocab_size
    is_rounded = size % 8 == 0
    # GPT-2's and RoBERTa's vocabularies differ in size by only 8, and also in their end tokens.
    ends_differ = eos_id is not None and maker.eos_id not in (None, eos_id)
    if is_rounded:
        fits = 0 <= spare <= max(_SPARE_IDS, _SPARE_SHARE * size)
    else:
        fits = spare == 0 or (0 < spare <= _SPARE_IDS and not ends_differ)
    if fits:
        return
    remedy = f"Make the ids with the tokenizer that {model} was trained with"
    if maker.name.startswith("geneformer-"):
        remedy = "Use a checkpoint of the same version as model_version: in rank_genes"
    raise SeqassetsError(
        f"The ids were made by a tokenizer of {maker.vocab_size:,} tokens, and {model} has "
        f"{size:,}. {remedy}. If they do belong together, set this on the stage:\n"
        "  trust_tokenizer: true"
    )


class VocabularyCheck:
    """Compares what ids stand for with the `vocabulary` of the model's own tokenizer."""

    def __init__(self, model: str, vocabulary: dict[str, int]) -> None:
        self._model = model
        self._tokens = {number: token for token, number in vocabulary.items()}
        self._clashes: dict[str, dict[int, str]] = {}
        """By maker, its token for each id that stands for another in the model."""

    def check(self, maker: StoredTokenizer, ids: NDArray[np.integer]) -> None:
        """Refuse the ids, which `maker` made, if any stands for another token in the model."""
        if maker.name not in self._clashes:
            # An id that only the maker has is a token that was added, as for fine-tuning.
            made = {number: token for token, number in maker.backend().get_vocab().items()}
            known = self._tokens
            self._clashes[maker.name] = {n: t for n, t in made.items() if known.get(n, t) != t}
        clashes = self._clashes[maker.name]
        if clashes and len(used := ids[np.isin(ids, list(clashes))]):
            theirs, own = clashes[int(used[0])], self._tokens[int(used[0])]
            raise SeqassetsError(
                f"The ids were made by another tokenizer than that of {self._model}: the id "
                f"{used[0]} stands for {theirs!r}, and the model would read it as {own!r}. Set "
                f"tokenizer: {self._model} on the stage that makes the ids."
            )
