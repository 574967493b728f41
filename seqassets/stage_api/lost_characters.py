"""Finding characters that a tokenizer leaves out of its ids, with no unknown token to show it."""

import json
from typing import Any

from seqassets.store.tokenizers import StoredTokenizer

_MARKER = "<seqassets-unknown>"


class LostCharacters:
    """Asks a twin of the tokenizer that does have an unknown token, once for each character."""

    def __init__(self, definition: dict[str, Any]) -> None:
        from tokenizers import Tokenizer

        model = definition["model"]
        ids = [*model["vocab"].values(), *(token["id"] for token in definition["added_tokens"])]
        model["vocab"][_MARKER] = max(ids) + 1
        model["unk_token"] = _MARKER
        self._twin = Tokenizer.from_str(
            json.dumps(definition | {"truncation": None, "padding": None})
        )
        self._is_lost: dict[str, bool] = {}

    @staticmethod
    def of(tokenizer: StoredTokenizer) -> "LostCharacters | None":
        """None for the many tokenizers that can lose nothing."""
        from tokenizers.pre_tokenizers import ByteLevel

        definition = json.loads(tokenizer.definition)
        model = definition["model"]
        if model["type"] != "BPE" or model.get("unk_token"):
            return None
        is_byte_level = "ByteLevel" in json.dumps(
            [definition["pre_tokenizer"], definition["normalizer"]]
        )
        if is_byte_level and model["vocab"].keys() >= set(ByteLevel.alphabet()):
            return None
        return LostCharacters(definition)

    def first_in(self, texts: list[str]) -> str | None:
        """The lowest character of these texts that their ids lack."""
        characters = set().union(*texts)
        for character in characters - self._is_lost.keys():
            # A piece of a word can be spelled otherwise at its start or end, so it is tried thrice.
            self._is_lost[character] = self._loses(character * 3)
        for character in sorted(filter(self._is_lost.get, characters)):
            # It may occur only within an added token, such as "[MASK]" or "Cl".
            if any(self._loses(text) for text in texts if character in text):
                return character
        return None

    def _loses(self, text: str) -> bool:
        return _MARKER in self._twin.encode(text, add_special_tokens=False).tokens
