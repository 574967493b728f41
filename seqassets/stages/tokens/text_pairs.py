"""How a tokenizer joins two texts in one row, as for a reranker."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqassets.stage_api import Stage, load_auto_tokenizer
from seqassets.stage_api.columns import Numbers


@dataclass(frozen=True)
class PairLayout:
    """The special tokens before, between and after the two texts."""

    prefix: list[int]
    middle: list[int]
    suffix: list[int]
    types: list[int]
    """The token types of a pair whose texts have one id each. Empty if the model takes none."""
    favours_first: bool
    """True for a tokenizer in Python. The others favour the text that was longer."""

    @staticmethod
    def of(stage: Stage, special_tokens: bool) -> "PairLayout":
        """Reads it off one pair that transformers encodes with the stage's tokenizer."""
        auto = load_auto_tokenizer(stage)
        ordinary = (number for number in range(len(auto)) if number not in auto.all_special_ids)
        text = next(text for text in map(auto.decode, ordinary) if auto.tokenize(text))
        pair = auto(text, text, add_special_tokens=special_tokens, return_special_tokens_mask=True)
        ids, types = pair["input_ids"], pair.get("token_type_ids", [])
        plain = [place for place, flag in enumerate(pair["special_tokens_mask"]) if not flag]
        first, second = plain[: len(plain) // 2], plain[len(plain) // 2 :]
        later_ids = {*first[1:], *second[1:]}
        return PairLayout(
            prefix=ids[: first[0]],
            middle=ids[first[-1] + 1 : second[0]],
            suffix=ids[second[-1] + 1 :],
            types=[
                kind for place, kind in enumerate(types) if any(types) and place not in later_ids
            ],
            favours_first=not auto.is_fast,
        )

    def token_types(self, first: Numbers, second: Numbers, suffix_size: int) -> NDArray[np.int32]:
        """The types of all rows end to end, given how many ids each row's two texts have."""
        repeats = np.ones((len(first), len(self.types)), np.int64)
        repeats[:, len(self.prefix)] = first
        repeats[:, len(self.prefix) + 1 + len(self.middle)] = second
        # An appended end token has the type of the token before it.
        repeats[:, -1] += suffix_size - len(self.suffix)
        return np.repeat(np.tile(np.array(self.types, np.int32), len(first)), repeats.ravel())

    def sizes_that_fit(self, first: Numbers, second: Numbers, room: int) -> list[Numbers]:
        """How many ids of each text fit in `room`, if the longer one always gives way."""
        # Where both are cut and the room is odd, one of them gets the id that is over.
        share = (room + ((first > second) | self.favours_first)) // 2
        kept = np.minimum(first, np.maximum(share, room - second))
        return [kept, np.minimum(second, room - kept)]
