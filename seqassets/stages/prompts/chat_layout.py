"""The stage `prompt` with `template: chat`: a row's conversation, its ids and their labels."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch, SeqassetsError, suggest
from seqassets.stage_api.columns import IGNORED_LABEL, Numbers, flatten, joined_ranges, unflatten
from seqassets.stages.prompts.answer_finder import AnswerFinder
from seqassets.stages.prompts.chat_template import PrintCheck
from seqassets.stages.prompts.conversations import (
    Conversation,
    ConversationReader,
    Message,
    is_answer,
    says_something,
    text_of,
)
from seqassets.stages.prompts.encoder import Fault, Tokens, is_escaped, unescaped
from seqassets.stages.prompts.fields import check_for_input, refuse_question_parts
from seqassets.stages.prompts.ragged import lengths_of, sliced
from seqassets.stages.prompts.rejecting import UnfitRow
from seqassets.stages.prompts.shortening import ChatFitter, with_shorter_rows

_KNOWN_ROLES = {"system", "developer", "user", "assistant", "tool", "function", "ipython"}


class _Rendered(NamedTuple):
    conversation: Conversation
    text: str
    prompt_size: int
    """The characters before the last answer."""
    bounds: list[int]
    """The start, stop, start, ... of what is labelled, in characters."""


class ChatLayout:
    """Turns the conversations of one shard into ids and labels, within `max_length`."""

    def __init__(
        self, fitter: ChatFitter, reader: ConversationReader, label_turns: str | None
    ) -> None:
        """`label_turns` is None where no labels are wanted."""
        self._fitter, self._reader = fitter, reader
        self._finder = AnswerFinder(fitter.template, fitter.encoder.special_token)
        self._template, self._encoder = fitter.template, fitter.encoder
        self._label_turns, self._warn = label_turns, reader.rejector.out.warn
        self.print_check = PrintCheck(self._template, self._warn, ["weight"] if label_turns else [])

    def lay_out(self, batch: Batch) -> Tokens | None:
        """The tokens of the rows that the template takes, if there are any such rows."""
        reader, has_labels = self._reader, bool(self._label_turns)
        turns = None if reader.fields.is_declared("instruction") else reader.turns(batch.rows)
        if turns is None:
            read, chats = _from_fields(batch, has_labels, reader)
        else:
            read, chats = _from_messages(batch, turns, has_labels, reader)
        batch, rows = reader.rejector.map(read, self._first_rendering, chats)
        if not rows:
            return None
        targets = None
        if turns is not None or reader.fields.has(batch.rows, "output"):
            answers = [unescaped("".join(map(text_of, chat.answer))) or None for chat in chats]
            targets = pa.array(answers, pa.string()).filter(np.isin(read.origins, batch.origins))
        limit, truncation = self._fitter.limit, self._fitter.truncation
        ids, cuts, unplaced = self._fitted(rows)
        texts, lengths = [row.text for row in rows], lengths_of(ids)
        labels, prompt_lengths = self._labels(rows, ids) if self._label_turns else (None, lengths)
        too_long = (lengths > limit) & (truncation != "tail")
        problem = f"it does not fit in {limit:,} tokens"
        if truncation == "turns":
            problem += ", even with only its last exchange"
        elif not truncation:
            problem += ". truncation: turns would drop its oldest exchanges"
        faults = [
            Fault("chat_template", "its labels cannot be placed once it is shortened", unplaced),
            *self._encoder.faults(texts, ids),
            Fault("empty", "its prompt has no token", prompt_lengths == 0),
            Fault("too_long", problem, too_long, lengths),
        ]
        if (lengths > limit).any():
            cuts[lengths > limit] = limit
            starts, stops = np.zeros_like(lengths), np.minimum(lengths, limit)
            ids = sliced(ids, starts, stops)
            labels = None if labels is None else sliced(labels, starts, stops)
        if labels is not None:
            items, offsets = flatten(labels)
            unlabelled = np.diff(np.flatnonzero(items != IGNORED_LABEL).searchsorted(offsets)) == 0
            faults.append(Fault("no_answer", "no token of its answer is left", unlabelled))
        if any(map(is_escaped, texts)):
            self._warn(
                "Some messages spell a special token. It is encoded as plain text, so that a "
                "message cannot forge a turn."
            )
        prompts = [row.text[: row.prompt_size] for row in rows]
        prompt_lengths = np.minimum(prompt_lengths, limit)
        return Tokens(batch, prompts, targets, ids, labels, prompt_lengths, cuts, faults)

    def _first_rendering(self, conversation: Conversation) -> _Rendered:
        shown = conversation if self._label_turns else conversation._replace(answer=[])
        row = self._rendered(self._template.adapted(shown))
        self.print_check.watch(row.conversation, row.text)
        return row

    def _rendered(self, conversation: Conversation) -> _Rendered:
        text = self._template.text(conversation)
        if not self._label_turns:
            return _Rendered(conversation, text, len(text), [])
        messages, last = conversation.messages, len(conversation.prompt)
        spans = self._finder.spans(conversation, text)
        answer = next((span for span in spans if span.message == last), None)
        if answer is None:
            raise UnfitRow("chat_template", "the chat template prints nothing of its last answer")
        for message in messages:
            if message["role"] not in _KNOWN_ROLES or "weight" in message:
                self._check_role_and_weight(message)
        first = last if self._label_turns == "last" else 0
        learnt = (s for s in spans if s.message >= first and messages[s.message].get("weight") != 0)
        bounds = [bound for _, start, stop in learnt for bound in (start, stop)]
        if not bounds:
            raise UnfitRow("no_answer", "every answer that would be labelled has weight 0")
        return _Rendered(conversation, text, self._finder.prompt_size(text, answer), bounds)

    def _check_role_and_weight(self, message: Message) -> None:
        if message["role"] not in _KNOWN_ROLES:
            self._warn(
                f'Messages of the role "{unescaped(message["role"])[:40]}" get no labels. If they '
                'are the model\'s, call the role "assistant".'
            )
        if (weight := message.get("weight")) and not is_answer(message):
            self._warn("A weight has no effect on a message that is not the assistant's.")
        elif weight and weight != 1:
            raise UnfitRow(
                "malformed", f"an answer has the weight {weight}, and labels hold 0 or 1"
            )

    def _fitted(self, rows: list[_Rendered]) -> tuple[pa.Array, Numbers, NDArray[np.bool_]]:
        """Shorten `rows` in place. Gives their ids and cuts, and which lost their labels by it."""
        ids = self._encoder.encode([row.text for row in rows])
        unplaced, texts = np.zeros(len(rows), np.bool_), {}
        short = self._fitter.shortened([row.conversation for row in rows], lengths_of(ids))
        for number, chat in short.items():
            try:
                rows[number] = self._rendered(chat)
                texts[number] = rows[number].text
            except UnfitRow:
                unplaced[number] = True
        keeps_start = self._fitter.truncation != "turns"
        return *with_shorter_rows(ids, texts, self._encoder, keeps_start=keeps_start), unplaced

    def _labels(self, rows: list[_Rendered], ids: pa.Array) -> tuple[pa.Array, Numbers]:
        """The labels of whole rows, and the number of ids before each row's last answer."""
        # The prompt's end goes along as one more span, which is taken out again.
        asked = [[*row.bounds, row.prompt_size, len(row.text)] for row in rows]
        spans = self._encoder.token_spans([row.text for row in rows], ids, asked)
        items, offsets = flatten(ids)
        is_prompt = np.zeros(len(spans), np.bool_)
        is_prompt[np.cumsum([len(found) // 2 for found in asked]) - 1] = True
        starts, stops = spans[~is_prompt & (spans[:, 1] > spans[:, 0])].T
        labels = np.full(len(items), IGNORED_LABEL, np.int32)
        learnt = joined_ranges(starts, stops - starts)
        labels[learnt] = items[learnt]
        # Generation marks may take in a line break or two after the special token.
        ends = items[np.maximum(stops[:, None] - [1, 2, 3], starts[:, None])]
        if not np.isin(ends, self._encoder.special_ids).any():
            self._warn(
                "No labelled answer ends with a special token, so a model may not learn to stop. "
                "Set chat_template: to a template that closes each answer with {{ eos_token }}."
            )
        return unflatten(labels, offsets), spans[is_prompt, 0] - offsets[:-1]


def _from_messages(
    batch: Batch, turns: list[Any], labels: bool, reader: ConversationReader
) -> tuple[Batch, list[Conversation]]:
    """The rows that make a conversation, whose answer is the last message if it is one."""
    fields, rejector = reader.fields, reader.rejector
    if fields.is_declared("input"):
        raise SeqassetsError(
            "The rows hold messages, which have no place for the input that fields: names. Remove "
            "input: there, or set fields: {messages: null} to use an instruction and that input."
        )
    has_output = fields.is_declared("output")
    outputs = reader.values(batch.rows, "output")

    def read(value: Any, output: Any, context: tuple[Any, ...]) -> Conversation:
        messages = reader.messages(value)
        ends_with_answer = bool(messages) and is_answer(messages[-1])
        if has_output:
            added = reader.messages(output, "assistant")
            if labels and not (added or ends_with_answer):
                raise UnfitRow("empty", 'the field "output" is missing or empty')
            if messages[-len(added) :] != added:
                messages += added
        elif output and not ends_with_answer:
            problem = (
                'A conversation ends without an answer, and has a column "output". If that is the '
                "answer, set fields: {output: output}, and otherwise fields: {output: null}."
            )
            if labels:
                raise SeqassetsError(problem)
            rejector.out.warn(problem)
        # Nothing is learnt from what follows the last answer.
        while labels and messages and not is_answer(messages[-1]):
            messages.pop()
        answer = [messages.pop()] if messages and is_answer(messages[-1]) else []
        if labels and not any(map(says_something, answer)):
            raise UnfitRow("empty", "it has no answer from the assistant")
        return reader.conversation(messages, answer, context)

    return rejector.map(batch, read, turns, outputs, reader.contexts(batch.rows))


def _from_fields(
    batch: Batch, labels: bool, reader: ConversationReader
) -> tuple[Batch, list[Conversation]]:
    """The rows that have an instruction, which with any input makes the user's one message."""
    fields, rejector = reader.fields, reader.rejector
    if not fields.has(batch.rows, "instruction") and not fields.is_withheld("messages"):
        raise SeqassetsError(
            'The chat template needs "messages", "conversations" or "instruction", and the input '
            f"has no such column. {suggest('messages', batch.rows.schema.names)} Name the column "
            "with fields: {messages: COLUMN} or fields: {instruction: COLUMN}."
        )
    if fields.is_declared("messages"):
        raise SeqassetsError("fields: names both messages and an instruction. Remove one of them.")
    if labels and fields.is_withheld("output"):
        raise SeqassetsError(
            'labels: true needs an answer. Name the column of "output" in fields:.'
        )
    if not fields.has(batch.rows, "input"):
        check_for_input(batch.rows, fields, rejector.out)
    refuse_question_parts(batch.rows, fields, ["instruction", "input"])
    batch = rejector.keep_filled(batch, fields, ["instruction", *["output"] * labels])
    rows = batch.rows
    texts = (
        fields.text(rows, name) if fields.has(rows, name) else pa.nulls(len(rows))
        for name in ("instruction", "input", "output")
    )

    def read(instruction: str, input: str, output: str, context: tuple[Any, ...]) -> Conversation:
        start = f"{instruction}\n\n" if input else instruction
        asked = [reader.said("user", start + (input or ""))]
        answer = [reader.said("assistant", output)] if output else []
        conversation = reader.conversation(asked, answer, context)
        return conversation._replace(fixed_characters=len(reader.escaped(start)))

    columns = [column.to_pylist() for column in texts]
    return rejector.map(batch, read, *columns, reader.contexts(rows))
