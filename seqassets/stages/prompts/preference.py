from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from seqassets.stage_api import Batch, Output, SeqassetsError, Task
from seqassets.stage_api.columns import (
    PAIR_MASKS,
    Numbers,
    flatten,
    unflatten,
    with_special_tokens,
    without_special_tokens,
)
from seqassets.stages.prompts.chat_template import PrintCheck
from seqassets.stages.prompts.conversations import (
    Conversation,
    ConversationReader,
    Message,
    as_turns,
    is_answer,
    says_something,
    text_of,
)
from seqassets.stages.prompts.encoder import Fault
from seqassets.stages.prompts.fields import (
    CONTEXT_FIELDS,
    Fields,
    check_for_prompt,
    refuse_context_columns,
    refuse_question_parts,
)
from seqassets.stages.prompts.ragged import lengths_of, replaced, shared_starts, sliced
from seqassets.stages.prompts.rejecting import RowRejector, UnfitRow
from seqassets.stages.prompts.shortening import ChatFitter
from seqassets.stages.prompts.template_stage import TemplateStage, template_among
from seqassets.stages.prompts.text_templates import BRACES, fill_template

_ANSWERS = ("chosen", "rejected")


class Preference(TemplateStage):
    """One prompt with a better and a worse answer: `prompt_ids`, `chosen_ids`, `rejected_ids`."""

    version = 2

    template: Annotated[str | None, template_among("alpaca", "chat")] = None
    """By default messages go through the chat template, and text is taken as it stands."""

    @model_validator(mode="after")
    def _settings_have_effect(self) -> Self:
        if self.template in (None, "chat"):
            self._check_settings(["prompt", *_ANSWERS, *CONTEXT_FIELDS], may_be_chat=True)
        else:
            named = BRACES.findall(str(self.template)) or ["instruction", "input"]
            self._check_settings([*named, *_ANSWERS], may_be_chat=False)
        if any(Fields(self.fields).is_withheld(name) for name in _ANSWERS):
            raise ValueError('fields: name the columns of "chosen" and "rejected"')
        return self

    def prepare(self) -> None:
        self._load_tokenizer()

    def build(self, task: Task, out: Output) -> None:
        rejector, fields = RowRejector(out, keeps_every_row=False), Fields(self.fields)
        reader = ConversationReader(fields, self._encoder.escaped, rejector)
        print_check = None
        for batch in task.batches(self.batch_rows):
            for name in _ANSWERS:
                fields.values(batch.rows, name)
            if self.template not in (None, "chat"):
                self._write_filled(batch, fields, rejector)
                continue
            has_prompts = fields.has(batch.rows, "prompt") or fields.is_withheld("prompt")
            prompts = None if has_prompts else reader.turns(batch.rows)
            if prompts is None:
                if not has_prompts:
                    check_for_prompt(batch.rows, fields)
                refuse_question_parts(batch.rows, fields, ["prompt", *_ANSWERS])
            columns = [prompts or reader.values(batch.rows, "prompt")]
            columns += [reader.values(batch.rows, name) for name in _ANSWERS]
            if prompts is not None or self._is_chat(batch, fields):
                print_check = print_check or PrintCheck(self._fitter.template, out.warn)
                self._write_chats(batch, columns, reader, print_check)
            else:
                self._write_plain(batch, columns, fields, rejector)
        if print_check:
            print_check.report()
        for warning in self._tokenizer.warnings:
            out.warn(warning)

    @cached_property
    def _fitter(self) -> ChatFitter:
        return self._load_chat_template(has_answers=True)

    def _is_chat(self, batch: Batch, fields: Fields) -> bool:
        """It goes by settings and types, so that a row does not depend on those beside it."""
        if self.template or self.chat_template:
            return True
        names = [name for name in ("prompt", *_ANSWERS) if fields.has(batch.rows, name)]
        kinds = [fields.values(batch.rows, name).type for name in names]
        return any(pa.types.is_nested(kind) or isinstance(kind, pa.JsonType) for kind in kinds)

    def _write_plain(
        self, batch: Batch, columns: list[list[Any]], fields: Fields, rejector: RowRejector
    ) -> None:
        """The text is all there is, so a special token's spelling in it is that token."""
        if self.truncation in ("input", "turns"):
            cause = f"truncation: {self.truncation} needs a template, and the rows hold plain text."
            raise SeqassetsError(f"{cause} Remove it, or choose a template.", setting="template")
        refuse_context_columns(batch.rows, fields, ["prompt", *_ANSWERS], "Plain text")
        for origin, *row in zip(batch.origins, *columns, strict=True):
            if any(map(as_turns, row)):
                problem = "The row holds messages as JSON text. Set template: chat to read them."
                rejector.out.refuse(origin, problem)
        if fields.has(batch.rows, "prompt"):
            # Where other rows have a prompt, the start that two answers share is no stand-in.
            columns[0] = ["" if prompt is None else prompt for prompt in columns[0]]
        self._write_texts(batch, columns, batch.origins[:0], rejector)

    def _write_filled(self, batch: Batch, fields: Fields, rejector: RowRejector) -> None:
        """The prompt is a template of plain text, filled from each row."""
        encoder, facts = self._encoder, self._tokenizer.facts
        batch = rejector.keep_filled(batch, fields, _ANSWERS)
        examples = fill_template(str(self.template), batch, fields, encoder, rejector)
        batch, prompts, short = examples.batch, examples.prompts, {}
        answers = [encoder.escaped_column(fields.text(batch.rows, name)) for name in _ANSWERS]
        if self.truncation == "input":
            longer = np.maximum(*(lengths_of(encoder.encode(texts)) for texts in answers))
            # One id is for the end token.
            room = self._limit() - len(facts.prefix + facts.suffix) - longer - 1
            short = examples.shortened(encoder, lengths_of(encoder.encode(prompts)), room)
            prompts = [short.get(row, prompt) for row, prompt in enumerate(prompts)]
        self._write_texts(batch, [prompts, *answers], batch.origins[list(short)], rejector)

    def _write_texts(
        self, batch: Batch, columns: list[list[Any]], shortened: Numbers, rejector: RowRejector
    ) -> None:
        batch, pairs = rejector.map(batch, _text_pair, *columns)
        facts, end = self._tokenizer.facts, self._encoder.spelling(self._end_id())
        texts = [[p, *(p + a.removesuffix(end) + end for a in answers)] for p, *answers in pairs]
        bare, faults = self._encoded(texts)
        ids, around = [], (facts.prefix, facts.suffix)
        for items, offsets in map(flatten, bare):
            inner = without_special_tokens((items.astype(np.int32), offsets), *around)
            ids.append(unflatten(*with_special_tokens(inner, *around)))
        self._write(batch, ids, faults, shortened, rejector)

    def _write_chats(
        self, batch: Batch, columns: list[list[Any]], reader: ConversationReader, check: PrintCheck
    ) -> None:
        template, rejector = self._fitter.template, reader.rejector

        def rendered(pair: list[Conversation]) -> list[str]:
            return list(map(template.text, (pair[0]._replace(answer=[]), *pair)))

        def read(*values: Any) -> tuple[list[Conversation], list[str]]:
            pair = list(map(template.adapted, _chat_pair(reader, *values)))
            texts = rendered(pair)
            check.watch(pair[0], texts[1])
            check.watch(pair[1], texts[2])
            return pair, texts

        batch, rows = rejector.map(batch, read, *columns, reader.contexts(batch.rows))
        ids, faults = self._encoded([texts for _, texts in rows])
        # What makes the longer conversation fit is done to both.
        lengths = np.stack([lengths_of(ids[1]), lengths_of(ids[2])])
        longer = [pair[side] for (pair, _), side in zip(rows, lengths.argmax(0), strict=True)]
        if short := self._fitter.shortened(longer, lengths.max(0)):
            pairs = ([c._replace(prompt=short[row].prompt) for c in rows[row][0]] for row in short)
            again = map(self._encoder.encode, zip(*map(rendered, pairs), strict=True))
            ids = [replaced(old, list(short), new) for old, new in zip(ids, again, strict=True)]
        self._write(batch, ids, faults, batch.origins[list(short)], rejector)

    def _encoded(self, rows: list[list[str]]) -> tuple[list[pa.Array], list[Fault]]:
        """A row has three texts: its prompt alone, and then with each answer."""
        texts = [[row[index] for row in rows] for index in range(3)]
        ids = list(map(self._encoder.encode, texts))
        return ids, self._encoder.faults(texts[1], ids[1]) + self._encoder.faults(texts[2], ids[2])

    def _write(
        self,
        batch: Batch,
        ids: list[pa.Array],
        faults: list[Fault],
        shortened: Numbers,
        rejector: RowRejector,
    ) -> None:
        """`ids` and `faults` are those of `_encoded`, and `shortened` has origins."""
        if not batch.rows.num_rows:
            return
        (asked, *wholes), limit = ids, self._limit()
        # The answers start where either text's ids first differ from the prompt's, as in TRL.
        starts = np.minimum(*(shared_starts(asked, whole) for whole in wholes))
        stops = [np.minimum(lengths_of(whole), limit) for whole in wholes]
        lengths = np.maximum(*map(lengths_of, wholes))
        is_cut = lengths > limit
        too_long = starts >= limit if self.truncation == "tail" else is_cut
        is_same = shared_starts(*wholes) >= np.maximum(*stops)
        faults += [
            Fault("empty", "its prompt has no token", starts == 0),
            Fault("too_long", f"it does not fit in {limit:,} tokens", too_long, lengths),
            Fault("same_answers", "its two answers have the same ids", is_same),
        ]
        starts = np.minimum(starts, limit)
        columns = [sliced(asked, np.zeros_like(starts), starts)]
        columns += [sliced(whole, starts, stop) for whole, stop in zip(wholes, stops, strict=True)]
        schema = pa.schema(self._info.field(name, pa.list_(pa.int32())) for name in PAIR_MASKS)
        truncated = np.append(shortened, batch.origins[is_cut])
        batch, added = rejector.without_faults(batch, pa.record_batch(columns, schema), faults)
        rejector.out.count("truncated", np.isin(batch.origins, truncated).sum())
        rejector.out.count("tokens", sum(len(column.flatten()) for column in added.columns))
        rejector.out.add_columns(batch, added)


def _text_pair(prompt: Any, chosen: Any, rejected: Any) -> tuple[str, str, str]:
    """Without a prompt, it is the start that both texts have, less a space at its end."""
    chosen, rejected = ("" if text is None else str(text) for text in (chosen, rejected))
    _check_answers(chosen, rejected)
    if prompt is None:
        size = min(len(commonprefix([chosen, rejected])), len(chosen) - 1, len(rejected) - 1)  # noqa: RUF071
        differs = chosen[size] != rejected[size]
        size -= differs and chosen[:size].endswith(" ")
        prompt, chosen, rejected = chosen[:size], chosen[size:], rejected[size:]
    if prompt == "":
        raise UnfitRow("empty", "it has no prompt")
    return str(prompt), chosen, rejected


def _chat_pair(
    reader: ConversationReader, prompt: Any, chosen: Any, rejected: Any, context: tuple[Any, ...]
) -> list[Conversation]:
    """Two conversations that differ only in their answers.

    Text counts as one message. The prompt may be given apart, be repeated in both, or both.
    """
    asked = reader.messages(prompt, "user")
    good, bad = (reader.messages(answer, "assistant") for answer in (chosen, rejected))
    _check_answers(good, bad)
    shared = 0
    while shared < min(len(good), len(bad)) - 1 and good[shared] == bad[shared]:
        shared += 1
    # Some sets have a column of messages that only repeats the chosen conversation.
    if not asked or asked == good:
        asked = good[:shared]
    elif good[: len(asked)] == asked and len(asked) <= shared:
        # Some sets give as the prompt only the first question of a longer conversation.
        shared = shared if isinstance(prompt, str) else len(asked)
        asked = good[:shared]
    elif _holds(good[:shared], asked):
        asked = good[:shared]
    elif not is_answer(good[0]):
        raise UnfitRow("malformed", "its answers start with another prompt than the row's own")
    else:
        shared = 0
    good, bad = good[shared:], bad[shared:]
    if not all(is_answer(answer[0]) for answer in (good, bad)):
        raise UnfitRow("malformed", "its two conversations differ before the assistant answers")
    if not all(any(map(says_something, answer)) for answer in (good, bad)):
        raise UnfitRow("empty", "an answer is empty")
    first = reader.conversation(asked, good, context)
    return [first, first._replace(answer=bad)]


def _check_answers(chosen: Sequence[Any], rejected: Sequence[Any]) -> None:
    for name, answer in (("chosen", chosen), ("rejected", rejected)):
        if not answer:
            raise UnfitRow("empty", f'the field "{name}" is missing or empty')
    if chosen == rejected:
        raise UnfitRow("same_answers", "its two answers are the same")


def _holds(messages: list[Message], asked: list[Message]) -> bool:
    """Whether the text of each message in `asked` is that of one of `messages`."""
    said = {text_of(message).strip() for message in messages}
    return all(text_of(message).strip() in said for message in asked)
