from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from seqassets.stage_api import (
    Batch,
    Limit,
    Output,
    Pretrained,
    PretrainedTokenizer,
    RunOnly,
    SeqassetsError,
    Stage,
    Task,
    TextColumn,
    load_auto_tokenizer,
)
from seqassets.stage_api.columns import (
    LOSS_MASKS,
    Flat,
    Numbers,
    TokenInfo,
    holds_ids,
    is_list,
    joined_ranges,
    offsets_of,
    unflatten,
    with_special_tokens,
    without_special_tokens,
)
from seqassets.stages.tokens.long_texts import LongTexts

_TYPES = "token_type_ids"
_ALONG_IDS = ("labels", "position_ids", "special_tokens_mask", *LOSS_MASKS)
# So many texts of a batch are looked at for special tokens, for so many characters at each end.
_SAMPLE, _ENDS = 16, 64


class Tokenize(Stage):
    """One row of the input, with its text as token ids in `input_ids`, and their `length`."""

    version = 3
    value_checks = ("vocabulary", "truncation")
    multithreaded = True
    batch_rows = 8192

    column: TextColumn | Annotated[list[TextColumn], Field(min_length=2, max_length=2)]
    """The text, or two texts that a model reads together, as in `[query, passage]`."""
    tokenizer: Pretrained
    revision: RunOnly[str | None] = None
    max_length: PositiveInt | None = None
    prefix: str | Annotated[list[str], Field(min_length=2, max_length=2)] = ""
    """What to put before each text, as in `"passage: "`. A pair's first gets it, or give two."""
    special_tokens: bool | Literal["parse", "parse_only"] = True
    """Whether to add the tokenizer's own around a text. `parse` also takes those that the text
    spells, and `parse_only` takes those and adds none."""
    append_eos: bool = False
    max_unknown: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of a text's characters that unknown tokens may stand for."""
    pad_id: NonNegativeInt | None = None
    trust_remote_code: bool = False

    _tokenizer: PretrainedTokenizer
    _around: list[tuple[list[int], list[int]]]
    """For each text of a row, the special tokens before it and after it."""
    _pair: "PairLayout | None" = None
    _room: int | None = None
    _long_texts: LongTexts | None = None

    @model_validator(mode="after")
    def _has_a_text_for_each_prefix(self) -> Self:
        if isinstance(self.prefix, list) and isinstance(self.column, str):
            raise ValueError("prefix: has two texts, but column: is not a pair. Give one text")
        return self

    @property
    def _prefixes(self) -> list[str]:
        return [self.prefix, ""] if isinstance(self.prefix, str) else self.prefix

    def prepare(self) -> None:
        parses = self.special_tokens in ("parse", "parse_only")
        adds = self.special_tokens in (True, "parse")
        self._tokenizer = PretrainedTokenizer(self, parses_special_tokens=parses)
        facts = self._tokenizer.facts
        for spelling in self._tokenizer.special_tokens.values():
            if len(spelling) > 1 and any(spelling in prefix for prefix in self._prefixes):
                raise SeqassetsError(
                    f"It spells the special token {spelling}, which would stay plain text. Set "
                    f"this on the stage:\n  special_tokens: {self._with_parsing}",
                    setting="prefix",
                )
        if isinstance(self.column, str):
            self._around = [(facts.prefix, facts.suffix) if adds else ([], [])]
        else:
            self._pair = pair = PairLayout.of(self, adds)
            self._around = [(pair.prefix, pair.middle), ([], pair.suffix)]
        if self.append_eos:
            if facts.eos_id is None:
                raise SeqassetsError(
                    f"{self.tokenizer} has no end token to append.", setting="append_eos"
                )
            before, after = self._around[-1]
            if after[-1:] != [facts.eos_id]:
                self._around[-1] = (before, [*after, facts.eos_id])
        if self.max_length:
            specials = sum(len(before + after) for before, after in self._around)
            self._room = self.max_length - specials
            opening = max(len(self._prefix_ids(prefix)) for prefix in self._prefixes)
            if self._room < len(self._around) * (1 + opening):
                taken = f"The {specials} special tokens{' and the prefix' if opening else ''}"
                cause = f"{taken} leave no room within {self.max_length} ids."
                raise SeqassetsError(cause, setting="max_length")
            if not self._pair:
                # An excerpt has ids to spare for the special tokens that the text spells itself.
                self._long_texts = LongTexts(self._tokenizer, self.max_length)

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        measures = "the share of characters that unknown tokens stand for"
        usual = (
            "Unless set, it is a tenth for prose, and nothing for a sequence such as a molecule."
        )
        note = usual if self.max_unknown is None else ""
        return [
            Limit(
                "unknown_tokens", "max_unknown", self.max_unknown, measures, figure=None, note=note
            )
        ]

    def build(self, task: Task, out: Output) -> None:
        columns = [self.column] if isinstance(self.column, str) else self.column
        # Columns that may belong to earlier ids are read, to be checked against those.
        has_ids = "input_ids" in task.inputs[0].schema.names
        read = [*columns, "input_ids", *_ALONG_IDS] if has_ids else columns
        for batch in task.batches(self.batch_rows, read):
            self._refuse_stale_columns(batch.rows)
            self._warn_of_rendered_texts(batch.rows[columns[0]], out)
            batch = out.keep_filled(batch, *columns)
            if batch.rows.num_rows:
                self._add_ids(batch, columns, out)
        for warning in self._tokenizer.warnings:
            out.warn(warning)

    def _refuse_stale_columns(self, rows: pa.RecordBatch) -> None:
        """Labels or positions of the ids that are replaced would be taken for the new ones'."""
        if "input_ids" not in rows.schema.names or not holds_ids(rows["input_ids"].type):
            return
        stale = [
            name
            for name in _ALONG_IDS
            if name in rows.schema.names
            and name not in self.drop
            and is_list(rows[name].type)
            and np.array_equal(offsets_of(rows[name]), offsets_of(rows["input_ids"]))
        ]
        if stale:
            raise SeqassetsError(
                f'The input has "input_ids" already, and {", ".join(stale)} would not fit the new '
                f"ones. Set this on the stage:\n  drop: [{', '.join([*self.drop, *stale])}]"
            )

    def _warn_of_rendered_texts(self, texts: pa.Array, out: Output) -> None:
        """One page may quote a special token, but most rows do only if a template wrote them."""
        spellings = [own for own in self._tokenizer.special_tokens.values() if len(own) > 1]
        sample = [text[:_ENDS] + text[-_ENDS:] for text in texts[:_SAMPLE].drop_null().to_pylist()]
        found = [next((own for own in spellings if own in text), None) for text in sample]
        if 2 * found.count(None) < len(found):
            out.warn(
                f"Most texts spell a special token, such as {next(filter(None, found))}, and it "
                "stays plain text. If a template wrote it, set special_tokens: "
                f"{self._with_parsing}."
            )

    @property
    def _with_parsing(self) -> str:
        return "parse" if self.special_tokens else "parse_only"

    def _add_ids(self, batch: Batch, columns: list[str], out: Output) -> None:
        tokenizer, facts = self._tokenizer, self._tokenizer.facts
        prefixes = self._prefixes[: len(columns)]
        texts = list(map(self._texts, batch.rows.select(columns).columns, prefixes))
        bodies = [
            without_special_tokens(tokenizer.encode(own), *around)
            for own, around in zip(texts, self._around, strict=True)
        ]
        whole = [np.diff(offsets) for _, offsets in bodies]
        sizes = self._sizes_that_fit(whole)
        bodies = [_cut(*own, facts.truncates_left) for own in zip(bodies, sizes, strict=True)]

        rows, kept = batch.rows, np.ones(batch.rows.num_rows, np.bool_)
        for name, own, body in zip(columns, texts, bodies, strict=True):
            for reason, is_lost in tokenizer.losses(own, body, self.max_unknown).items():
                if (is_lost & kept).any():
                    batch = out.keep(batch, ~is_lost[kept], reason, rows[name].filter(kept))
                    kept &= ~is_lost
        if facts.truncates_left:
            bodies = list(map(self._with_prefix_again, bodies, whole, prefixes))
        bodies = [_cut(body, size * kept, False) for body, size in zip(bodies, sizes, strict=True)]
        out.count("truncated", cut := np.count_nonzero((sum(sizes) < sum(whole)) & kept))
        if cut and tokenizer.reads_residues:
            out.warn(
                "max_length cuts some sequences, so those that differ only beyond it, as isoforms "
                "can, get the same ids. Without it, embed reads a long one whole, in windows."
            )
        unknown_id = -1 if facts.unknown_id is None else facts.unknown_id
        out.count("unknown", sum(np.count_nonzero(ids == unknown_id) for ids, _ in bodies))

        added = self._columns(bodies) if kept.all() else self._columns(bodies).filter(kept)
        out.count("tokens", len(added["input_ids"].flatten()))
        # Earlier ids, as for a model that scored the rows, give way with all that describes them.
        earlier = ["input_ids", "length"] if _has_own_ids(rows.schema) else []
        out.add_columns(batch, added, without=[_TYPES, *earlier])

    def _texts(self, column: pa.Array, prefix: str) -> pa.Array:
        if prefix:
            start, nothing = (pa.scalar(text, column.type) for text in (prefix, ""))
            column = pc.binary_join_element_wise(start, column, nothing)
        return self._long_texts.shortened(column) if self._long_texts else column

    def _prefix_ids(self, prefix: str) -> NDArray[np.int32]:
        """A space at its end belongs to the text's first word."""
        return self._tokenizer.encode([prefix.rstrip()] if prefix else [])[0]

    def _with_prefix_again(self, body: Flat, whole: Numbers, prefix: str) -> Flat:
        """Rows that were cut from the left lost the prefix. It takes their first ids' place."""
        (ids, offsets), opening = body, self._prefix_ids(prefix)
        starts, ids = offsets[:-1][np.diff(offsets) < whole], ids.copy()
        ids[starts[:, None] + np.arange(len(opening))] = opening
        return ids, offsets

    def _sizes_that_fit(self, sizes: list[Numbers]) -> list[Numbers]:
        if self._room is None:
            return sizes
        if self._pair:
            return self._pair.sizes_that_fit(sizes[0], sizes[1], self._room)
        return [np.minimum(sizes[0], self._room)]

    def _columns(self, bodies: list[Flat]) -> pa.RecordBatch:
        parts = [
            with_special_tokens(body, *around)
            for body, around in zip(bodies, self._around, strict=True)
        ]
        ids, offsets = _side_by_side(*parts) if self._pair else parts[0]
        info = self._tokenizer.info
        if self.pad_id is not None:
            info = replace(info, pad_id=self.pad_id)
        schema = pa.schema([info.field("input_ids", pa.list_(pa.int32())), ("length", pa.int32())])
        added = pa.record_batch([unflatten(ids, offsets), np.diff(offsets)], schema=schema)
        if self._pair and self._pair.types:
            first, second = (np.diff(own) for _, own in bodies)
            types = self._pair.token_types(first, second, len(self._around[1][1]))
            added = added.append_column(_TYPES, unflatten(types, offsets))
        return added


@dataclass(frozen=True)
class PairLayout:
    """How a tokenizer joins two texts: the special tokens before, between and after them."""

    prefix: list[int]
    middle: list[int]
    suffix: list[int]
    types: list[int]
    """The token types of a pair whose texts have one id each. Empty if the model takes none."""
    favours_first: bool
    """True for a tokenizer in Python. The others favour the text that was longer."""

    @staticmethod
    def of(stage: Stage, special_tokens: bool) -> "PairLayout":
        """Reads it off one pair that transformers encodes with the stage's tokenizer."""
        auto = load_auto_tokenizer(stage)
        ordinary = (number for number in range(len(auto)) if number not in auto.all_special_ids)
        text = next(text for text in map(auto.decode, ordinary) if auto.tokenize(text))
        pair = auto(text, text, add_special_tokens=special_tokens, return_special_tokens_mask=True)
        ids, types = pair["input_ids"], pair.get("token_type_ids", [])
        plain = [place for place, flag in enumerate(pair["special_tokens_mask"]) if not flag]
        first, second = plain[: len(plain) // 2], plain[len(plain) // 2 :]
        later_ids = {*first[1:], *second[1:]}
        return PairLayout(
            prefix=ids[: first[0]],
            middle=ids[first[-1] + 1 : second[0]],
            suffix=ids[second[-1] + 1 :],
            types=[
                kind for place, kind in enumerate(types) if any(types) and place not in later_ids
            ],
            favours_first=not auto.is_fast,
        )

    def token_types(self, first: Numbers, second: Numbers, suffix_size: int) -> NDArray[np.int32]:
        """The types of all rows end to end, given how many ids each row's two texts have."""
        repeats = np.ones((len(first), len(self.types)), np.int64)
        repeats[:, len(self.prefix)] = first
        repeats[:, len(self.prefix) + 1 + len(self.middle)] = second
        # An appended end token has the type of the token before it.
        repeats[:, -1] += suffix_size - len(self.suffix)
        return np.repeat(np.tile(np.array(self.types, np.int32), len(first)), repeats.ravel())

    def sizes_that_fit(self, first: Numbers, second: Numbers, room: int) -> list[Numbers]:
        """How many ids of each text fit in `room`, if the longer one always gives way."""
        # Where both are cut and the room is odd, one of them gets the id that is over.
        share = (room + ((first > second) | self.favours_first)) // 2
        kept = np.minimum(first, np.maximum(share, room - second))
        return [kept, np.minimum(second, room - kept)]


def _has_own_ids(schema: pa.Schema) -> bool:
    """Whether a stage made the input's ids. A source's own are not replaced without a word."""
    return "input_ids" in schema.names and bool(TokenInfo.of(schema.field("input_ids")).tokenizer)


def _cut(rows: Flat, sizes: Numbers, from_left: bool) -> Flat:
    ids, offsets = rows
    if sizes.sum() == len(ids):
        return rows
    starts = offsets[1:] - sizes if from_left else offsets[:-1]
    return ids[joined_ranges(starts, sizes)], np.append(0, sizes.cumsum())


def _side_by_side(first: Flat, second: Flat) -> Flat:
    """Each row of `first`, followed by the same row of `second`."""
    ends = np.repeat(first[1][1:], np.diff(second[1]))
    return np.insert(first[0], ends, second[0]), first[1] + second[1]
