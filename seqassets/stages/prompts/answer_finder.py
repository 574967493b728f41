"""Finding the assistant's turns in the text of a conversation.

Where the template does not mark them, a small mark goes into each text of each message. A template
may rewrite earlier turns, so the text of a conversation's start need not be the start of its text.
Only what lies between two neighbouring messages is compared. An answer starts after what the
template writes when it asks for that answer, and stops after what it writes when that answer is
the last.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import accumulate, product
from typing import Any, NamedTuple

from seqassets.stages.prompts.chat_template import ChatTemplate, cannot_label
from seqassets.stages.prompts.conversations import (
    REASONING_KEYS,
    Conversation,
    Message,
    has_parts,
    is_answer,
    says_something,
    text_of,
)
from seqassets.stages.prompts.rejecting import UnfitRow

# Letters and digits pass through JSON, trimming and a change of case.
_MARK = re.compile(r"zq7(\d+)m(\d+)x9v", re.IGNORECASE)
_WORD_OR_TAG = re.compile(r"<[^<>\s]*>|(\w+)")

_SLOT = re.compile(r"zq7slot(\d+)x9v")
_SHAPES_KEPT = 1024


class Span(NamedTuple):
    """Characters that the assistant wrote in a conversation's text, and their message's number."""

    message: int
    start: int
    stop: int


class Anchor(NamedTuple):
    """The mark in one text of a message: its content, its reasoning or the name of a tool."""

    message: int
    text: int


class _Marked(NamedTuple):
    """Messages with marks in them, and what the template makes of those."""

    messages: list[Message]
    variables: Mapping[str, Any]
    text: str
    """The template's output without the marks."""
    places: dict[Anchor, int]
    """Where each mark first stood in `text`, in the text's order."""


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
    """Uses the template's generation marks if it has them, and otherwise marks of our own.

    Either renders a conversation again, so the result is kept for each sequence of roles. A row
    takes it over only if its own text is exactly what that result predicts.
    """

    def __init__(self, template: ChatTemplate, special_token: re.Pattern[str]) -> None:
        self._template, self._special = template, special_token
        # Two texts never agree on half of a token, a tag or a word.
        self._unit = re.compile(rf"{special_token.pattern}|<[^<>\s]*>|\w+|.", re.DOTALL)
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
        header = self._header if self._template.has_generation_marks else ""
        return answer.start + len(header) * text.startswith(header, answer.start, answer.stop)

    def _searched(
        self, messages: list[Message], variables: dict[str, Any], text: str
    ) -> list[Span]:
        blocks = self._template.generation_blocks(messages, variables, text)
        if not blocks:
            return self._turns(messages, variables, text)
        answers = [number for number, message in enumerate(messages) if is_answer(message)]
        if len(blocks) != len(answers):
            # A turn has several blocks or none, so each goes to the turn that it overlaps most.
            if not (turns := self._turns(messages, variables, text)):
                return []
            answers = [
                max((min(stop, t.stop) - max(start, t.start), t.message) for t in turns)[1]
                for start, stop in blocks
            ]
        return [Span(number, *block) for number, block in zip(answers, blocks, strict=True)]

    def _form_of(self, shape: tuple[tuple[str, Any], ...]) -> _Form | None:
        """`shape` has the role and weight of each message."""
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

    @cached_property
    def _header(self) -> str:
        """What the template writes to ask for an answer, or else before one, if anything."""
        asked, answer = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "zq7"}
        with suppress(UnfitRow):
            bare, prompt = (self._template.render([asked], {}, flag) for flag in (False, True))
            if not (added := prompt[self._shared(prompt, bare) :]).strip():
                whole = self._template.render([asked, answer], {}).partition("zq7")[0]
                added = whole[self._shared(whole, bare) :]
            return added.lstrip()
        return ""

    def _turns(
        self, messages: list[Message], variables: Mapping[str, Any], text: str
    ) -> list[Span]:
        """A span for each answer that `text` has anything of, found without generation marks."""
        marked = self._marked(messages, variables, text)
        anchors, places = list(marked.places), marked.places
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

    def _marked(self, messages: list[Message], variables: Mapping[str, Any], text: str) -> _Marked:
        """Marks prove nothing unless the template gives the same text with them as without."""
        for place, in_empty in product((_at_end, _after_last_word), (True, False)):
            copies = [_with_marks(m, number, place, in_empty) for number, m in enumerate(messages)]
            with suppress(UnfitRow):
                if (marked := self._rendered(copies, variables)).text == text:
                    return marked
        raise cannot_label("rewrites the wording of a message")

    def _rendered(
        self, messages: list[Message], variables: Mapping[str, Any], prompting: bool = False
    ) -> _Marked:
        text, removed = self._template.render(messages, variables, prompting), 0
        places: dict[Anchor, int] = {}
        for mark in _MARK.finditer(text):
            places.setdefault(Anchor(int(mark[1]), int(mark[2])), mark.start() - removed)
            removed += len(mark[0])
        return _Marked(messages, variables, _MARK.sub("", text), places)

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
        opening, header = self._tail(marked, number, before, prompting=True), self._header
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
        """What follows an anchor in the text of the first messages, if the template prints it."""
        if count < len(marked.messages):
            try:
                marked = self._rendered(marked.messages[:count], marked.variables, prompting)
            except UnfitRow:
                return None
        start = 0 if anchor is None else marked.places.get(anchor)
        return None if start is None else marked.text[start:]

    def _shared(self, text: str, reference: str) -> int:
        """The length of the start that both have."""
        if text.startswith(reference):
            return len(reference)
        units = self._unit.finditer(reference)
        return next(unit.start() for unit in units if not text.startswith(unit[0], unit.start()))


def _is_plain(message: Message) -> bool:
    return type(message.get("content")) is str and len(message) == 2 + ("weight" in message)


def _at_end(text: str) -> int:
    """Inside any trailing space, so that a template can still trim it."""
    return len(text.rstrip())


def _after_last_word(text: str) -> int:
    """For templates that look at how a text ends, as at a closing tag."""
    return max((found.end() for found in _WORD_OR_TAG.finditer(text) if found[1]), default=0)


def _with_marks(
    message: Message, number: int, place: Callable[[str], int], in_empty: bool
) -> Message:
    """A copy with a mark at `place` in each text. With `in_empty`, an empty answer gets one too."""
    if in_empty and is_answer(message) and not says_something(message):
        return {**message, "content": f"zq7{number}m0x9v"}
    count = 0

    def mark(holder: Any, *keys: str) -> Any:
        nonlocal count
        if type(holder) is not dict:
            return holder
        holder = dict(holder)
        for key in keys:
            if type(text := holder.get(key)) is str and (at := place(text)):
                holder[key], count = f"{text[:at]}zq7{number}m{count}x9v{text[at:]}", count + 1
            elif type(text) is dict and key != "content":
                holder[key] = mark(text, "name")
        return holder

    copy: Message = mark(message, "content", "function_call", *REASONING_KEYS)
    if has_parts(message):
        copy["content"] = [mark(part, "text") for part in message["content"]]
    if "tool_calls" in message:
        copy["tool_calls"] = [mark(call, "name", "function") for call in message["tool_calls"]]
    return copy
