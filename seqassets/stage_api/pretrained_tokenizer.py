"""A Hugging Face tokenizer that gives flat arrays, with the ids that `AutoTokenizer` gives."""

import json
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqassets.columns.residues import is_residue_vocabulary, plain_residues
from seqassets.columns.tokens import Flat, TokenInfo, flat_rows
from seqassets.errors import SeqassetsError
from seqassets.paths import user_cache
from seqassets.stage_api.fast_tokenizer import FastTokenizer
from seqassets.stage_api.lost_characters import Flags, LostText, Words
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.tokenizer_files import NO_LIMIT, read_tokenizer
from seqassets.stage_api.tokenizer_steps import with_special_tokens_as_text
from seqassets.store.hashing import digest
from seqassets.store.layout import cached_record
from seqassets.store.tokenizers import StoredTokenizer

# Raise this when a conversion would give another record, so that no cached or stored one is used.
_CONVERSION = 2
_SMALL_LETTER = re.compile('"[a-z]"')


class PretrainedTokenizer:
    """The tokenizer that a stage's `tokenizer` setting names. Make it in `prepare`.

    `info` describes a column of its ids, and `facts` has its special tokens and limits. With
    `parses_special_tokens=False`, a text that spells one, such as `<s>`, is encoded as plain text.
    """

    def __init__(self, stage: Stage, *, parses_special_tokens: bool = True) -> None:
        store, name = stage._context.store, stage._context.resources["tokenizer"].identity
        self._auto: Any = None
        stored = StoredTokenizer.load(store, name)
        if not stored or stored.conversion < _CONVERSION:
            stored = self._convert(stage, name)
            stored.save(store)
        if not stored.encodes and self._auto is None:
            self._auto = load_auto_tokenizer(stage)
        self.special_tokens: dict[int, str] = {}
        """By id, the spellings that are taken for plain text."""
        if not parses_special_tokens:
            stored, self.special_tokens = _as_plain_text(stored, self._auto)
        self.facts = stored
        self.info = TokenInfo(name, stored.vocab_size, stored.pad_id)
        self._fast = FastTokenizer(stored, store) if stored.encodes else None
        # The definition of a tokenizer in Python has a normalizer only if it is to lower-case.
        self._lowers_case = not (stored.encodes or self._auto.is_fast) and bool(
            stored.backend().normalizer
        )
        # Reading a large vocabulary takes time, and this quick search rules out those of text.
        self.reads_residues = not _SMALL_LETTER.search(stored.definition) and (
            is_residue_vocabulary(stored.backend().get_vocab())
        )
        self._lost = LostText(
            stored, None if stored.encodes else self._auto, self._fast.words if self._fast else None
        )

    def encode(self, texts: Sequence[str] | pa.Array) -> Flat:
        """Whole texts, without the special tokens that go around them."""
        if not len(column := self._column(texts)):
            return flat_rows([])
        if self._fast:
            return self._fast.encode(column)
        strings = column.to_pylist()
        return flat_rows(self._auto(strings, add_special_tokens=False, verbose=False)["input_ids"])

    def words(self, texts: pa.Array) -> Words | None:
        """The texts' words with their ids, if the tokenizer encodes each word by itself."""
        return self._fast.words(texts) if self._fast and not self.reads_residues else None

    def losses(
        self, texts: Sequence[str] | pa.Array, rows: Flat, max_unknown: float | None = None
    ) -> dict[str, Flags]:
        """By reason, the texts that `rows`, their ids from `encode`, do not stand for.

        `max_unknown` is the share of a text's characters that unknown tokens may hide. By default
        it is a tenth for prose, and nothing for a sequence such as a molecule. For example:

            for reason, is_lost in tokenizer.losses(texts, tokenizer.encode(texts)).items():
                out.count(reason, is_lost.sum())
        """
        column = self._column(texts)
        found = {
            "lost_characters": self._lost.lost_characters(column, rows),
            "unknown_tokens": self._lost.unknown_tokens(column, rows, max_unknown),
        }
        if self._forged_ids:
            places = np.flatnonzero(np.isin(rows[0], self._forged_ids))
            found["special_token"] = np.diff(places.searchsorted(rows[1])) > 0
        return found

    @cached_property
    def _forged_ids(self) -> list[int]:
        """The special tokens that it makes even of plain text, as a vocabulary of words does."""
        made = self.encode([f"a {spelling} a" for spelling in self.special_tokens.values()])[0]
        # One character, such as a line break that ends a text, has no other way to be encoded.
        controls = {number for number, spelling in self.special_tokens.items() if len(spelling) > 1}
        return sorted(controls.intersection(made.tolist()) - {self._lost.unknown_id})

    @property
    def warnings(self) -> list[str]:
        """What the user should be told about the encoding so far, through `out.warn`."""
        return [self._fast.warning] if self._fast and self._fast.warning else []

    def _column(self, texts: Sequence[str] | pa.Array) -> pa.Array:
        if isinstance(texts, pa.ChunkedArray):
            texts = texts.cast(pa.large_string()).combine_chunks()
        column = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
        if self._lowers_case:
            return pa.array([text.lower() for text in column.to_pylist()], pa.large_string())
        return plain_residues(column) if self.reads_residues else column

    def _convert(self, stage: Stage, name: str) -> StoredTokenizer:
        """It can take seconds, so the result is kept for all of the user's stores."""
        from importlib.metadata import version

        trusted = getattr(stage, "trust_remote_code", False)
        key = digest([name, trusted, _CONVERSION, version("transformers"), version("tokenizers")])

        def convert() -> StoredTokenizer:
            folder = stage.locate("tokenizer")
            if trusted or not (stored := read_tokenizer(folder, name)):
                self._auto = load_auto_tokenizer(stage)
                stored = _describe(self._auto, name)
            definition = _with_lower_casing(stored, folder)
            return stored.model_copy(update={"definition": definition, "conversion": _CONVERSION})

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


def _as_plain_text(stored: StoredTokenizer, auto: Any) -> tuple[StoredTokenizer, dict[int, str]]:
    """The tokenizer with no eye for its special tokens, and their spellings by id."""
    if not stored.encodes:
        # A tokenizer in Python cannot be changed, so `losses` names the texts that spell one.
        return stored, dict(zip(auto.all_special_ids, auto.all_special_tokens, strict=True))
    definition = json.loads(stored.definition)
    special = {t["id"]: t["content"] for t in definition["added_tokens"] if t["special"]}
    plain = json.dumps(with_special_tokens_as_text(definition))
    return stored.model_copy(update={"definition": plain}), special


def _with_lower_casing(stored: StoredTokenizer, folder: Path) -> str:
    """The definition, with the lower-casing that a sentence-transformers model may ask for."""
    from tokenizers import normalizers

    file = folder / "sentence_bert_config.json"
    if not (file.exists() and json.loads(file.read_bytes()).get("do_lower_case")):
        return stored.definition
    backend = stored.backend()
    steps = [backend.normalizer] if backend.normalizer else []
    backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *steps])
    return str(backend.to_str())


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
