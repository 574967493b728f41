"""Where the assistant's turns start and stop, under a template that does not say.

A template may rewrite earlier turns, so the text of a conversation's start need not be the start of
its text. Only what lies between two neighbouring messages is compared. An answer starts after what
the template writes when it asks for that answer, and stops after what it writes when that answer
is the last.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from seqassets.stages.prompts.anchors import Anchor, Anchored, after_last_word, at_end, with_marks
from seqassets.stages.prompts.chat_template import ChatTemplate
from seqassets.stages.prompts.conversations import Message, is_answer, text_of
from seqassets.stages.prompts.rejecting import UnfitRow


class Span(NamedTuple):
    """Characters that the assistant wrote in a conversation's text, and their message's number."""

    message: int
    start: int
    stop: int


class _Marked(NamedTuple):
    """A conversation with marks in its messages, and the template's output for all of it."""

    messages: list[Message]
    variables: Mapping[str, Any]
    whole: Anchored


def cannot_label(cause: str) -> UnfitRow:
    return UnfitRow(
        "chat_template",
        f"its labels cannot be placed: the chat template {cause}. Give a chat_template with "
        "{% generation %} marks",
    )


class TurnBounds:
    """Works out the spans of a conversation's answers from how the template treats them."""

    def __init__(self, template: ChatTemplate, special_token: re.Pattern[str]) -> None:
        self._template, self._special = template, special_token
        # Two texts never agree on half of a token, a tag or a word.
        self._unit = re.compile(rf"{special_token.pattern}|<[^<>\s]*>|\w+|.", re.DOTALL)

    def spans(self, messages: list[Message], variables: Mapping[str, Any], text: str) -> list[Span]:
        """One for each answer that `text`, the conversation's, has anything of."""
        marked = self._marked(messages, variables, text)
        anchors, places = list(marked.whole.places), marked.whole.places
        spans = []
        for number, message in enumerate(messages):
            if not is_answer(message):
                continue
            own = [index for index, anchor in enumerate(anchors) if anchor.message == number]
            if not own:
                self._check_left_out(messages, variables, text, number)
                continue
            if own[-1] - own[0] >= len(own):
                raise cannot_label(f"puts another message inside message {number + 1}")
            before = anchors[own[0] - 1] if own[0] else None
            low, first = places[before] if before else 0, places[anchors[own[0]]]
            start = low + self._opening_size(marked, number, before, text[low:first])
            # The template may open an answer with words that the answer has itself, as <think>.
            if text.endswith(said := text_of(message).strip(), low, first):
                start = min(start, first - len(said))
            last, following = anchors[own[-1]], anchors[own[-1] + 1 :]
            gap = text[places[last] : places[following[0]] if following else None]
            spans.append(Span(number, start, places[last] + self._closing_size(marked, last, gap)))
        return spans

    @cached_property
    def header(self) -> str:
        """What the template writes to ask for an answer, or else before one, if anything."""
        asked, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "zq7"}
        with suppress(UnfitRow):
            bare, prompt = (self._template.render([asked], {}, flag) for flag in (False, True))
            if not (added := prompt[self._shared(prompt, bare) :]).strip():
                whole = self._template.render([asked, answer], {}).partition("zq7")[0]
                added = whole[self._shared(whole, bare) :]
            return added.lstrip()
        return ""

    def _marked(self, messages: list[Message], variables: Mapping[str, Any], text: str) -> _Marked:
        """Marks prove nothing unless the template gives the same text with them as without."""
        for place, in_empty in product((at_end, after_last_word), (True, False)):
            marked = with_marks(messages, place, in_empty_answers=in_empty)
            with suppress(UnfitRow):
                if (whole := Anchored.of(self._template.render(marked, variables))).text == text:
                    return _Marked(marked, variables, whole)
        raise cannot_label("rewrites the wording of a message")

    def _check_left_out(
        self, messages: list[Message], variables: Mapping[str, Any], text: str, number: int
    ) -> None:
        """An answer that lost its marks can go unlabelled only if no word of it is in the text."""
        said = text_of(messages[number]).strip()
        if said:
            other = list(messages)
            other[number] = {**messages[number], "content": re.sub(r"(?<![</\w])\w", "0", said)}
            if self._template.render(other, variables) != text:
                raise cannot_label(f"prints only a part of message {number + 1}")

    def _opening_size(self, marked: _Marked, number: int, before: Anchor | None, gap: str) -> int:
        """How much of the text between the message before and this answer is not the answer's."""
        opening, header = self._tail(marked, number, before, prompting=True), self.header
        if opening is not None and gap.startswith(opening):
            # Some templates have a header for answers, but no generation prompt.
            rest = gap[len(opening) :].lstrip()
            lacks_header = header and header not in opening and rest.startswith(header)
            return len(gap) - len(rest) + len(header) if lacks_header else len(opening)
        if first := self._unit.match(header):
            starts = [found.start() for found in re.finditer(re.escape(first[0]), gap)]
            if starts:
                size, start = max((self._shared(gap[at:], header), at) for at in starts)
                return start + size
        closed = self._tail(marked, number, before, prompting=False)
        if opening is None or closed is None:
            if number == 0:
                return len(gap)
        elif (size := self._shared(gap, opening)) >= self._shared(opening, closed.rstrip()):
            return size
        raise cannot_label(f"opens message {number + 1} in no way that it opens a new answer")

    def _closing_size(self, marked: _Marked, last: Anchor, gap: str) -> int:
        """How much of the text between this answer's last mark and the next message is its own."""
        closing = self._tail(marked, last.message + 1, last, prompting=False)
        size = len(gap[: self._shared(gap, closing or "")].rstrip())
        tokens, end_token = list(self._special.finditer(gap)), self._template.end_token
        is_closed = any(token.end() == size for token in tokens)
        if not is_closed and (closing is None or size < len(closing.rstrip())):
            # An earlier turn may end with another token than the last. A lone token that is not
            # the end token opens the next turn.
            later = [token for token in tokens if token.end() > size]
            if later and (len(later) > 1 or later[0][0] == end_token):
                size = later[0].end()
        # A model stops at the end token, whatever the template writes after it.
        return min([size, *(token.end() for token in tokens if token[0] == end_token)])

    def _tail(
        self, marked: _Marked, count: int, anchor: Anchor | None, *, prompting: bool
    ) -> str | None:
        """What follows an anchor in the text of the first messages, if the template takes them."""
        if count == len(marked.messages):
            return marked.whole.after(anchor)
        with suppress(UnfitRow):
            text = self._template.render(marked.messages[:count], marked.variables, prompting)
            return Anchored.of(text).after(anchor)
        return None

    def _shared(self, text: str, reference: str) -> int:
        """The length of the start that both have."""
        if text.startswith(reference):
            return len(reference)
        units = self._unit.finditer(reference)
        return next(unit.start() for unit in units if not text.startswith(unit[0], unit.start()))
