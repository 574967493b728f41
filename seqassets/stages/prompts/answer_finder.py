"""Finding the assistant's turns in the text of a conversation."""

import re
from bisect import bisect_right
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from seqassets.stages.prompts.chat_template import GENERATION_MARK, ChatTemplate
from seqassets.stages.prompts.conversations import Conversation, Message, is_answer
from seqassets.stages.prompts.rejecting import UnfitRow
from seqassets.stages.prompts.turn_bounds import Span, TurnBounds, cannot_label

_SLOT = re.compile(r"zq7slot(\d+)x9v")
_SHAPES_KEPT = 1024

Shape = tuple[tuple[str, Any], ...]
"""The role and weight of each message."""


class _Form(NamedTuple):
    """What a template writes around the contents of any conversation of one shape, as a rule."""

    pieces: list[str]
    """The template's own text, with an empty place between two pieces for each slot."""
    slots: list[int]
    """The message whose content fills each slot."""
    spans: list[tuple[int, int, int, int, int]]
    """A message; and for its start and stop, the template's characters and the slots before."""

    def spans_in(self, text: str, contents: list[str]) -> list[Span] | None:
        """None unless `text` is just this form with these contents."""
        filled, pieces = [contents[number] for number in self.slots], self.pieces.copy()
        pieces[1::2] = filled
        if "".join(pieces) != text:
            return None
        sizes = [0, *accumulate(map(len, filled))]
        return [Span(n, start + sizes[a], stop + sizes[b]) for n, start, a, stop, b in self.spans]


class AnswerFinder:
    """Uses the template's generation marks if it has them, and otherwise `TurnBounds`.

    Either renders a conversation again, so the result is kept for each sequence of roles. A row
    takes it over only if its own text is exactly what that result predicts.
    """

    def __init__(self, template: ChatTemplate, special_token: re.Pattern[str]) -> None:
        self._template, self._bounds = template, TurnBounds(template, special_token)
        self._form = lru_cache(_SHAPES_KEPT)(self._form_of)

    def spans(self, conversation: Conversation, text: str) -> list[Span]:
        """In the order of `text`, which is the conversation's. It may raise `UnfitRow`."""
        messages = conversation.messages
        if not conversation.variables and all(map(_is_plain, messages)):
            form = self._form(tuple([(m["role"], m.get("weight")) for m in messages]))
            contents = [message["content"] for message in messages]
            if form and (
                spans := form.spans_in(text, contents)
                or form.spans_in(text, [content.strip() for content in contents])
            ):
                return spans
        return self._searched(messages, conversation.variables, text)

    def prompt_size(self, text: str, answer: Span) -> int:
        """The characters before an answer. Generation marks may take in the answer's header."""
        header = self._bounds.header if self._template.has_generation_marks else ""
        return answer.start + len(header) * text.startswith(header, answer.start, answer.stop)

    def _searched(
        self, messages: list[Message], variables: dict[str, Any], text: str
    ) -> list[Span]:
        blocks = self._generation_blocks(messages, variables, text)
        if not blocks:
            return self._bounds.spans(messages, variables, text)
        answers = [number for number, message in enumerate(messages) if is_answer(message)]
        if len(blocks) != len(answers):
            # A turn has several blocks or none, so each goes to the turn that it overlaps most.
            if not (turns := self._bounds.spans(messages, variables, text)):
                return []
            answers = [
                max((min(stop, t.stop) - max(start, t.start), t.message) for t in turns)[1]
                for start, stop in blocks
            ]
        return [Span(number, *block) for number, block in zip(answers, blocks, strict=True)]

    def _generation_blocks(
        self, messages: list[Message], variables: dict[str, Any], text: str
    ) -> list[tuple[int, int]]:
        if not self._template.has_generation_marks:
            return []
        pieces = self._template.render(messages, variables, marked=True).split(GENERATION_MARK)
        if "".join(pieces) != text or not len(pieces) % 2:
            raise cannot_label("changes text after it has marked it")
        places = list(accumulate(map(len, pieces[:-1])))
        return list(zip(places[::2], places[1::2], strict=True))

    def _form_of(self, shape: Shape) -> _Form | None:
        messages: list[Message] = [
            {"role": role, "content": f"zq7slot{number}x9v"}
            | ({} if weight is None else {"weight": weight})
            for number, (role, weight) in enumerate(shape)
        ]
        try:
            spans = self._searched(messages, {}, text := self._template.render(messages, {}))
        except UnfitRow:
            return None
        slots = list(_SLOT.finditer(text))
        ends, taken = [slot.end() for slot in slots], [0, *accumulate(len(s[0]) for s in slots)]

        def place(at: int) -> tuple[int, int]:
            return at - taken[before := bisect_right(ends, at)], before

        placed = [(span.message, *place(span.start), *place(span.stop)) for span in spans]
        return _Form(_SLOT.split(text), [int(slot[1]) for slot in slots], placed)


def _is_plain(message: Message) -> bool:
    return type(message.get("content")) is str and len(message) == 2 + ("weight" in message)
