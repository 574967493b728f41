"""From a JSON Schema to an Arrow type, and from a model's answer to a value of that type."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from seqassets.stage_api import SetAside, import_extra

_SCALARS = {
    "string": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
}
_NAMES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
# Models that are not held to the schema often think aloud first, or fence their JSON.
_WRAPPED = re.compile(r"\s*(?:<think>.*?</think>\s*)?(?:```(?:json)?(.*)```\s*|(.*))", re.DOTALL)


class AnswerSchema:
    """A part of the schema that has no one Arrow type, such as a union, becomes JSON text."""

    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises ValueError."""
        self._jsonschema, self._root = import_extra("jsonschema", "generate"), schema
        kind = self._jsonschema.validators.validator_for(schema)
        try:
            kind.check_schema(schema)
        except self._jsonschema.SchemaError as error:
            raise ValueError(f"this is no JSON Schema: {error.message}") from None
        for reference in _references(schema):
            self._follow(reference)
        self._validator = kind(schema)
        self._type = self._arrow_type(schema, ())
        self._column_type = _stored(self._type)
        if self._type == pa.json_() and not schema.keys() & self._validator.VALIDATORS.keys():
            raise ValueError(
                "this schema allows anything. Write one such as {type: object, properties: "
                "{grade: {type: integer}}, required: [grade]}"
            )

    def checked(self, text: str) -> str:
        """The answer as plain JSON. Raises `SetAside` unless it fits the schema and the column."""
        found = _WRAPPED.fullmatch(text)
        assert found
        try:
            plain = found[1] or found[2] or ""
            value = json.loads(plain, parse_constant=_finite, parse_float=_finite)
            self._validator.validate(value)
            self.column([plain])
        except self._jsonschema.ValidationError as error:
            raise SetAside("invalid_answer", f"{error.message}: {text}") from None
        except (ValueError, OverflowError, RecursionError):
            raise SetAside("invalid_answer", f"it is no JSON that fits: {text}") from None
        return plain

    def column(self, answers: list[str]) -> pa.Array:
        values = [_conformed(json.loads(answer), self._type) for answer in answers]
        return pa.array(values, self._column_type)

    def _follow(self, reference: str) -> Any:
        """Only a place in the schema itself, since the validator would fetch any other."""
        first, *steps = reference.split("/")
        found: Any = self._root if first == "#" else None
        for step in steps:
            name = step.replace("~1", "/").replace("~0", "~")
            found = found.get(name) if isinstance(found, dict) else None
        if found is None:
            raise ValueError(f'"{reference}" is not in this schema. Write #/$defs/NAME')
        return found

    def _arrow_type(self, schema: Any, followed: tuple[str, ...]) -> pa.DataType:
        if not isinstance(schema, dict) or schema.get("$ref") in followed:
            return pa.json_()
        if reference := schema.get("$ref"):
            return self._arrow_type(self._follow(reference), (*followed, reference))
        names = _type_names(schema)
        if not names and (choices := schema.get("anyOf") or schema.get("oneOf")):
            kinds = {self._arrow_type(c, followed) for c in choices if c != {"type": "null"}}
            return kinds.pop() if len(kinds) == 1 else pa.json_()
        name = "number" if names == {"integer", "number"} else "".join(names)
        if name == "array" and "prefixItems" not in schema:
            return pa.list_(self._arrow_type(schema.get("items"), followed))
        if name in ("object", "") and (members := schema.get("properties")):
            if schema is self._root and not name:
                raise ValueError("add type: object, or any other answer would pass")
            if name:
                return pa.struct({k: self._arrow_type(v, followed) for k, v in members.items()})
        return _SCALARS.get(name, pa.json_())


def _type_names(schema: dict[str, Any]) -> set[str]:
    """The JSON types that it allows, apart from null."""
    values = schema.get("enum", [schema["const"]] if "const" in schema else [])
    names = schema.get("type") or [_NAMES.get(type(value), "any") for value in values]
    return ({names} if isinstance(names, str) else set(names)) - {"null"}


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        found = (value.get(name) for name in ("$ref", "$dynamicRef"))
        yield from (reference for reference in found if isinstance(reference, str))
        value = list(value.values())
    for member in value if isinstance(value, list) else ():
        yield from _references(member)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _stored(kind: pa.DataType) -> pa.DataType:
    """The type with plain text for JSON, since Arrow cannot nest its own type for that well."""
    if pa.types.is_struct(kind):
        return pa.struct({field.name: _stored(field.type) for field in kind})
    if pa.types.is_list(kind):
        return pa.list_(_stored(kind.value_type))
    return pa.string() if isinstance(kind, pa.JsonType) else kind


def _conformed(value: Any, kind: pa.DataType) -> Any:
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(kind, pa.StructType):
        return {field.name: _conformed(value.get(field.name), field.type) for field in kind}
    if isinstance(kind, pa.ListType):
        return [_conformed(item, kind.value_type) for item in value]
    # JSON Schema takes 3.0 for an integer, and any integer for a number.
    if pa.types.is_integer(kind):
        return int(value)
    return float(value) if pa.types.is_floating(kind) else value
