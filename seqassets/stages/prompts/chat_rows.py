"""The conversation in each row of `prompt`'s input: its messages, or the three fields."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa

from seqassets.stage_api import Batch, SeqassetsError, suggest
from seqassets.stages.prompts.conversation_reader import ConversationReader
from seqassets.stages.prompts.conversations import Conversation, is_answer, says_something
from seqassets.stages.prompts.fields import Fields
from seqassets.stages.prompts.rejecting import RowRejector, UnfitRow
from seqassets.stages.prompts.unused_columns import check_for_input, refuse_question_parts


class ChatRows(NamedTuple):
    batch: Batch
    conversations: list[Conversation]
    has_targets: bool


def read_chats(
    batch: Batch, fields: Fields, labels: bool, escaped: Callable[[str], str], rejector: RowRejector
) -> ChatRows:
    """The rows that make a conversation, whose answer is the last message if it is one."""
    warn = rejector.out.warn
    reader = ConversationReader(fields, escaped, warn)
    turns = None if fields.is_declared("instruction") else reader.turns(batch.rows)
    if turns is None:
        return _from_fields(batch, fields, labels, reader, rejector)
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
            warn(problem)
        # Nothing is learnt from what follows the last answer.
        while labels and messages and not is_answer(messages[-1]):
            messages.pop()
        answer = [messages.pop()] if messages and is_answer(messages[-1]) else []
        if labels and not any(map(says_something, answer)):
            raise UnfitRow("empty", "it has no answer from the assistant")
        return reader.conversation(messages, answer, context)

    return ChatRows(*rejector.map(batch, read, turns, outputs, reader.contexts(batch.rows)), True)


def _from_fields(
    batch: Batch, fields: Fields, labels: bool, reader: ConversationReader, rejector: RowRejector
) -> ChatRows:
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
        [fixed], asked = (
            reader.messages([_said("user", t)]) for t in (start, start + (input or ""))
        )
        answer = reader.messages([_said("assistant", output)] if output else None)
        conversation = reader.conversation(asked, answer, context)
        return conversation._replace(fixed_characters=len(fixed["content"]))

    columns = [column.to_pylist() for column in texts]
    found = rejector.map(batch, read, *columns, reader.contexts(rows))
    return ChatRows(*found, fields.has(rows, "output"))


def _said(role: str, text: str) -> dict[str, str]:
    return {"role": role, "content": text}
