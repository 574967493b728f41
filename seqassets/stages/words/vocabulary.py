"""A word vocabulary, as Diffusion-LM's `vocab.json` holds it."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import SeqassetsError, Stage, StoredTokenizer, digest
from seqassets.stage_api.columns import Flat, TokenInfo, offsets_of

FILE_NAME = "vocab.json"
RESERVED = ("START", "END", "UNK", "PAD")


class Vocabulary:
    """Words and their ids, among which are the four reserved ones."""

    def __init__(self, words: Sequence[str]) -> None:
        """`words` are in the order of their ids."""
        self.words = list(words)
        self.start, self.end, self.unknown, self.pad = map(self.words.index, RESERVED)

    @staticmethod
    def read(path: Path, name: str) -> "Vocabulary":
        def refusal(cause: str) -> SeqassetsError:
            return SeqassetsError(
                f"{name} is not a vocabulary: {cause}. Give one JSON object from each word to its "
                f"id, with {', '.join(RESERVED)} among the words."
            )

        try:
            ids = json.loads(path.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise refusal(f"it is not a file of JSON ({error})") from error
        if not isinstance(ids, dict) or not all(type(number) is int for number in ids.values()):
            raise refusal("it is not one flat object of whole numbers")
        if missing := [word for word in RESERVED if word not in ids]:
            raise refusal(f"it has no {missing[0]}")
        if unused := set(range(len(ids))) - set(ids.values()):
            raise refusal(f"it has {len(ids):,} words, and none with the id {min(unused)}")
        return Vocabulary(sorted(ids, key=ids.__getitem__))

    @staticmethod
    def upstream_of(stage: Stage) -> "Vocabulary":
        """The one that a stage's `vocab` setting names."""
        if not (path := stage.locate("vocab") / FILE_NAME).exists():
            raise SeqassetsError(
                f"The stage that vocab: names writes no {FILE_NAME}.", setting="vocab"
            )
        return Vocabulary.read(path, FILE_NAME)

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self._ids))

    @cached_property
    def info(self) -> TokenInfo:
        return TokenInfo(f"vocab:{digest(self.words)}", len(self.words), self.pad)

    def encode(self, lists: pa.Array) -> Flat:
        ids = pc.index_in(lists.flatten().cast(pa.string()), self._matchable, skip_nulls=True)
        return ids.fill_null(self.unknown).to_numpy(), offsets_of(lists)

    def as_tokenizer(self) -> StoredTokenizer:
        from tokenizers import Tokenizer, models

        return StoredTokenizer(
            name=str(self.info.tokenizer),
            definition=Tokenizer(models.WordLevel(self._ids, "UNK")).to_str(),
            encodes=False,
            vocab_size=len(self.words),
            pad_id=self.pad,
            eos_id=self.end,
            unknown_id=self.unknown,
            prefix=[self.start],
            suffix=[self.end],
        )

    @property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @cached_property
    def _matchable(self) -> pa.Array:
        # The word "END" in a text must not end its row.
        return pa.array([None if word in RESERVED else word for word in self.words], pa.string())
