"""Columns of conversations: lists of messages with `role`, or with ShareGPT's `from`."""

import json
from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.tokens import is_list, is_text, offsets_of
from seqassets.columns.values import is_empty

_TEXT = pa.large_string()
_GAP = "\n\n"
_SPEAKERS = ("role", "from")
# These keys say who speaks, or what kind of part follows. Their values are not what was said.
_LABELS = (*_SPEAKERS, "type", "id", "tool_call_id", "image_url", "input_audio", "weight")
_SHAREGPT_ROLES = {
    "user": ("human",),
    "assistant": ("gpt", "chatgpt", "function_call"),
    "tool": ("observation",),
    "system": ("developer",),
}


def holds_conversations(kind: pa.DataType) -> bool:
    """Whether the type is a list of messages: records that name a speaker, or JSON values."""
    if not is_list(kind):
        return False
    turn = kind.value_type
    is_message = pa.types.is_struct(turn) and any(name in turn.names for name in _SPEAKERS)
    return is_message or isinstance(turn, pa.JsonType)


def conversation_text(column: pa.Array, without: Collection[str] = ()) -> pa.Array:
    """All that each conversation says, with a blank line between its messages.

    That includes reasoning and calls of tools, but no name of a role. The messages of the roles in
    `without` are left out. A column of any other kind is given back as it is.
    """
    if not holds_conversations(column.type):
        return column
    turns = _items(column)
    if isinstance(turns.type, pa.JsonType):
        turns = _as_messages(turns)
    names = [name for name in _SPEAKERS if name in turns.type.names]
    roles = pc.coalesce(*(pc.struct_field(turns, name).cast(_TEXT) for name in names))
    unwanted = [name for role in without for name in (role, *_SHAREGPT_ROLES.get(role, ()))]
    said = pc.if_else(pc.is_in(roles, pa.array(unwanted, _TEXT)), None, _said(turns))
    return _joined(said, column).fill_null("")


def _items(lists: pa.Array) -> pa.Array:
    """Arrow cannot flatten lists that are all null or empty if their items would hold JSON."""
    return lists.flatten() if pc.max(pc.list_value_length(lists)).as_py() else lists.values[:0]


def _said(values: pa.Array) -> pa.Array:
    """The text within each value, or null where it has none."""
    kind = values.type
    if is_text(kind):
        return pc.if_else(is_empty(values), None, values.cast(_TEXT))
    if isinstance(kind, pa.JsonType):
        return pa.array(map(_said_in_json, _decoded(values)), _TEXT)
    if is_list(kind):
        return _joined(_said(_items(values)), values)
    said = pa.nulls(len(values), _TEXT)
    for name in kind.names if pa.types.is_struct(kind) else ():
        if name not in _LABELS:
            own = _said(pc.struct_field(values, [name]))
            both = pc.binary_join_element_wise(said, own, pa.scalar(_GAP, _TEXT))
            said = pc.coalesce(both, said, own)
    return said


def _joined(texts: pa.Array, lists: pa.Array) -> pa.Array:
    """For each of `lists`, the texts of its items end to end, or null if they have none."""
    offsets = np.flatnonzero(texts.is_valid()).searchsorted(offsets_of(lists))
    has_none = pa.array(np.diff(offsets) == 0)
    filled = pa.LargeListArray.from_arrays(offsets, texts.drop_null(), mask=has_none)
    return pc.binary_join(filled, pa.scalar(_GAP, _TEXT))


def _as_messages(turns: pa.Array) -> pa.Array:
    def message(turn: Any) -> tuple[str, str | None]:
        role = (turn.get("role") or turn.get("from")) if isinstance(turn, dict) else None
        return str(role), _said_in_json(turn)

    return pa.array(map(message, _decoded(turns)), pa.struct({"role": _TEXT, "content": _TEXT}))


def _decoded(values: pa.Array) -> list[Any]:
    return [json.loads(value or "null") for value in values.storage.to_pylist()]


def _said_in_json(value: Any) -> str | None:
    if isinstance(value, dict):
        value = [item for key, item in value.items() if key not in _LABELS]
    if isinstance(value, list):
        return _GAP.join(filter(None, map(_said_in_json, value))) or None
    return value if value and isinstance(value, str) else None
