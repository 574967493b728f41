"""A Hugging Face tokenizer that gives flat arrays, with the ids that `AutoTokenizer` gives."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from seqassets.columns.tokens import Flat, TokenInfo, flat_rows
from seqassets.errors import SeqassetsError
from seqassets.stage_api.fast_tokenizer import FastTokenizer
from seqassets.stage_api.lost_characters import LostCharacters
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.tokenizer_files import NO_LIMIT, read_tokenizer
from seqassets.store.hashing import digest
from seqassets.store.layout import cached_record, user_cache
from seqassets.store.tokenizers import StoredTokenizer

# Raise this when a conversion would give another record, so that no cached one is used.
_CONVERSION = 1


class PretrainedTokenizer:
    """The tokenizer that a stage's `tokenizer` setting names. Make it in `prepare`.

    `info` describes a column of its ids, and `facts` has its special tokens and limits.
    """

    def __init__(self, stage: Stage) -> None:
        store, name = stage._context.store, stage._context.resources["tokenizer"].identity
        self._auto: Any = None
        if not (stored := StoredTokenizer.load(store, name)):
            stored = self._convert(stage, name)
            stored.save(store)
        if not stored.encodes and self._auto is None:
            self._auto = load_auto_tokenizer(stage)
        self.facts = stored
        self.info = TokenInfo(name, stored.vocab_size, stored.pad_id)
        self._quick = FastTokenizer(stored, store) if stored.encodes else None
        self._lost = LostCharacters.of(stored)
        self._warnings: list[str] = []

    def encode(self, texts: Sequence[str] | pa.Array) -> Flat:
        """Whole texts, without the special tokens that go around them."""
        strings = (
            texts.to_pylist() if isinstance(texts, pa.Array | pa.ChunkedArray) else list(texts)
        )
        if not strings:
            return flat_rows([])
        # One example says it, and looking for more would slow every batch.
        if self._lost and not self._warnings and (character := self._lost.first_in(strings)):
            self._warnings.append(
                f"The tokenizer has no token for some characters, such as {character!r}, and no "
                "unknown token, so it leaves them out. Use a tokenizer that has them, or filter "
                "such rows out."
            )
        if self._quick:
            return self._quick.encode(strings)
        assert self._auto is not None
        return flat_rows(self._auto(strings, add_special_tokens=False, verbose=False)["input_ids"])

    @property
    def warnings(self) -> list[str]:
        """What the user should be told about the encoding so far, through `out.warn`."""
        mismatch = self._quick.warning if self._quick else None
        return [*self._warnings, mismatch] if mismatch else self._warnings

    def _convert(self, stage: Stage, name: str) -> StoredTokenizer:
        """It can take seconds, so the result is kept for all of the user's stores."""
        from importlib.metadata import version

        trusted = getattr(stage, "trust_remote_code", False)
        key = digest([name, trusted, _CONVERSION, version("transformers"), version("tokenizers")])

        def convert() -> StoredTokenizer:
            if not trusted and (plain := read_tokenizer(stage.locate("tokenizer"), name)):
                return plain
            self._auto = load_auto_tokenizer(stage)
            return _describe(self._auto, name)

        return cached_record(StoredTokenizer, user_cache() / "tokenizers" / f"{key}.json", convert)


def load_auto_tokenizer(stage: Stage) -> Any:
    """transformers' own object for the stage's `tokenizer` setting. Importing it takes seconds."""
    from transformers import AutoTokenizer

    folder, trusted = stage.locate("tokenizer"), getattr(stage, "trust_remote_code", False)
    named = getattr(stage, "tokenizer", folder)
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise SeqassetsError(
            f"{named} does not load as a tokenizer: {cause}.", setting="tokenizer"
        ) from error
    # Given only a model's config, transformers makes up a tokenizer with no vocabulary.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise SeqassetsError(f"{named} holds no tokenizer's vocabulary.", setting="tokenizer")
    return tokenizer


def _describe(auto: Any, name: str) -> StoredTokenizer:
    from tokenizers import Tokenizer, models

    backend = getattr(auto, "backend_tokenizer", None)
    vocabulary = auto.get_vocab()
    prefix, suffix = _special_tokens_around(auto, name)
    templates = auto.chat_template or {}
    return StoredTokenizer(
        name=name,
        definition=(backend or Tokenizer(models.WordLevel(vocabulary, auto.unk_token))).to_str(),
        encodes=backend is not None and not auto.split_special_tokens,
        vocab_size=max(vocabulary.values()) + 1,
        pad_id=auto.pad_token_id,
        eos_id=auto.eos_token_id,
        unknown_id=auto.unk_token_id,
        prefix=prefix,
        suffix=suffix,
        max_length=auto.model_max_length if auto.model_max_length < NO_LIMIT else None,
        truncates_left=auto.truncation_side == "left",
        chat_templates=templates if isinstance(templates, dict) else {"default": templates},
        named_tokens={k: v for k, v in auto.special_tokens_map.items() if isinstance(v, str)},
    )


def _special_tokens_around(auto: Any, name: str) -> tuple[list[int], list[int]]:
    ordinary = (number for number in range(len(auto)) if number not in auto.all_special_ids)
    for text in map(auto.decode, ordinary):
        bare, whole = (auto.encode(text, add_special_tokens=add) for add in (False, True))
        starts = [i for i in range(len(whole)) if bare and whole[i : i + len(bare)] == bare]
        if len(starts) == 1:
            return whole[: starts[0]], whole[starts[0] + len(bare) :]
    raise SeqassetsError(f"The tokenizer {name} cannot encode its own tokens. Choose another.")
