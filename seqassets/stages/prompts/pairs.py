"""The prompt and the two answers in each row of `preference`'s input."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import Any, NamedTuple

from seqassets.stages.prompts.conversation_reader import ConversationReader
from seqassets.stages.prompts.conversations import (
    Conversation,
    Message,
    is_answer,
    says_something,
    text_of,
)
from seqassets.stages.prompts.rejecting import UnfitRow


class TextPair(NamedTuple):
    prompt: str
    chosen: str
    rejected: str


class ChatPair(NamedTuple):
    """Two conversations that differ only in their answers."""

    chosen: Conversation
    rejected: Conversation


def text_pair(prompt: Any, chosen: Any, rejected: Any) -> TextPair:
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
    return TextPair(str(prompt), chosen, rejected)


def chat_pair(
    reader: ConversationReader, prompt: Any, chosen: Any, rejected: Any, context: tuple[Any, ...]
) -> ChatPair:
    """Text counts as one message. The prompt may be given apart, be repeated in both, or both."""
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
    return ChatPair(first, first._replace(answer=bad))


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
