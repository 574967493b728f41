"""A conversation as a chat template takes it, and what its messages say."""

from typing import Any, NamedTuple

Message = dict[str, Any]

REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
"""The names that a message's reasoning goes by, the usual one first."""


class Conversation(NamedTuple):
    """A prompt and its answer. All of its text has been through `PromptEncoder.escaped`."""

    prompt: list[Message]
    answer: list[Message]
    """Empty where the model is to write it."""
    variables: dict[str, Any]
    """What the template gets besides the messages, such as `tools`."""
    fixed_characters: int = 0
    """How much of the prompt's last message is an instruction, which is never shortened."""
    has_system_column: bool = False
    """Whether the first message comes from the column `system`."""

    @property
    def messages(self) -> list[Message]:
        return self.prompt + self.answer


def is_answer(message: Message) -> bool:
    return bool(message["role"] == "assistant")


def text_of(message: Message) -> str:
    """A message's content, with any text parts joined."""
    content = message.get("content")
    if has_parts(message):
        return "".join(part["text"] for part in message["content"])
    return content if isinstance(content, str) else ""


def has_parts(message: Message) -> bool:
    """Whether its content is a list of text parts, and not one string."""
    content = message.get("content")
    return type(content) is list and all(map(_is_text_part, content))


def says_something(message: Message) -> bool:
    """Whether it has any text, reasoning or call of a tool."""
    extras = ("tool_calls", "function_call", *REASONING_KEYS)
    return bool(text_of(message).strip()) or any(map(message.get, extras))


def _is_text_part(part: Any) -> bool:
    return type(part) is dict and type(part.get("text")) is str
