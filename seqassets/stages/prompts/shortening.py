"""Shortening the inputs of prompts until the prompts fit.

A text's ids change with what surrounds it, so each try encodes the whole prompt. All the rows of a
batch are tried together, and most are settled in three or four rounds.
"""

import re
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqassets.stage_api.columns import Numbers
from seqassets.stages.prompts.encoder import PromptEncoder
from seqassets.stages.prompts.ragged import lengths_of, replaced
from seqassets.stages.prompts.text_templates import Examples

_ROUNDS_OF_GUESSING = 5
_REST_OF_WORD = re.compile(r"(?<=\w)\w{1,30}\b")
NOT_CUT = -1


class Prompts(NamedTuple):
    """The part of each prompt that may be shortened, and a row's prompt with another such part."""

    inputs: list[str]
    render: Callable[[int, str], str]


def shorten(
    examples: Examples, ids: pa.Array, room: Numbers, encoder: PromptEncoder
) -> tuple[list[str], pa.Array, Numbers]:
    """The prompts, their ids, and how many ids come before each cut.

    A prompt that is over its `room` however short its input is left as it is.
    """
    prompts, cuts = list(examples.prompts), np.full(len(ids), NOT_CUT)
    lengths = lengths_of(ids)
    over = np.flatnonzero(lengths > room)
    if not len(over):
        return prompts, ids, cuts
    tried = Prompts(examples.inputs, examples.render)
    rows, kept = characters_that_fit(tried, over, lengths[over], room[over], encoder)
    if not len(rows):
        return prompts, ids, cuts
    texts = _rendered(tried, rows, kept)
    short = encoder.encode(texts)
    for row, text, new in zip(rows, texts, short, strict=True):
        prompts[row] = text
        cuts[row] = before_shared_end(new.values.to_numpy(), ids[row].values.to_numpy())
    return prompts, replaced(ids, rows, short), cuts


def characters_that_fit(
    examples: Prompts, rows: Numbers, lengths: Numbers, room: Numbers, encoder: PromptEncoder
) -> tuple[Numbers, Numbers]:
    """The rows that can fit, and for each a length of input that fills its room, or all but."""
    shortest = lengths_of(encoder.encode(_rendered(examples, rows, np.zeros_like(rows))))
    can_fit = shortest <= room
    rows, room = rows[can_fit], room[can_fit]
    # `low` characters give `low_ids` ids, which fit. `high` characters give too many.
    low, low_ids = np.zeros_like(rows), shortest[can_fit]
    high = np.array([len(examples.inputs[row]) for row in rows], np.int64)
    high_ids = lengths[can_fit]
    for attempt in count():
        unsettled = np.flatnonzero((low_ids < room) & (high - low > 1))
        if not len(unsettled):
            break
        # Interpolation is quick on even text, and halving bounds the rounds on any other.
        share = (room - low_ids) / (high_ids - low_ids)
        if attempt >= _ROUNDS_OF_GUESSING and attempt % 2:
            share[:] = 0.5
        guess = np.clip(low + (share * (high - low)).astype(np.int64), low + 1, high - 1)[unsettled]
        found = lengths_of(encoder.encode(_rendered(examples, rows[unsettled], guess)))
        fits = found <= room[unsettled]
        low[unsettled[fits]], low_ids[unsettled[fits]] = guess[fits], found[fits]
        high[unsettled[~fits]], high_ids[unsettled[~fits]] = guess[~fits], found[~fits]
    # A prompt with nothing of its input asks about something that is not there.
    rows, low, room = rows[low > 0], low[low > 0], room[low > 0]
    return rows, _to_end_of_word(examples, rows, low, room, encoder)


def _to_end_of_word(
    examples: Prompts, rows: Numbers, characters: Numbers, room: Numbers, encoder: PromptEncoder
) -> Numbers:
    """Finish the last word, where that still just fills the room."""
    pairs = zip(rows.tolist(), characters.tolist(), strict=True)
    rests = [_REST_OF_WORD.match(examples.inputs[row], stop) for row, stop in pairs]
    longer = np.array([rest.end() if rest else 0 for rest in rests], np.int64)
    if len(cut := np.flatnonzero(longer)):
        found = lengths_of(encoder.encode(_rendered(examples, rows[cut], longer[cut])))
        whole = cut[found == room[cut]]
        characters[whole] = longer[whole]
    return characters


def _rendered(examples: Prompts, rows: Numbers, characters: Numbers) -> list[str]:
    pairs = zip(rows.tolist(), characters.tolist(), strict=True)
    return [examples.render(row, examples.inputs[row][:stop]) for row, stop in pairs]


def before_shared_end(short: Numbers, whole: Numbers) -> int:
    """The place of a cut: how many ids of `short` come before the end that both have."""
    differing = np.flatnonzero(short != whole[len(whole) - len(short) :])
    return int(differing[-1]) + 1 if len(differing) else 0
