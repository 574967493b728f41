"""The settings and tools that `prompt` and `preference` share."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeInt, PositiveInt

from seqassets.stage_api import (
    File,
    Output,
    Pretrained,
    PretrainedTokenizer,
    RunOnly,
    SeqassetsError,
    Stage,
    suggest,
)
from seqassets.stage_api.columns import TokenInfo
from seqassets.stages.prompts.encoder import PromptEncoder
from seqassets.stages.prompts.text_templates import BRACES
from seqassets.stages.prompts.unused_columns import QUESTION_PARTS

if TYPE_CHECKING:
    from seqassets.stages.prompts.chat_fitting import ChatFitter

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

    def _load_chat_template(self, *, has_answers: bool) -> "ChatFitter":
        """The chat template, with what makes its conversations fit."""
        from seqassets.stages.prompts.chat_fitting import ChatFitter
        from seqassets.stages.prompts.chat_template import ChatTemplate

        facts = self._tokenizer.facts
        sources = facts.chat_templates or {}
        if self.chat_template:
            sources = {"default": self._chat_template_text()}
        if "default" not in sources:
            raise SeqassetsError(
                f"{self.tokenizer} has no chat template. Set template: to another, or name a Jinja "
                "file with chat_template:."
            )
        template = ChatTemplate(sources, facts.named_tokens)
        return ChatFitter(template, self._encoder, self._truncation(has_answers), self._limit())

    def _chat_template_text(self) -> str:
        try:
            return self.locate("chat_template").read_text("utf-8-sig")
        except (OSError, UnicodeError) as error:
            cause = f"{self.chat_template} is not a Jinja file in UTF-8: {error}."
            raise SeqassetsError(cause, setting="chat_template") from error

    def _check_fields(self, used: list[str]) -> None:
        """For a validator: each key of `fields` is one of `used`, and names a column or null."""
        for name, place in self.fields.items():
            is_left_out = place is None and name in ("system", "tools", *QUESTION_PARTS)
            if name not in used and not is_left_out:
                raise ValueError(f'fields: the template has no "{name}". {suggest(name, used)}')
            if place is not None and not place.strip(" .["):
                raise ValueError(f'fields: name a column for "{name}"')

    def _refuse_chat_settings(self) -> None:
        """For a validator, where the template is not a chat template."""
        if self.chat_template or self.truncation == "turns":
            setting = "chat_template:" if self.chat_template else "truncation: turns"
            raise ValueError(f"{setting} applies only to template: chat. Set that, or remove it")

    def _pass_on_warnings(self, out: Output) -> None:
        for warning in self._tokenizer.warnings:
            out.warn(warning)


def checked_template(template: str, names: tuple[str, ...]) -> str:
    """For a validator: the template is one of `names`, or text with a field in it."""
    if template not in names and not BRACES.search(template):
        raise ValueError(
            f'there is no template "{template[:60]}". {suggest(template, names)} '
            "One of your own needs a field in braces, as in {instruction}"
        )
    return template
