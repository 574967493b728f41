"""What the columns of a stage's input will be, worked out before the stages that make it run.

A forecast states only what is known. After a stage that is not listed here, such as a user's
class, it knows nothing, and the stage checks again once that stage is built.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api.ahead import Ahead
from seqassets.stage_api.columns import LOSS_MASKS, is_list, is_text
from seqassets.stage_api.per_row import RowFunction

Types = dict[str, pa.DataType]

# The type of a column that a stage may or may not add or replace. Every check lets it pass.
_UNKNOWN = pa.null()
_IDS = pa.list_(pa.int32())
_TOKENS = {"input_ids": _IDS, "length": pa.int32(), "attention_mask": _UNKNOWN}
_ALONG_IDS = ("attention_mask", "labels", "position_ids", "seq_lengths", *LOSS_MASKS)
_MOST_SPECIAL_TOKENS = 3

# The columns that a stage adds or replaces, if it keeps all others as they are.
_MAKES: dict[str, Callable[[Any], Types]] = {
    **dict.fromkeys(("filter", "dedupe", "exclude", "sample", "shuffle"), lambda stage: {}),
    **dict.fromkeys(("sort", "split", "top", "decontaminate", "url_filter"), lambda stage: {}),
    **dict.fromkeys(("dedupe_lines", "mask", "quality"), lambda stage: {stage.column: pa.string()}),
    "classify": lambda stage: {
        **({f"{stage.output}label": pa.string()} if stage.label is None else {}),
        f"{stage.output}score": pa.float32(),
    },
    "cluster": lambda stage: dict(
        zip(stage.added_columns, (pa.int32(), pa.float32()), strict=True)
    ),
    "derive": lambda stage: dict.fromkeys(stage.columns, _UNKNOWN),
    "embed": lambda stage: {
        stage.output: pa.list_(pa.list_(pa.float32()) if stage.pooling == "none" else pa.float32())
    },
    "fasttext": lambda stage: {"score": pa.float32()},
    "fingerprint": lambda stage: {
        stage.output: pa.list_(pa.uint8()),
        **dict.fromkeys(stage.descriptors, pa.float64()),
    },
    "language": lambda stage: {"language": pa.string(), "language_score": pa.float64()},
    "near_dedupe": lambda stage: {"cluster": _UNKNOWN} if stage.action == "mark" else {},
    "prompt": lambda stage: {
        **_TOKENS,
        "prompt": pa.string(),
        **dict.fromkeys(("target", "labels", "prompt_length", "cut_at"), _UNKNOWN),
    },
    "rank_genes": lambda stage: _TOKENS,
    "standardize": lambda stage: {
        stage.column: pa.string(),
        "inchikey": pa.string(),
        "cx_block": _UNKNOWN,
    },
    "tokenize": lambda stage: {**_TOKENS, "token_type_ids": _UNKNOWN},
}
# These may add columns that are not listed.
_MAY_ADD_MORE = ("near_dedupe", "rank_genes")
# These pass on every row that they can read.
_KEEP_ROWS = ("classify", "cluster", "derive", "embed", "fingerprint", "sort", "tokenize")
# Reading all the rows ahead pays only before a stage that takes far longer.
_SLOW = ("classify", "embed")


class Forecast:
    """The input's columns, as far as the built-in stages on the way let them be known."""

    def __init__(self, ahead: Ahead, masking: str | None = None) -> None:
        """`masking` is a column of the nearest rows that says which ids to learn from."""
        self._first = first = ahead.first_rows
        self._fields = {field.name: field for field in ahead.schema}
        self.is_complete = True
        """Whether the input will have no column that `schema` lacks."""
        self._unchanged, self._keeps_rows = (
            {f.name for f in ahead.schema if f in first.schema},
            True,
        )
        self._is_slow = not ahead.stages or any(use in _SLOW for use, _ in ahead.stages)
        lists = (field.name for field in first.schema if is_list(field.type))
        self.uneven = {name for name in lists if _vary(pc.list_value_length(first[name]))}
        """The columns whose lists will differ in length."""
        self.masking = masking
        """A column that will say which ids to learn from."""
        for use, stage in ahead.stages:
            self._pass_through(use, stage)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self._fields.values())

    @property
    def certain_names(self) -> list[str]:
        return [name for name, field in self._fields.items() if field.type != _UNKNOWN]

    @property
    def exact_names(self) -> list[str]:
        """Those whose type is sure. Of a list that a stage makes, only the kind of item is."""
        return [
            name
            for name in self.certain_names
            if name in self._unchanged or not is_list(self._fields[name].type)
        ]

    @property
    def readable(self) -> set[str]:
        """The columns whose values will all reach the stage, if they are worth reading now."""
        return self._unchanged if self._keeps_rows and self._is_slow else set()

    def _pass_through(self, use: str, stage: Any) -> None:
        self._keeps_rows &= use in _KEEP_ROWS
        if use == "pack":
            self._pack(stage)
        elif use == "extract":
            self._remove([stage.column])
            self._replace({stage.output: pa.string()})
        elif isinstance(stage, RowFunction):
            result = stage.signature.result
            is_struct = pa.types.is_struct(result)
            self._replace(
                {f.name: f.type for f in result} if is_struct else {dict(stage)["output"]: result}
            )
            self._forget_lengths()
        elif use == "generate" and (answers := _answer_columns(stage)):
            self._replace(answers | ({"sample": pa.int32()} if stage.sample_count else {}))
            self._forget_lengths()
        elif use == "explode":
            self._replace({stage.column: _UNKNOWN})
            self._forget_lengths()
        elif use == "chunk" and not self._fields.keys() & {"input_ids", "start", "end"}:
            self._replace({stage.column: pa.string(), "start": pa.int64(), "end": pa.int64()})
            self._forget_lengths()
        elif use in _MAKES:
            gives_uneven_ids = use == "tokenize" and self._texts_vary(stage)
            self._replace(_MAKES[use](stage))
            self.is_complete &= use not in _MAY_ADD_MORE
            if gives_uneven_ids:
                self.uneven.add("input_ids")
            if use == "prompt" and stage.labels:
                self.masking = "labels"
            if use == "filter" and _may_even_out(stage):
                self._forget_lengths()
            elif use == "filter" and stage.min_length:
                # It may keep only the rows that were cut to one length.
                self.uneven.clear()
        else:
            self._remove(list(self._fields))
            self._forget_lengths()
            self.is_complete = False
        self._remove(stage.drop)

    def _forget_lengths(self) -> None:
        """For a stage that may leave lists or texts of only one length."""
        self.uneven.clear()
        self._first = self._first.select([])

    def _pack(self, stage: Any) -> None:
        masking = self.masking
        made = dict.fromkeys([*_ALONG_IDS, *(stage.token_columns or [])], _UNKNOWN)
        if stage.mode == "pad":
            made |= dict.fromkeys(("src_ids", "src_mask", "token_type_ids"), _UNKNOWN)
            self.uneven.clear()
        else:
            self._remove(list(self._fields))
            self.is_complete = False
        self._replace({**made, "input_ids": _IDS})
        self.masking = masking
        if stage.mode == "best_fit" and stage.seq_lengths:
            self._replace({"seq_lengths": _IDS})
            self.uneven.add("seq_lengths")

    def _texts_vary(self, stage: Any) -> bool:
        """Whether the first texts differ so much in length that their ids must."""
        if not isinstance(stage.column, str) or stage.column not in self._first.schema.names:
            return False
        # Standardizing changes a molecule's spelling, but does not make all of one length.
        if not is_text(self._fields.get(stage.column, pa.field("", _UNKNOWN)).type):
            return False
        if not is_text((texts := self._first[stage.column]).type):
            return False
        words = pc.list_value_length(pc.utf8_split_whitespace(texts))
        sizes = pc.binary_length(texts)
        # No text has more ids than bytes, so `max_length` leaves a short one as it is. Where
        # a stage chooses rows, only the long ones may be left.
        limits = pc.min_max(sizes.filter(pc.greater(sizes, 0))).as_py()
        size = limits["min" if self._keeps_rows else "max"] or 0
        is_uncut = not stage.max_length or size + _MOST_SPECIAL_TOKENS < stage.max_length
        return is_uncut and _vary(sizes if pc.max(words).as_py() == 1 else words)

    def _replace(self, types: Types) -> None:
        self._remove(types)
        self._fields |= {name: pa.field(name, kind) for name, kind in types.items()}

    def _remove(self, names: Iterable[str]) -> None:
        for name in names:
            self._fields.pop(name, None)
            self._unchanged.discard(name)
            self.uneven.discard(name)
            if name in (self.masking, "input_ids"):
                self.masking = None


def _answer_columns(stage: Any) -> Types:
    """Those of `generate`. It is empty where its schema does not name them plainly."""
    if stage.answer_schema is None:
        return {stage.output or "reply": pa.string()}
    if stage.output:
        return {stage.output: _UNKNOWN}
    is_plain = stage.answer_schema.get("type") == "object" and "$ref" not in stage.answer_schema
    return dict.fromkeys(stage.answer_schema.get("properties", ()) if is_plain else (), _UNKNOWN)


def _vary(lengths: pa.Array) -> bool:
    """Whether no one length is the rule, so that dropping odd rows would not make them equal."""
    _, counts = np.unique(lengths.drop_null().to_numpy(), return_counts=True)
    return len(counts) > 1 and bool(2 * counts.max() <= counts.sum())


def _may_even_out(stage: Any) -> bool:
    """Whether a filter may keep only the rows of one length."""
    return bool(stage.min_length and stage.max_length) or "len" in (stage.where or "").lower()
