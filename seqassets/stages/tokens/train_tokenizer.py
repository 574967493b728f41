import json
from collections.abc import Iterator, Sequence
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PositiveInt, field_validator

from seqassets.stage_api import Input, Output, SeqassetsError, Stage, Task, TextColumn
from seqassets.stage_api.columns import is_empty
from seqassets.stages.tokens.training import PATTERNS, special_roles, train


class TrainTokenizer(Stage):
    """A folder that `AutoTokenizer` loads, with a tokenizer learnt from the training split."""

    version = 2
    partitioned = False
    holds_rows = False
    multithreaded = True

    column: TextColumn
    model: Literal["bpe", "wordpiece", "unigram"] = "bpe"
    vocab_size: PositiveInt
    special_tokens: list[str] | None = None
    max_rows: PositiveInt | None = None
    """Learn from so many rows, spread evenly through the split."""
    pattern: str | None = None
    """A regular expression for the pieces that no token crosses, or `smiles` for atoms."""

    @field_validator("pattern")
    @classmethod
    def _is_a_pattern(cls, pattern: str | None) -> str | None:
        from tokenizers import Regex

        try:
            Regex(PATTERNS.get(pattern or "", pattern or ""))
        except Exception as error:
            raise ValueError(f"this is not a regular expression ({error})") from error
        return pattern

    @field_validator("special_tokens")
    @classmethod
    def _are_distinct(cls, tokens: list[str] | None) -> list[str] | None:
        if tokens and len(set(tokens) - {""}) < len(tokens):
            raise ValueError("give each token once, and none that is empty")
        return tokens

    def plan(self, input: Input) -> Sequence[Task]:
        if not len(rows := input.split("train")):
            raise SeqassetsError(
                f'A tokenizer is learnt from the split "train", and {input.asset} has no rows '
                "in it. Name a split so."
            )
        return [Task([rows])]

    def build(self, task: Task, out: Output) -> None:
        if not (rows := sum(map(len, self._texts(task)))):
            raise SeqassetsError(f'"{self.column}" has no text to learn from.', setting="column")
        tokenizer = train(
            lambda: (texts.to_pylist() for texts in self._texts(task)),
            self.model,
            self.vocab_size,
            self.special_tokens,
            self.pattern,
        )
        if (size := tokenizer.get_vocab_size()) > self.vocab_size:
            cause = f"The single characters and the special tokens alone are {size:,} tokens."
            raise SeqassetsError(cause, setting="vocab_size")
        if size < self.vocab_size:
            out.warn(
                f"The text gives only {size:,} tokens, and vocab_size: is {self.vocab_size:,}. "
                "Size the model for the smaller number."
            )
        out.count("size", size)
        out.count("texts", rows)
        added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
        config = {"tokenizer_class": "PreTrainedTokenizerFast", **special_roles(added)}
        config_text = json.dumps({**config, "clean_up_tokenization_spaces": False}, indent=2)
        out.file("tokenizer_config.json").write_text(config_text, encoding="utf-8")
        tokenizer.save(str(out.file("tokenizer.json")))

    def _texts(self, task: Task) -> Iterator[pa.Array]:
        total = len(task.inputs[0])
        wanted = min(total, self.max_rows or total)
        for batch in task.batches(self.batch_rows, [self.column]):
            texts = batch.rows[self.column].filter(batch.origins * wanted % total < wanted)
            yield texts.filter(pc.invert(is_empty(texts)))
