"""JSON Lines, spelled column by column with no Python object for a value."""

import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Batch, Output
from seqassets.stage_api.columns import is_list, is_text

# The backslash comes first, since the others' spellings have one.
_ESCAPED = '\\"' + "".join(map(chr, [*range(0x20), 0x85, 0x2028, 0x2029]))


def has_text_form(kind: pa.DataType) -> bool:
    """Whether JSON or CSV can hold the values as they are. Neither has a spelling for bytes."""
    if pa.types.is_struct(kind) or is_list(kind):
        return all(has_text_form(kind.field(index).type) for index in range(kind.num_fields))
    if pa.types.is_dictionary(kind):
        return has_text_form(kind.value_type)
    is_scalar = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)
    return bool(is_scalar or is_text(kind) or kind == pa.json_())


def write_jsonl(
    batches: Iterable[Batch], schema: pa.Schema, path: Path, strict: bool, out: Output
) -> None:
    with path.open("wb") as file:
        for batch in batches:
            columns = {name: as_json(batch.rows[name], name, out, strict) for name in schema.names}
            lines = _joined(_objects(columns, len(batch.rows)), "\n")
            file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])


def as_json(values: pa.Array, column: str, out: Output, strict: bool = False) -> pa.Array:
    """Each value as JSON spells it. A null stays null; if `strict`, NaN and infinity become one."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return as_json(values.dictionary_decode(), column, out, strict)
    if kind == pa.json_():
        return pc.replace_substring_regex(values.storage, r"[\r\n]", " ")
    if pa.types.is_struct(kind):
        members = zip(kind.names, values.flatten(), strict=True)
        spelled = {key: as_json(member, column, out, strict) for key, member in members}
        return pc.if_else(values.is_valid(), _objects(spelled, len(values)), None)
    if is_list(kind):
        offsets = np.append(0, pc.list_value_length(values).fill_null(0).to_numpy().cumsum())
        items = as_json(values.flatten(), column, out, strict).fill_null("null")
        lists = pa.ListArray.from_arrays(offsets, items, mask=values.is_null())
        return _joined("[", pc.binary_join(lists, ", "), "]")
    if pa.types.is_floating(kind):
        text = floats_as_text(values)
        is_finite = pc.is_finite(values.cast(pa.float64()))
        if strict:
            return pc.if_else(is_finite, text, None)
        if is_finite.false_count:
            out.warn(
                f'"{column}" has NaN or infinity, written as Python\'s json does. A strict JSON '
                "parser refuses those; in format: jsonl, strict_json: true writes them as null."
            )
            text = pc.replace_substring(pc.replace_substring(text, "nan", "NaN"), "inf", "Infinity")
        return text
    text = values.cast(pa.string())
    return _quoted(text) if is_text(kind) or pa.types.is_temporal(kind) else text


def floats_as_text(values: pa.Array) -> pa.Array:
    """The shortest digits that give each value back, and never those of an integer."""
    widened = values.cast(pa.float32()) if values.type == pa.float16() else values
    text = widened.cast(pa.string())
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), _joined(text, ".0"), text)


def _quoted(text: pa.Array) -> pa.Array:
    # Searching all of the bytes at once is far quicker than searching each value.
    content = bytes(pa.concat_arrays([text]).buffers()[2] or b"")
    for character in _ESCAPED:
        if character.encode() in content:
            text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
    return _joined('"', text, '"')


def _objects(members: dict[str, pa.Array], count: int) -> pa.Array:
    parts: list[str | pa.Array] = [pa.repeat("{", count)]
    for number, (key, values) in enumerate(members.items()):
        spelled = json.dumps(key, ensure_ascii=False)
        parts += [f"{', ' if number else ''}{spelled}: ", values.fill_null("null")]
    return _joined(*parts, "}")


def _joined(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")
