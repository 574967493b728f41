"""Making conversations fit, by shortening the last question or dropping the oldest exchanges."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqassets.stage_api.columns import Numbers
from seqassets.stages.prompts.chat_template import ChatTemplate
from seqassets.stages.prompts.conversations import Conversation, has_parts, is_answer, text_of
from seqassets.stages.prompts.encoder import PromptEncoder
from seqassets.stages.prompts.ragged import lengths_of
from seqassets.stages.prompts.rejecting import UnfitRow
from seqassets.stages.prompts.shortening import Prompts, characters_that_fit

_ROLES_THAT_STAY = ("system", "developer")


class ChatFitter(NamedTuple):
    """Each try renders and encodes a whole conversation, since a template sees all of it."""

    template: ChatTemplate
    encoder: PromptEncoder
    truncation: str | None
    """With None, only a conversation made of an instruction and an input is shortened."""
    limit: int

    def shortened(
        self, conversations: list[Conversation], lengths: Numbers
    ) -> dict[int, Conversation]:
        """By row, the conversations that had too many ids and now fit."""
        over = np.flatnonzero(lengths > self.limit)
        if not len(over) or self.truncation in ("tail", "set_aside"):
            return {}
        long = [conversations[row] for row in over]
        if self.truncation == "turns":
            found = self._without_old_exchanges(long)
        else:
            found = self._with_shorter_questions(long, lengths[over])
        return {int(over[number]): conversation for number, conversation in found.items()}

    def _with_shorter_questions(
        self, long: list[Conversation], lengths: Numbers
    ) -> dict[int, Conversation]:
        cuts_messages = self.truncation == "input"
        inputs = [_input_of(c) if cuts_messages or c.fixed_characters else "" for c in long]

        def render(row: int, input: str) -> str:
            return self._text(
                _with_input(long[row], input) if inputs[row] else long[row], long[row]
            )

        room = np.full(len(long), self.limit)
        rows, kept = characters_that_fit(
            Prompts(inputs, render), np.arange(len(long)), lengths, room, self.encoder
        )
        pairs = zip(rows.tolist(), kept.tolist(), strict=True)
        return {row: _with_input(long[row], inputs[row][:stop]) for row, stop in pairs}

    def _without_old_exchanges(self, long: list[Conversation]) -> dict[int, Conversation]:
        """Bisects for the first exchange to keep, in all the rows together."""
        starts = list(map(_exchange_starts, long))
        # Keeping from exchange `low` on is too much, and from `high` on fits or leaves nothing.
        low, high = np.zeros(len(long), np.int64), np.array(list(map(len, starts)))
        found: dict[int, Conversation] = {}
        while len(rows := np.flatnonzero(high - low > 1)):
            middles = (low + high)[rows] // 2
            tries = {
                row: _from_message(long[row], starts[row][middle])
                for row, middle in zip(rows.tolist(), middles.tolist(), strict=True)
            }
            texts = [self._text(short, long[row]) for row, short in tries.items()]
            fits = lengths_of(self.encoder.encode(texts)) <= self.limit
            high[rows[fits]], low[rows[~fits]] = middles[fits], middles[~fits]
            found |= {row: tries[row] for row in rows[fits].tolist()}
        return found

    def _text(self, short: Conversation, whole: Conversation) -> str:
        """A try that the template refuses counts as too long."""
        try:
            return self.template.text(short)
        except UnfitRow:
            return self.template.text(whole)


def _input_of(conversation: Conversation) -> str:
    last = conversation.prompt[-1]
    return "" if is_answer(last) else text_of(last)[conversation.fixed_characters :]


def _with_input(conversation: Conversation, input: str) -> Conversation:
    *earlier, last = conversation.prompt
    room = conversation.fixed_characters + len(input)
    if not has_parts(last):
        return conversation._replace(prompt=[*earlier, last | {"content": last["content"][:room]}])
    parts: list[dict[str, str]] = []
    for part in last["content"]:
        if room > 0 or not parts:
            parts.append(part | {"text": part["text"][:room]})
        room -= len(part["text"])
    return conversation._replace(prompt=[*earlier, last | {"content": parts}])


def _exchange_starts(conversation: Conversation) -> list[int]:
    """An exchange is what a user says, with all the answers and tool replies that follow it."""
    roles = [message["role"] for message in conversation.prompt]
    spoken = [number for number, role in enumerate(roles) if role not in _ROLES_THAT_STAY]
    pairs = pairwise(spoken)
    return [0, *(now for before, now in pairs if roles[now] == "user" != roles[before])]


def _from_message(conversation: Conversation, start: int) -> Conversation:
    staying = [m for m in conversation.prompt[:start] if m["role"] in _ROLES_THAT_STAY]
    return conversation._replace(prompt=staying + conversation.prompt[start:])
