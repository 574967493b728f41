from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import field_validator, model_validator

from seqassets.stage_api import Batch, Output, SeqassetsError, Task
from seqassets.stage_api.columns import (
    PAIR_MASKS,
    flatten,
    unflatten,
    with_special_tokens,
    without_special_tokens,
)
from seqassets.stages.prompts.conversation_reader import (
    ConversationReader,
    as_turns,
)
from seqassets.stages.prompts.conversations import Conversation
from seqassets.stages.prompts.encoder import Fault
from seqassets.stages.prompts.fields import CONTEXT_FIELDS, Fields
from seqassets.stages.prompts.pairs import ChatPair, TextPair, chat_pair, text_pair
from seqassets.stages.prompts.ragged import lengths_of, replaced, shared_starts, sliced
from seqassets.stages.prompts.rejecting import RowRejector
from seqassets.stages.prompts.shortening import NOT_CUT, shorten
from seqassets.stages.prompts.template_stage import TemplateStage, checked_template
from seqassets.stages.prompts.text_templates import BRACES, TextTemplate
from seqassets.stages.prompts.unused_columns import (
    check_for_prompt,
    refuse_context_columns,
    refuse_question_parts,
)

if TYPE_CHECKING:
    from seqassets.stages.prompts.chat_fitting import ChatFitter
    from seqassets.stages.prompts.unused_fields import UnusedFields

_ANSWERS = ("chosen", "rejected")


class _Encoded(NamedTuple):
    """A batch of pairs, each encoded three times."""

    batch: Batch
    ids: list[pa.Array]
    """Those of the prompt alone, of the prompt with the chosen answer, and with the rejected."""
    is_shortened: NDArray[np.bool_]
    faults: list[Fault]


class Preference(TemplateStage):
    """One prompt with a better and a worse answer: `prompt_ids`, `chosen_ids`, `rejected_ids`."""

    version = 2

    template: str | None = None
    """By default messages go through the chat template, and text is taken as it stands."""

    _fitter: "ChatFitter | None" = None

    @field_validator("template")
    @classmethod
    def _is_known_or_has_fields(cls, template: str | None) -> str | None:
        return template if template is None else checked_template(template, ("alpaca", "chat"))

    @model_validator(mode="after")
    def _settings_have_effect(self) -> Self:
        if self.template in (None, "chat"):
            self._check_fields(["prompt", *_ANSWERS, *CONTEXT_FIELDS])
        else:
            self._refuse_chat_settings()
            named = BRACES.findall(str(self.template)) or ["instruction", "input"]
            self._check_fields([*named, *_ANSWERS])
        if any(Fields(self.fields).is_withheld(name) for name in _ANSWERS):
            raise ValueError('fields: name the columns of "chosen" and "rejected"')
        return self

    def prepare(self) -> None:
        self._load_tokenizer()

    def build(self, task: Task, out: Output) -> None:
        rejector, fields = RowRejector(out, keeps_every_row=False), Fields(self.fields)
        reader = ConversationReader(fields, self._encoder.escaped, out.warn)
        unused = None
        for batch in task.batches(self.batch_rows):
            for name in _ANSWERS:
                fields.values(batch.rows, name)
            if self.template not in (None, "chat"):
                self._write(self._from_template(batch, fields, rejector), rejector)
                continue
            has_prompts = fields.has(batch.rows, "prompt") or fields.is_withheld("prompt")
            prompts = None if has_prompts else reader.turns(batch.rows)
            if prompts is None:
                if not has_prompts:
                    check_for_prompt(batch.rows, fields)
                refuse_question_parts(batch.rows, fields, ["prompt", *_ANSWERS])
            columns = [prompts or reader.values(batch.rows, "prompt")]
            columns += [reader.values(batch.rows, name) for name in _ANSWERS]
            if prompts is not None or self._is_chat(batch, fields):
                from seqassets.stages.prompts.unused_fields import UnusedFields

                self._fitter = self._fitter or self._load_chat_template(has_answers=True)
                unused = unused or UnusedFields(self._fitter.template, out.warn)
                encoded = self._from_chats(batch, columns, self._fitter, reader, unused, rejector)
            else:
                encoded = self._from_texts(batch, columns, fields, rejector)
            self._write(encoded, rejector)
        if unused:
            unused.report()
        self._pass_on_warnings(out)

    def _is_chat(self, batch: Batch, fields: Fields) -> bool:
        """It goes by settings and types, so that a row does not depend on those beside it."""
        if self.template or self.chat_template:
            return True
        names = [name for name in ("prompt", *_ANSWERS) if fields.has(batch.rows, name)]
        kinds = [fields.values(batch.rows, name).type for name in names]
        return any(pa.types.is_nested(kind) or isinstance(kind, pa.JsonType) for kind in kinds)

    def _from_texts(
        self, batch: Batch, columns: list[list[Any]], fields: Fields, rejector: RowRejector
    ) -> _Encoded:
        """The text is all there is, so a special token's spelling in it is that token."""
        if self.truncation in ("input", "turns"):
            cause = f"truncation: {self.truncation} needs a template, and the rows hold plain text."
            raise SeqassetsError(f"{cause} Remove it, or choose a template.", setting="template")
        refuse_context_columns(batch.rows, fields, ["prompt", *_ANSWERS], "Plain text")
        for origin, *row in zip(batch.origins, *columns, strict=True):
            if any(map(as_turns, row)):
                problem = "The row holds messages as JSON text. Set template: chat to read them."
                rejector.out.refuse(origin, problem)
        if fields.has(batch.rows, "prompt"):
            # Where other rows have a prompt, the start that two answers share is no stand-in.
            columns[0] = ["" if prompt is None else prompt for prompt in columns[0]]
        batch, pairs = rejector.map(batch, text_pair, *columns)
        return self._encoded_texts(batch, pairs, np.zeros(len(pairs), np.bool_))

    def _from_template(self, batch: Batch, fields: Fields, rejector: RowRejector) -> _Encoded:
        encoder, facts = self._encoder, self._tokenizer.facts
        template = TextTemplate(str(self.template), fields, labels=False)
        examples = template.fill(
            rejector.keep_filled(batch, fields, _ANSWERS), rejector, encoder.escaped
        )
        batch, prompts = examples.batch, examples.prompts
        answers = [
            list(map(encoder.escaped, fields.text(batch.rows, name).to_pylist()))
            for name in _ANSWERS
        ]
        cuts = np.full(len(prompts), NOT_CUT)
        if self.truncation == "input" and prompts:
            longer = np.maximum(*(lengths_of(encoder.encode(texts)) for texts in answers))
            # One id is for the end token.
            room = self._limit() - len(facts.prefix + facts.suffix) - longer - 1
            prompts, _, cuts = shorten(examples, encoder.encode(prompts), room, encoder)
        kept, pairs = rejector.map(batch, text_pair, prompts, *answers)
        return self._encoded_texts(
            kept, pairs, cuts[np.isin(batch.origins, kept.origins)] != NOT_CUT
        )

    def _encoded_texts(
        self, batch: Batch, pairs: Sequence[TextPair], is_shortened: NDArray[np.bool_]
    ) -> _Encoded:
        facts, end = self._tokenizer.facts, self._encoder.spelling(self._end_id())
        texts = [
            [pair.prompt for pair in pairs],
            [pair.prompt + pair.chosen.removesuffix(end) + end for pair in pairs],
            [pair.prompt + pair.rejected.removesuffix(end) + end for pair in pairs],
        ]
        bare, around = list(map(self._encoder.encode, texts)), (facts.prefix, facts.suffix)
        ids = []
        for items, offsets in map(flatten, bare):
            inner = without_special_tokens((items.astype(np.int32), offsets), *around)
            ids.append(unflatten(*with_special_tokens(inner, *around)))
        return _Encoded(batch, ids, is_shortened, self._faults(texts, bare))

    def _from_chats(
        self,
        batch: Batch,
        columns: list[list[Any]],
        fitter: "ChatFitter",
        reader: ConversationReader,
        unused: "UnusedFields",
        rejector: RowRejector,
    ) -> _Encoded:
        template = fitter.template

        def rendered(pair: ChatPair) -> list[str]:
            return list(map(template.text, (pair.chosen._replace(answer=[]), *pair)))

        def read(*values: Any) -> tuple[ChatPair, list[str]]:
            pair = ChatPair(*map(template.adapted, chat_pair(reader, *values)))
            texts = rendered(pair)
            unused.watch(pair.chosen, texts[1])
            unused.watch(pair.rejected, texts[2])
            return pair, texts

        batch, rows = rejector.map(batch, read, *columns, reader.contexts(batch.rows))
        texts = [[row[index] for _, row in rows] for index in range(3)]
        ids = list(map(self._encoder.encode, texts))
        faults = self._faults(texts, ids)
        # What makes the longer conversation fit is done to both.
        is_longer = lengths_of(ids[2]) > lengths_of(ids[1])
        longer: list[Conversation] = [
            pair[int(n)] for (pair, _), n in zip(rows, is_longer, strict=True)
        ]
        short = fitter.shortened(longer, np.maximum(lengths_of(ids[1]), lengths_of(ids[2])))
        is_shortened = np.isin(np.arange(len(rows)), list(short))
        if short:
            pairs = (
                ChatPair(*(side._replace(prompt=found.prompt) for side in rows[row][0]))
                for row, found in short.items()
            )
            again = map(self._encoder.encode, zip(*map(rendered, pairs), strict=True))
            ids = [replaced(old, list(short), new) for old, new in zip(ids, again, strict=True)]
        return _Encoded(batch, ids, is_shortened, faults)

    def _faults(self, texts: list[list[str]], ids: list[pa.Array]) -> list[Fault]:
        return [*self._encoder.faults(texts[1], ids[1]), *self._encoder.faults(texts[2], ids[2])]

    def _write(self, encoded: _Encoded, rejector: RowRejector) -> None:
        """The answers start where either text's ids first differ from the prompt's, as in TRL."""
        if not encoded.batch.rows.num_rows:
            return
        (asked, *wholes), limit = encoded.ids, self._limit()
        starts = np.minimum(*(shared_starts(asked, whole) for whole in wholes))
        stops = [np.minimum(lengths_of(whole), limit) for whole in wholes]
        is_cut = np.maximum(*map(lengths_of, wholes)) > limit
        too_long = starts >= limit if self.truncation == "tail" else is_cut
        is_same = shared_starts(*wholes) >= np.maximum(*stops)
        faults = [
            *encoded.faults,
            Fault("empty", "its prompt has no token", starts == 0),
            Fault("too_long", f"it does not fit in {limit:,} tokens", too_long),
            Fault("same_answers", "its two answers have the same ids", is_same),
        ]
        starts = np.minimum(starts, limit)
        columns = [sliced(asked, np.zeros_like(starts), starts)]
        columns += [sliced(whole, starts, stop) for whole, stop in zip(wholes, stops, strict=True)]
        schema = pa.schema(self._info.field(name, pa.list_(pa.int32())) for name in PAIR_MASKS)
        batch, added = rejector.without_faults(
            encoded.batch, pa.record_batch(columns, schema), faults
        )
        is_kept = np.isin(encoded.batch.origins, batch.origins)
        rejector.out.count("truncated", np.count_nonzero((is_cut | encoded.is_shortened) & is_kept))
        rejector.out.count("tokens", sum(len(column.flatten()) for column in added.columns))
        rejector.out.add_columns(batch, added)
