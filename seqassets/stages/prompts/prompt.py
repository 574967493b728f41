from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import NonNegativeInt, PositiveInt, field_validator, model_validator

from seqassets.columns.tokens import TokenInfo, cut_field, doubled_special_token, flatten
from seqassets.stage_api import (
    Batch,
    Output,
    Pretrained,
    PretrainedTokenizer,
    RunOnly,
    SeqassetsError,
    Stage,
    Task,
    load_auto_tokenizer,
    suggest,
)
from seqassets.stages.prompts.chat_template import ChatTemplate
from seqassets.stages.prompts.encoder import PromptEncoder, unescaped
from seqassets.stages.prompts.examples import Examples, RowRejector, Template
from seqassets.stages.prompts.fields import Fields
from seqassets.stages.prompts.layout import Layout, Tokens
from seqassets.stages.prompts.shortening import NOT_CUT
from seqassets.stages.prompts.text_templates import BRACES, TextTemplate

_NAMED_TEMPLATES = ("alpaca", "mlperf", "chat")
# GPT-J's 2,048 positions, less the 128 tokens that the benchmark generates, and one more.
_MLPERF_LENGTH = 1919


class Prompt(Stage):
    """One row of the input, as the text of a `prompt`, its `input_ids` and any `labels`."""

    version = 1
    value_checks = ("vocabulary", "truncation")
    multithreaded = True
    batch_rows = 8192

    tokenizer: Pretrained
    revision: RunOnly[str | None] = None
    template: str = "alpaca"
    max_length: PositiveInt | None = None
    truncation: Literal["input", "tail"] | None = None
    labels: bool = False
    fields: dict[str, str | None] = {}
    pad_id: NonNegativeInt | None = None
    trust_remote_code: bool = False

    _tokenizer: PretrainedTokenizer
    _encoder: PromptEncoder
    _template: Template
    _layout: Layout
    _info: TokenInfo
    _doubles_a_token: bool

    @field_validator("template")
    @classmethod
    def _is_known_or_has_fields(cls, template: str) -> str:
        if template not in _NAMED_TEMPLATES and not BRACES.search(template):
            raise ValueError(
                f'there is no template "{template[:60]}". {suggest(template, _NAMED_TEMPLATES)} '
                "One of your own needs a field in braces, as in {instruction}"
            )
        return template

    @model_validator(mode="after")
    def _fields_are_used(self) -> Self:
        used = BRACES.findall(self.template) or ["instruction", "input"]
        used += ["output", "messages"] if self.template == "chat" else ["output"]
        for name, place in self.fields.items():
            if name not in used:
                raise ValueError(f'fields: the template has no "{name}". {suggest(name, used)}')
            if place is not None and not place.strip(" .["):
                raise ValueError(f'fields: name a column for "{name}"')
        if self.labels and self.fields.get("output", "output") is None:
            raise ValueError('labels: true needs an answer. Name the column of "output" in fields:')
        return self

    def needs_every_record(self) -> bool:
        return self.template == "mlperf"

    def prepare(self) -> None:
        tokenizer, is_mlperf = PretrainedTokenizer(self), self.template == "mlperf"
        self._tokenizer, facts = tokenizer, tokenizer.facts
        if not facts.encodes:
            cause = f"{self.tokenizer} is not encoded by a tokenizer.json, as prompts must be."
            raise SeqassetsError(cause, setting="tokenizer")
        if self.labels and facts.eos_id is None:
            raise SeqassetsError(
                f"{self.tokenizer} has no end token to close an answer.", setting="tokenizer"
            )
        pad_ids = (self.pad_id, facts.pad_id, facts.eos_id)
        self._info = replace(
            tokenizer.info, pad_id=next((i for i in pad_ids if i is not None), None)
        )
        self._encoder = PromptEncoder(tokenizer, escapes=not is_mlperf)
        self._template = self._chosen_template()
        # A chat template writes its own special tokens.
        prefix, suffix = ([], []) if self.template == "chat" else (facts.prefix, facts.suffix)
        limit = self.max_length or (_MLPERF_LENGTH if is_mlperf else facts.max_length)
        if limit and limit <= (specials := len(prefix + suffix)):
            cause = f"The {specials} special tokens leave no room within {limit} ids."
            raise SeqassetsError(cause, setting="max_length")
        cuts_tail = self.truncation == "tail" if self.truncation else is_mlperf
        self._layout = Layout(self._encoder, prefix, suffix, facts.eos_id, limit, cuts_tail)
        spelled = flatten(self._encoder.encode([BRACES.sub("a", self.template)]))
        self._doubles_a_token = doubled_special_token(spelled, prefix, suffix) is not None

    def build(self, task: Task, out: Output) -> None:
        rejector = RowRejector(out, self.needs_every_record())
        for batch in task.batches(self.batch_rows):
            examples = self._template.fill(batch, rejector, self._encoder.escaped)
            if not examples.prompts:
                continue
            tokens = self._layout.lay_out(examples)
            kept, wanted = examples.batch, np.ones(len(examples.prompts), np.bool_)
            for reason, problem, is_bad in tokens.faults:
                kept = rejector.keep(kept, ~is_bad[wanted], reason, problem)
                wanted &= ~is_bad
            added = self._columns(examples, tokens)
            self._write(kept, added if wanted.all() else added.filter(wanted), out)
        for warning in self._tokenizer.warnings:
            out.warn(warning)
        if self._doubles_a_token:
            out.warn(
                "The template spells a special token at its start or end, which the tokenizer adds "
                "too, so each row has it twice. Take it out of the template."
            )

    def _chosen_template(self) -> Template:
        fields = Fields(self.fields)
        if self.template != "chat":
            return TextTemplate(self.template, fields, self.labels)
        auto = load_auto_tokenizer(self)
        if not auto.chat_template:
            raise SeqassetsError(f"{self.tokenizer} has no chat template.", setting="template")
        return ChatTemplate(fields, self.labels, auto, self._encoder.special_token)

    def _columns(self, examples: Examples, tokens: Tokens) -> pa.RecordBatch:
        ids = pa.list_(pa.int32())
        columns: Sequence[tuple[pa.Field, object]] = [
            (pa.field("prompt", pa.string()), list(map(unescaped, tokens.prompts))),
            (pa.field("target", pa.string()), examples.targets),
            (self._info.field("input_ids", ids), tokens.ids),
            (pa.field("labels", ids), tokens.labels),
            (pa.field("length", pa.int32()), tokens.ids.value_lengths()),
            (pa.field("prompt_length", pa.int32()), tokens.prompt_lengths),
            (cut_field("cut_at", "input_ids"), pa.array(tokens.cuts, mask=tokens.cuts == NOT_CUT)),
        ]
        fields, values = zip(*(pair for pair in columns if pair[1] is not None), strict=True)
        return pa.record_batch(list(values), schema=pa.schema(fields))

    def _write(self, batch: Batch, added: pa.RecordBatch, out: Output) -> None:
        out.count("truncated", added.num_rows - added["cut_at"].null_count)
        out.count("tokens", added["length"].to_numpy().sum())
        out.add_columns(batch, added)
