"""Laying out conversations: the ids of the template's whole text, and labels on the answers."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Batch
from seqassets.stage_api.columns import IGNORED_LABEL, Numbers, flatten, joined_ranges, unflatten
from seqassets.stages.prompts.answer_finder import AnswerFinder
from seqassets.stages.prompts.chat_fitting import ChatFitter
from seqassets.stages.prompts.conversations import Conversation, Message, is_answer, text_of
from seqassets.stages.prompts.encoder import Fault, is_escaped, unescaped
from seqassets.stages.prompts.layout import Tokens
from seqassets.stages.prompts.ragged import lengths_of, replaced, shared_starts, sliced
from seqassets.stages.prompts.rejecting import RowRejector, UnfitRow
from seqassets.stages.prompts.shortening import NOT_CUT, before_shared_end
from seqassets.stages.prompts.unused_fields import UnusedFields

_KNOWN_ROLES = {"system", "developer", "user", "assistant", "tool", "function", "ipython"}


class _Rendered(NamedTuple):
    conversation: Conversation
    text: str
    prompt_size: int
    """The characters before the last answer."""
    bounds: list[int]
    """The start, stop, start, ... of what is labelled, in characters."""


class ChatLayout:
    """Turns the conversations of one shard into ids and labels, within `max_length`."""

    def __init__(self, fitter: ChatFitter, label_turns: str | None, rejector: RowRejector) -> None:
        """`label_turns` is None where no labels are wanted."""
        self._fitter, self._rejector = fitter, rejector
        self._finder = AnswerFinder(fitter.template, fitter.encoder.special_token)
        self._template, self._encoder = fitter.template, fitter.encoder
        self._label_turns, self._warn = label_turns, rejector.out.warn
        self._unused = UnusedFields(self._template, self._warn, ["weight"] if label_turns else [])

    def lay_out(
        self, batch: Batch, conversations: list[Conversation]
    ) -> tuple[Batch, Tokens | None]:
        """The rows that the template takes, and their tokens if there are any such rows."""
        batch, rows = self._rejector.map(batch, self._first_rendering, conversations)
        if not rows:
            return batch, None
        limit, truncation = self._fitter.limit, self._fitter.truncation
        ids, cuts, unplaced = self._fitted(rows)
        texts, lengths = [row.text for row in rows], lengths_of(ids)
        labels, prompt_lengths = self._labels(rows, ids) if self._label_turns else (None, lengths)
        too_long = (lengths > limit) & (truncation != "tail")
        problem = f"it does not fit in {limit:,} tokens"
        if truncation == "turns":
            problem += ", even with only its last exchange"
        elif not truncation:
            problem += ". truncation: turns would drop its oldest exchanges"
        faults = [
            Fault("chat_template", "its labels cannot be placed once it is shortened", unplaced),
            *self._encoder.faults(texts, ids),
            Fault("empty", "its prompt has no token", prompt_lengths == 0),
            Fault("too_long", problem, too_long),
        ]
        if (lengths > limit).any():
            cuts[lengths > limit] = limit
            starts, stops = np.zeros_like(lengths), np.minimum(lengths, limit)
            ids = sliced(ids, starts, stops)
            labels = None if labels is None else sliced(labels, starts, stops)
        if labels is not None:
            faults.append(Fault("no_answer", "no token of its answer is left", _unlabelled(labels)))
        if any(map(is_escaped, texts)):
            self._warn(
                "Some messages spell a special token. It is encoded as plain text, so that a "
                "message cannot forge a turn."
            )
        prompts = [row.text[: row.prompt_size] for row in rows]
        return batch, Tokens(prompts, ids, labels, np.minimum(prompt_lengths, limit), cuts, faults)

    def finish(self) -> None:
        self._unused.report()

    def _first_rendering(self, conversation: Conversation) -> _Rendered:
        shown = conversation if self._label_turns else conversation._replace(answer=[])
        row = self._rendered(self._template.adapted(shown))
        self._unused.watch(row.conversation, row.text)
        return row

    def _rendered(self, conversation: Conversation) -> _Rendered:
        text = self._template.text(conversation)
        if not self._label_turns:
            return _Rendered(conversation, text, len(text), [])
        messages, last = conversation.messages, len(conversation.prompt)
        spans = self._finder.spans(conversation, text)
        answer = next((span for span in spans if span.message == last), None)
        if answer is None:
            raise UnfitRow("chat_template", "the chat template prints nothing of its last answer")
        for message in messages:
            if message["role"] not in _KNOWN_ROLES or "weight" in message:
                self._check_role_and_weight(message)
        first = last if self._label_turns == "last" else 0
        bounds = [
            bound
            for number, start, stop in spans
            if number >= first and messages[number].get("weight") != 0
            for bound in (start, stop)
        ]
        if not bounds:
            raise UnfitRow("no_answer", "every answer that would be labelled has weight 0")
        return _Rendered(conversation, text, self._finder.prompt_size(text, answer), bounds)

    def _check_role_and_weight(self, message: Message) -> None:
        if message["role"] not in _KNOWN_ROLES:
            self._warn(
                f'Messages of the role "{unescaped(message["role"])[:40]}" get no labels. If they '
                'are the model\'s, call the role "assistant".'
            )
        if (weight := message.get("weight")) and not is_answer(message):
            self._warn("A weight has no effect on a message that is not the assistant's.")
        elif weight and weight != 1:
            raise UnfitRow(
                "malformed", f"an answer has the weight {weight}, and labels hold 0 or 1"
            )

    def _fitted(self, rows: list[_Rendered]) -> tuple[pa.Array, Numbers, NDArray[np.bool_]]:
        """Shorten `rows` in place. Gives their ids and cuts, and which lost their labels by it."""
        ids = self._encoder.encode([row.text for row in rows])
        cuts, unplaced = np.full(len(rows), NOT_CUT), np.zeros(len(rows), np.bool_)
        conversations = [row.conversation for row in rows]
        changed = []
        for number, conversation in self._fitter.shortened(conversations, lengths_of(ids)).items():
            try:
                rows[number] = self._rendered(conversation)
                changed.append(number)
            except UnfitRow:
                unplaced[number] = True
        if not changed:
            return ids, cuts, unplaced
        short, whole = self._encoder.encode([rows[n].text for n in changed]), ids.take(changed)
        if self._fitter.truncation == "turns":
            cuts[changed] = shared_starts(short, whole)
        else:
            pairs = zip(short, whole, strict=True)
            cuts[changed] = [before_shared_end(*(x.values.to_numpy() for x in p)) for p in pairs]
        return replaced(ids, changed, short), cuts, unplaced

    def _labels(self, rows: list[_Rendered], ids: pa.Array) -> tuple[pa.Array, Numbers]:
        """The labels of whole rows, and the number of ids before each row's last answer."""
        # The prompt's end goes along as one more span, which is taken out again.
        asked = [[*row.bounds, row.prompt_size, len(row.text)] for row in rows]
        spans = self._encoder.token_spans([row.text for row in rows], ids, asked)
        items, offsets = flatten(ids)
        is_prompt = np.zeros(len(spans), np.bool_)
        is_prompt[np.cumsum([len(found) // 2 for found in asked]) - 1] = True
        starts, stops = spans[~is_prompt & (spans[:, 1] > spans[:, 0])].T
        labels = np.full(len(items), IGNORED_LABEL, np.int32)
        learnt = joined_ranges(starts, stops - starts)
        labels[learnt] = items[learnt]
        # Generation marks may take in a line break or two after the special token.
        ends = items[np.maximum(stops[:, None] - [1, 2, 3], starts[:, None])]
        if not np.isin(ends, self._encoder.special_ids).any():
            self._warn(
                "No labelled answer ends with a special token, so a model may not learn to stop. "
                "Set chat_template: to a template that closes each answer with {{ eos_token }}."
            )
        return unflatten(labels, offsets), spans[is_prompt, 0] - offsets[:-1]


def targets_of(conversations: list[Conversation]) -> pa.Array:
    texts = (text_of(found.answer[0]) if found.answer else "" for found in conversations)
    return pa.array([unescaped(text) or None for text in texts], pa.string())


def _unlabelled(labels: pa.Array) -> NDArray[np.bool_]:
    items, offsets = flatten(labels)
    before = np.searchsorted(np.flatnonzero(items != IGNORED_LABEL), offsets)
    return np.asarray(np.diff(before) == 0, np.bool_)
