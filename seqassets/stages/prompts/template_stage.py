"""The settings and tools that `prompt` and `preference` share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import pyarrow as pa
from pydantic import AfterValidator, NonNegativeInt, PositiveInt

from seqassets.stage_api import (
    File,
    Limit,
    Pretrained,
    PretrainedTokenizer,
    RunOnly,
    SeqassetsError,
    Stage,
    suggest,
)
from seqassets.stage_api.columns import TokenInfo
from seqassets.stages.prompts.chat_template import ChatTemplate
from seqassets.stages.prompts.encoder import PromptEncoder
from seqassets.stages.prompts.fields import QUESTION_PARTS
from seqassets.stages.prompts.shortening import ChatFitter
from seqassets.stages.prompts.text_templates import BRACES

_NO_LIMIT = 2**31 - 1


class TemplateStage(Stage):
    """A stage that puts each row through a template and a tokenizer."""

    value_checks = ("vocabulary", "truncation")
    batch_rows = 8192

    tokenizer: Pretrained
    revision: RunOnly[str | None] = None
    chat_template: File | None = None
    """A Jinja file to use in the place of the tokenizer's chat template."""
    max_length: PositiveInt | None = None
    truncation: Literal["input", "tail", "turns", "set_aside"] | None = None
    fields: dict[str, str | None] = {}
    pad_id: NonNegativeInt | None = None
    trust_remote_code: bool = False

    _tokenizer: PretrainedTokenizer
    _encoder: PromptEncoder
    _info: TokenInfo

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        note = "" if self.max_length else "It is the tokenizer's own limit."
        measures, figure = "the number of tokens", r"it has ([\d,]*\d)"
        return [
            Limit("too_long", "max_length", self.max_length, measures, figure=figure, note=note)
        ]

    def _load_tokenizer(self, *, escapes: bool = True) -> None:
        self._tokenizer = tokenizer = PretrainedTokenizer(self)
        facts = tokenizer.facts
        if not facts.encodes:
            cause = f"{self.tokenizer} is not encoded by a tokenizer.json, as prompts must be."
            raise SeqassetsError(cause, setting="tokenizer")
        pad_ids = (self.pad_id, facts.pad_id, facts.eos_id)
        pad_id = next((number for number in pad_ids if number is not None), None)
        self._info = replace(tokenizer.info, pad_id=pad_id)
        self._encoder = PromptEncoder(tokenizer, escapes)

    def _truncation(self, has_answers: bool) -> str | None:
        """A model must not be taught the answer to half a question, so such a row stays whole."""
        return self.truncation or ("set_aside" if has_answers else None)

    def _limit(self) -> int:
        """The most ids that a row may have."""
        return self.max_length or self._tokenizer.facts.max_length or _NO_LIMIT

    def _end_id(self) -> int:
        if (end := self._tokenizer.facts.eos_id) is None:
            cause = f"{self.tokenizer} has no end token to close an answer."
            raise SeqassetsError(cause, setting="tokenizer")
        return end

    def _load_chat_template(self, *, has_answers: bool) -> ChatFitter:
        """The chat template, with what makes its conversations fit."""
        facts = self._tokenizer.facts
        sources = facts.chat_templates or {}
        if self.chat_template:
            try:
                sources = {"default": self.locate("chat_template").read_text("utf-8-sig")}
            except (OSError, UnicodeError) as error:
                cause = f"{self.chat_template} is not a Jinja file in UTF-8: {error}."
                raise SeqassetsError(cause, setting="chat_template") from error
        if "default" not in sources:
            raise SeqassetsError(
                f"{self.tokenizer} has no chat template. Set template: to another, or name a Jinja "
                "file with chat_template:."
            )
        template = ChatTemplate(sources, facts.named_tokens)
        return ChatFitter(template, self._encoder, self._truncation(has_answers), self._limit())

    def _check_settings(self, used: list[str], *, may_be_chat: bool) -> None:
        """For a validator: each setting has an effect on a template with the fields `used`."""
        if not may_be_chat and (self.chat_template or self.truncation == "turns"):
            setting = "chat_template:" if self.chat_template else "truncation: turns"
            raise ValueError(f"{setting} applies only to template: chat. Set that, or remove it")
        for name, place in self.fields.items():
            is_left_out = place is None and name in ("system", "tools", *QUESTION_PARTS)
            if name not in used and not is_left_out:
                raise ValueError(f'fields: the template has no "{name}". {suggest(name, used)}')
            if place is not None and not place.strip(" .["):
                raise ValueError(f'fields: name a column for "{name}"')


def template_among(*names: str) -> AfterValidator:
    """The setting must be one of `names`, or text with a field in it."""

    def check(template: str | None) -> str | None:
        if template is not None and template not in names and not BRACES.search(template):
            raise ValueError(
                f'there is no template "{template[:60]}". {suggest(template, names)} '
                "One of your own needs a field in braces, as in {instruction}"
            )
        return template

    return AfterValidator(check)
