"""Making prompts fit, by shortening their input or by dropping a conversation's oldest exchanges.

A text's ids change with what surrounds it, so each try encodes the whole prompt. All the rows of a
batch are tried together, and most are settled in three or four rounds.
"""

import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.stage_api.columns import Numbers
from seqassets.stages.prompts.chat_template import ChatTemplate
from seqassets.stages.prompts.conversations import Conversation, has_parts, is_answer, text_of
from seqassets.stages.prompts.encoder import NOT_CUT, PromptEncoder
from seqassets.stages.prompts.ragged import lengths_of, replaced, shared_starts
from seqassets.stages.prompts.rejecting import UnfitRow

_ROUNDS_OF_GUESSING = 5
_REST_OF_WORD = re.compile(r"(?<=\w)\w{1,30}\b")
_ROLES_THAT_STAY = ("system", "developer")


class Shortener(NamedTuple):
    """Finds how much to keep of rows that have too many ids, be it in characters or exchanges."""

    encoder: PromptEncoder
    render: Callable[[int, int], str]
    """A row's text, given how much of it is kept."""
    lengths: Numbers
    """The number of ids in each whole row."""
    room: Numbers

    def most_that_fits(self, sizes: Mapping[int, int]) -> dict[int, int]:
        """By row, an amount below its size that fills its room, or all but.

        A prompt that keeps nothing asks about something that is not there, so such rows are absent.
        """
        rows, high = np.array([list(sizes), list(sizes.values())], np.int64)
        # Keeping `low` gives `low_ids` ids, which fit unless nothing does. `high` gives too many.
        low, room, high_ids = np.zeros_like(rows), self.room[rows], self.lengths[rows]
        low_ids, rounds = self._id_counts(rows, low), 0
        while len(left := np.flatnonzero((low_ids < room) & (high - low > 1))):
            # Interpolation is quick on even text, and halving bounds the rounds on any other.
            share = (room - low_ids)[left] / (high_ids - low_ids)[left]
            if rounds >= _ROUNDS_OF_GUESSING and rounds % 2:
                share[:] = 0.5
            span = (high - low)[left]
            guess = low[left] + np.clip((share * span).astype(np.int64), 1, span - 1)
            found, rounds = self._id_counts(rows[left], guess), rounds + 1
            fits = found <= room[left]
            low[left[fits]], low_ids[left[fits]] = guess[fits], found[fits]
            high[left[~fits]], high_ids[left[~fits]] = guess[~fits], found[~fits]
        return dict(zip(rows[low > 0].tolist(), low[low > 0].tolist(), strict=True))

    def characters_that_fit(self, inputs: Mapping[int, str]) -> dict[int, int]:
        """By row, how much of its input fits. The last word is finished if that fills the room."""
        kept = self.most_that_fits({row: len(text) for row, text in inputs.items() if text})
        rests = {row: _REST_OF_WORD.match(inputs[row], stop) for row, stop in kept.items()}
        ends = {row: rest.end() for row, rest in rests.items() if rest}
        rows, longer = np.array([list(ends), list(ends.values())], np.int64)
        fills = self._id_counts(rows, longer) == self.room[rows]
        return kept | {row: ends[row] for row in rows[fills].tolist()}

    def _id_counts(self, rows: Numbers, amounts: Numbers) -> Numbers:
        return lengths_of(
            self.encoder.encode(list(map(self.render, rows.tolist(), amounts.tolist())))
        )


def with_shorter_rows(
    ids: pa.Array, texts: Mapping[int, str], encoder: PromptEncoder, *, keeps_start: bool = True
) -> tuple[pa.Array, Numbers]:
    """`ids` with the rows in `texts` encoded anew, and how many ids come before each row's cut."""
    cuts, rows = np.full(len(ids), NOT_CUT), list(texts)
    if not rows:
        return ids, cuts
    short, whole = encoder.encode(list(texts.values())), ids.take(rows)
    cuts[rows] = (
        list(map(_before_shared_end, short, whole)) if keeps_start else shared_starts(short, whole)
    )
    return replaced(ids, rows, short), cuts


def _before_shared_end(short: pa.ListScalar, whole: pa.ListScalar) -> int:
    """How many ids of `short` come before the end that both have."""
    end = whole.values.to_numpy()[len(whole) - len(short) :]
    differing = np.flatnonzero(short.values.to_numpy() != end)
    return int(differing[-1]) + 1 if len(differing) else 0


class ChatFitter(NamedTuple):
    """A chat template, with what it takes to make its conversations fit."""

    template: ChatTemplate
    encoder: PromptEncoder
    truncation: str | None
    """With None, only a conversation made of an instruction and an input is shortened."""
    limit: int

    def shortened(self, chats: list[Conversation], lengths: Numbers) -> dict[int, Conversation]:
        """By row, the conversations that had too many ids and now fit."""
        over = {row: chats[row] for row in np.flatnonzero(lengths > self.limit).tolist()}
        if not over or self.truncation in ("tail", "set_aside"):
            return {}
        by_turns = self.truncation == "turns"
        shorten = _with_last_exchanges if by_turns else _with_shorter_input

        def render(row: int, amount: int) -> str:
            try:
                return (
                    ""
                    if by_turns and not amount
                    else self.template.text(shorten(over[row], amount))
                )
            except UnfitRow:
                # A try that the template refuses counts as too long.
                return self.template.text(over[row])

        search = Shortener(self.encoder, render, lengths, np.full(len(chats), self.limit))
        if by_turns:
            kept = search.most_that_fits({row: len(_exchange_starts(c)) for row, c in over.items()})
        else:
            may_cut = (row for row in over if self.truncation or over[row].fixed_characters)
            kept = search.characters_that_fit({row: _input_of(over[row]) for row in may_cut})
        return {row: shorten(over[row], amount) for row, amount in kept.items()}


def _input_of(conversation: Conversation) -> str:
    last = conversation.prompt[-1]
    return "" if is_answer(last) else text_of(last)[conversation.fixed_characters :]


def _with_shorter_input(conversation: Conversation, characters: int) -> Conversation:
    *earlier, last = conversation.prompt
    room = conversation.fixed_characters + characters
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


def _with_last_exchanges(conversation: Conversation, exchanges: int) -> Conversation:
    start = _exchange_starts(conversation)[-exchanges]
    staying = [m for m in conversation.prompt[:start] if m["role"] in _ROLES_THAT_STAY]
    return conversation._replace(prompt=staying + conversation.prompt[start:])
