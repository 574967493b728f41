from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from seqassets.stage_api import Batch, OnlyFor, Output, SeqassetsError, Task
from seqassets.stage_api.columns import IGNORED_LABEL, cut_field, flatten
from seqassets.stages.prompts.chat_layout import ChatLayout
from seqassets.stages.prompts.conversations import ConversationReader
from seqassets.stages.prompts.encoder import NOT_CUT, Fault, Tokens, unescaped
from seqassets.stages.prompts.fields import CONTEXT_FIELDS, Fields
from seqassets.stages.prompts.ragged import Piece, joined, lengths_of
from seqassets.stages.prompts.rejecting import RowRejector
from seqassets.stages.prompts.shortening import ChatFitter, with_shorter_rows
from seqassets.stages.prompts.template_stage import TemplateStage, template_among
from seqassets.stages.prompts.text_templates import BRACES, fill_template

# GPT-J's 2,048 positions, less the 128 tokens that the benchmark generates, and one more.
_MLPERF_LENGTH = 1919


class Prompt(TemplateStage):
    """One row of the input, as the text of a `prompt`, its `input_ids` and any `labels`."""

    version = 3

    template: Annotated[str, template_among("alpaca", "mlperf", "chat")] = "alpaca"
    labels: bool = False
    label_turns: Annotated[Literal["all", "last"], OnlyFor("template", "chat")] = "all"

    _fitter: ChatFitter
    _text_limit: int
    _around: tuple[list[int], list[int]]
    """The special tokens before and after a prompt of plain text."""

    @model_validator(mode="after")
    def _settings_have_effect(self) -> Self:
        used = [*(BRACES.findall(self.template) or ["instruction", "input"]), "output"]
        if self.template == "chat":
            used += ["messages", *CONTEXT_FIELDS]
        self._check_settings(used, may_be_chat=self.template == "chat")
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
        prefix, suffix = self._tokenizer.facts.prefix, self._tokenizer.facts.suffix
        if self.labels:
            self._end_id()  # A tokenizer with no end token is refused before any work.
        self._text_limit = _MLPERF_LENGTH if is_mlperf and not self.max_length else self._limit()
        if self._text_limit <= (specials := len(prefix + suffix)):
            cause = f"The {specials} special tokens leave no room within {self._text_limit} ids."
            raise SeqassetsError(cause, setting="max_length")
        # A special token that the template spells at its start or end is not added again.
        [spelled] = self._encoder.encode([BRACES.sub("a", self.template)]).to_pylist()
        self._around = (
            [] if set(spelled[:1]) & set(prefix) else prefix,
            [] if set(spelled[-1:]) & set(suffix) else suffix,
        )

    def build(self, task: Task, out: Output) -> None:
        rejector, chats = RowRejector(out, self.needs_every_record()), None
        if self.template == "chat":
            reader = ConversationReader(Fields(self.fields), self._encoder.escaped, rejector)
            chats = ChatLayout(self._fitter, reader, self.label_turns if self.labels else None)
        for batch in task.batches(self.batch_rows):
            if tokens := chats.lay_out(batch) if chats else self._lay_out(batch, rejector):
                kept, added = rejector.without_faults(
                    tokens.batch, self._columns(tokens), tokens.faults
                )
                out.count("truncated", added.num_rows - added["cut_at"].null_count)
                out.count("tokens", added["length"].to_numpy().sum())
                out.add_columns(kept, added)
        if chats:
            chats.print_check.report()
        for warning in self._tokenizer.warnings:
            out.warn(warning)

    def _lay_out(self, batch: Batch, rejector: RowRejector) -> Tokens | None:
        """For a template of plain text: special tokens, prompt and answer, within the limit."""
        encoder, limit, (prefix, suffix) = self._encoder, self._text_limit, self._around
        examples = fill_template(
            self.template, batch, Fields(self.fields), encoder, rejector, self.labels
        )
        if not (prompts := examples.prompts):
            return None
        is_mlperf, count, specials = self.template == "mlperf", len(prompts), len(prefix + suffix)
        truncation = (self.truncation or "tail") if is_mlperf else self._truncation(self.labels)
        bodies, bare, end = encoder.encode(prompts), joined(count, [([], 0)]), []
        if self.labels:
            texts = encoder.escaped_column(examples.targets)
            bare, end = self._without_end_token(encoder.encode(texts)), [self._end_id()]
        answers = joined(count, [(bare, lengths_of(bare)), (end, len(end))])
        short = {}
        if truncation in (None, "input"):
            room = limit - specials - lengths_of(answers)
            short = examples.shortened(encoder, lengths_of(bodies), room)
        for row, text in short.items():
            prompts[row] = text
        bodies, cuts = with_shorter_rows(bodies, short, encoder)
        cuts[list(short)] += len(prefix)

        body_lengths = np.minimum(lengths_of(bodies), limit - specials)
        prompt_lengths = body_lengths + specials
        answer_lengths = np.minimum(lengths_of(answers), limit - prompt_lengths)
        is_prompt_cut = body_lengths < lengths_of(bodies)
        is_answer_cut = answer_lengths < lengths_of(answers)
        cuts[is_answer_cut], cuts[is_prompt_cut] = limit, limit - len(suffix)
        answer: Piece = (answers, answer_lengths)
        before, after = (prefix, len(prefix)), (suffix, len(suffix))
        ids = joined(count, [before, (bodies, body_lengths), after, answer])
        # Only the user's own `truncation: tail` keeps a row with a part of its answer.
        too_long = is_prompt_cut & (truncation != "tail")
        too_long |= is_answer_cut & (self.truncation != "tail")
        lengths = lengths_of(bodies) + specials + lengths_of(answers)
        faults = [
            *encoder.faults(prompts, bodies),
            Fault("empty", "its prompt has no token", lengths_of(bodies) == 0),
            Fault("too_long", f"it does not fit in {limit:,} tokens", too_long, lengths),
        ]
        labels = None
        if self.labels:
            ignored = np.full(prompt_lengths.max(), IGNORED_LABEL, np.int32)
            labels = joined(count, [(ignored, prompt_lengths), answer])
            unanswered = (lengths_of(bare) == 0) | (answer_lengths == 0)
            faults += encoder.faults(texts, bare)
            faults.append(Fault("no_answer", "no token of its answer is left", unanswered))
        return Tokens(
            examples.batch, prompts, examples.targets, ids, labels, prompt_lengths, cuts, faults
        )

    def _without_end_token(self, answers: pa.Array) -> pa.Array:
        """With `mlperf` an answer can spell the end token itself."""
        (items, offsets), lengths = flatten(answers), lengths_of(answers)
        lengths[lengths > 0] -= items[offsets[1:][lengths > 0] - 1] == self._end_id()
        return joined(len(answers), [(answers, lengths)])

    def _columns(self, tokens: Tokens) -> pa.RecordBatch:
        ids = pa.list_(pa.int32())
        columns: list[tuple[pa.Field, object]] = [
            (pa.field("prompt", pa.string()), list(map(unescaped, tokens.prompts))),
            (pa.field("target", pa.string()), tokens.targets),
            (self._info.field("input_ids", ids), tokens.ids),
            (pa.field("labels", ids), tokens.labels),
            (pa.field("length", pa.int32()), tokens.ids.value_lengths()),
            (pa.field("prompt_length", pa.int32()), tokens.prompt_lengths),
            (cut_field("cut_at", "input_ids"), pa.array(tokens.cuts, mask=tokens.cuts == NOT_CUT)),
        ]
        fields, values = zip(*(pair for pair in columns if pair[1] is not None), strict=True)
        return pa.record_batch(list(values), schema=pa.schema(fields))
