"""Laying out a row's ids: special tokens, prompt and answer, within the length allowed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api.columns import IGNORED_LABEL, Numbers, flatten
from seqassets.stages.prompts.encoder import Fault, PromptEncoder
from seqassets.stages.prompts.ragged import Piece, joined, lengths_of
from seqassets.stages.prompts.shortening import NOT_CUT, shorten
from seqassets.stages.prompts.text_templates import Examples


class Tokens(NamedTuple):
    prompts: list[str]
    ids: pa.Array
    labels: pa.Array | None
    prompt_lengths: Numbers
    cuts: Numbers
    """How many of a row's ids come before the place where something was left out."""
    faults: list[Fault]


@dataclass(frozen=True)
class Layout:
    """Turns prompts and answers into ids and labels, within `max_length`."""

    encoder: PromptEncoder
    prefix: list[int]
    suffix: list[int]
    eos_id: int | None
    max_length: int
    truncation: str
    cuts_answers: bool
    """Whether `tail` may keep a row that has only a part of its answer."""

    def lay_out(self, examples: Examples) -> Tokens:
        count, limit = len(examples.prompts), self.max_length
        specials = len(self.prefix + self.suffix)
        prompts, bodies = examples.prompts, self.encoder.encode(examples.prompts)
        answers, has_answer = self._answers(examples)
        cuts = np.full(count, NOT_CUT)
        if self.truncation == "input":
            room = limit - specials - lengths_of(answers)
            prompts, bodies, cuts = shorten(examples, bodies, room, self.encoder)
            cuts[cuts != NOT_CUT] += len(self.prefix)

        whole = lengths_of(bodies)
        body_lengths = np.minimum(whole, limit - specials)
        prompt_lengths = body_lengths + specials
        answer_lengths = np.minimum(lengths_of(answers), limit - prompt_lengths)
        cuts[answer_lengths < lengths_of(answers)] = limit
        cuts[body_lengths < whole] = limit - len(self.suffix)
        answer: Piece = (answers, answer_lengths)
        prefix, suffix = ((ids, len(ids)) for ids in (self.prefix, self.suffix))
        ids = joined(count, [prefix, (bodies, body_lengths), suffix, answer])

        too_long = (body_lengths < whole) & (self.truncation != "tail")
        too_long |= (answer_lengths < lengths_of(answers)) & (not self.cuts_answers)
        faults = [
            *self.encoder.faults(prompts, bodies),
            Fault("empty", "its prompt has no token", whole == 0),
            Fault("too_long", f"it does not fit in {limit:,} tokens", too_long),
        ]
        labels = None
        if examples.answers is not None:
            ignored = np.full(prompt_lengths.max(), IGNORED_LABEL, np.int32)
            labels = joined(count, [(ignored, prompt_lengths), answer])
            unanswered = ~has_answer | (answer_lengths == 0)
            bare = joined(count, [(answers, lengths_of(answers) - 1)])
            faults += self.encoder.faults(examples.answers, bare)
            faults.append(Fault("no_answer", "no token of its answer is left", unanswered))
        return Tokens(prompts, ids, labels, prompt_lengths, cuts, faults)

    def _answers(self, examples: Examples) -> tuple[pa.Array, NDArray[np.bool_]]:
        """The ids of each answer and the end token, and whether there are any before that."""
        count = len(examples.prompts)
        if examples.answers is None or self.eos_id is None:
            return joined(count, [([], 0)]), np.zeros(count, np.bool_)
        answers = self.encoder.encode(examples.answers)
        items, offsets = flatten(answers)
        lengths = np.diff(offsets)
        # With `mlperf` an answer can spell the end token itself.
        closed = np.zeros(count, np.bool_)
        closed[lengths > 0] = items[offsets[1:][lengths > 0] - 1] == self.eos_id
        lengths -= closed
        return joined(count, [(answers, lengths), ([self.eos_id], 1)]), lengths > 0
