from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import field_validator, model_validator

from seqassets.stage_api import Batch, OnlyFor, Output, SeqassetsError, Task
from seqassets.stage_api.columns import cut_field
from seqassets.stages.prompts.chat_rows import read_chats
from seqassets.stages.prompts.encoder import unescaped
from seqassets.stages.prompts.fields import CONTEXT_FIELDS, Fields
from seqassets.stages.prompts.layout import Layout, Tokens
from seqassets.stages.prompts.rejecting import RowRejector
from seqassets.stages.prompts.shortening import NOT_CUT
from seqassets.stages.prompts.template_stage import TemplateStage, checked_template
from seqassets.stages.prompts.text_templates import BRACES, TextTemplate

if TYPE_CHECKING:
    from seqassets.stages.prompts.chat_fitting import ChatFitter

# GPT-J's 2,048 positions, less the 128 tokens that the benchmark generates, and one more.
_MLPERF_LENGTH = 1919


class Prompt(TemplateStage):
    """One row of the input, as the text of a `prompt`, its `input_ids` and any `labels`."""

    version = 3

    template: str = "alpaca"
    labels: bool = False
    label_turns: Annotated[Literal["all", "last"], OnlyFor("template", "chat")] = "all"

    _layout: Layout
    _fitter: "ChatFitter"

    @field_validator("template")
    @classmethod
    def _is_known_or_has_fields(cls, template: str) -> str:
        return checked_template(template, ("alpaca", "mlperf", "chat"))

    @model_validator(mode="after")
    def _settings_have_effect(self) -> Self:
        used = [*(BRACES.findall(self.template) or ["instruction", "input"]), "output"]
        if self.template == "chat":
            used += ["messages", *CONTEXT_FIELDS]
        else:
            self._refuse_chat_settings()
        self._check_fields(used)
        if self.labels and self.template != "chat" and Fields(self.fields).is_withheld("output"):
            raise ValueError('labels: true needs an answer. Name the column of "output" in fields:')
        if self.label_turns != "all" and not self.labels:
            raise ValueError("label_turns: applies only to labels: true. Set that, or remove it")
        return self

    @property
    def multithreaded(self) -> bool:  # type: ignore[override]
        """Tokenising uses every core, but Jinja only one."""
        return self.template != "chat"

    def needs_every_record(self) -> bool:
        return self.template == "mlperf"

    def prepare(self) -> None:
        is_mlperf = self.template == "mlperf"
        self._load_tokenizer(escapes=not is_mlperf)
        if self.template == "chat":
            self._fitter = self._load_chat_template(has_answers=self.labels)
            return
        facts = self._tokenizer.facts
        end = self._end_id() if self.labels else None
        limit = _MLPERF_LENGTH if is_mlperf and not self.max_length else self._limit()
        if limit <= (specials := len(facts.prefix + facts.suffix)):
            cause = f"The {specials} special tokens leave no room within {limit} ids."
            raise SeqassetsError(cause, setting="max_length")
        # A special token that the template spells at its start or end is not added again.
        [spelled] = self._encoder.encode([BRACES.sub("a", self.template)]).to_pylist()
        truncation = (self.truncation or "tail") if is_mlperf else self._truncation(self.labels)
        self._layout = Layout(
            self._encoder,
            prefix=[] if set(spelled[:1]) & set(facts.prefix) else facts.prefix,
            suffix=[] if set(spelled[-1:]) & set(facts.suffix) else facts.suffix,
            eos_id=end,
            max_length=limit,
            truncation=truncation or "input",
            cuts_answers=self.truncation == "tail",
        )

    def build(self, task: Task, out: Output) -> None:
        rejector = RowRejector(out, self.needs_every_record())
        if self.template == "chat":
            self._build_chats(task, rejector)
        else:
            self._build_texts(task, rejector)
        self._pass_on_warnings(out)

    def _build_texts(self, task: Task, rejector: RowRejector) -> None:
        template = TextTemplate(self.template, Fields(self.fields), self.labels)
        layout = self._layout
        for batch in task.batches(self.batch_rows):
            examples = template.fill(batch, rejector, self._encoder.escaped)
            if examples.prompts:
                self._write(examples.batch, layout.lay_out(examples), examples.targets, rejector)

    def _build_chats(self, task: Task, rejector: RowRejector) -> None:
        from seqassets.stages.prompts.chat_layout import ChatLayout, targets_of

        layout = ChatLayout(self._fitter, self.label_turns if self.labels else None, rejector)
        fields, escaped = Fields(self.fields), self._encoder.escaped
        for batch in task.batches(self.batch_rows):
            read, conversations, has_targets = read_chats(
                batch, fields, self.labels, escaped, rejector
            )
            kept, tokens = layout.lay_out(read, conversations)
            if tokens:
                targets = targets_of(conversations).filter(np.isin(read.origins, kept.origins))
                self._write(kept, tokens, targets if has_targets else None, rejector)
        layout.finish()

    def _write(
        self, batch: Batch, tokens: Tokens, targets: pa.Array | None, rejector: RowRejector
    ) -> None:
        batch, added = rejector.without_faults(batch, self._columns(tokens, targets), tokens.faults)
        rejector.out.count("truncated", added.num_rows - added["cut_at"].null_count)
        rejector.out.count("tokens", added["length"].to_numpy().sum())
        rejector.out.add_columns(batch, added)

    def _columns(self, tokens: Tokens, targets: pa.Array | None) -> pa.RecordBatch:
        ids = pa.list_(pa.int32())
        columns: Sequence[tuple[pa.Field, object]] = [
            (pa.field("prompt", pa.string()), list(map(unescaped, tokens.prompts))),
            (pa.field("target", pa.string()), targets),
            (self._info.field("input_ids", ids), tokens.ids),
            (pa.field("labels", ids), tokens.labels),
            (pa.field("length", pa.int32()), tokens.ids.value_lengths()),
            (pa.field("prompt_length", pa.int32()), tokens.prompt_lengths),
            (cut_field("cut_at", "input_ids"), pa.array(tokens.cuts, mask=tokens.cuts == NOT_CUT)),
        ]
        fields, values = zip(*(pair for pair in columns if pair[1] is not None), strict=True)
        return pa.record_batch(list(values), schema=pa.schema(fields))
