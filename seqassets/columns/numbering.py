"""Columns of numbers that stand for something else: class labels, and token ids."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from seqassets.columns.tokens import TokenInfo
from seqassets.wording import abridged


def numbering_clash(
    schemas: Sequence[tuple[str, pa.Schema]], also: Iterable[str] = ()
) -> str | None:
    """Say where two named schemas give one column's numbers different meanings, if any do.

    The first to give a meaning sets it. `also` has the names that columns had before a renaming.
    """
    first: dict[str, tuple[str, list[str]]] = {}
    for owner, schema in schemas:
        for column, meaning in _meanings(schema, also):
            earlier, known = first.setdefault(column, (owner, meaning))
            if meaning != known[: len(meaning)]:
                return (
                    f'The numbers in "{column}" stand for {_shown(known)} in {earlier}, but for '
                    f"{_shown(meaning)} in {owner}."
                )
    return None


def features_of(schema: pa.Schema) -> dict[str, Any]:
    """How `datasets` describes the columns, also those that were left out since."""
    described = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    return dict(described.get("info", {}).get("features") or {})


def with_features(schema: pa.Schema, features: dict[str, Any]) -> pa.Schema:
    """The schema, with these descriptions added to those of `features_of`."""
    if not features:
        return schema
    described = json.dumps({"info": {"features": features_of(schema) | features}})
    return schema.with_metadata({**(schema.metadata or {}), b"huggingface": described})


def _shown(meaning: list[str]) -> str:
    return meaning[0] if len(meaning) == 1 else abridged(meaning)


def _meanings(schema: pa.Schema, also: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    for field in schema:
        if tokenizer := TokenInfo.of(field).tokenizer:
            yield field.name, [f"the tokens of {tokenizer}"]
    kept = {name.strip().casefold() for name in [*schema.names, *also]}
    for name, feature in features_of(schema).items():
        if name.strip().casefold() in kept:
            yield from _class_names(name, feature)


def _class_names(path: str, feature: Any) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list):
        feature = {"feature": feature[0]}
    if not isinstance(feature, dict):
        return
    if feature.get("_type") == "ClassLabel":
        yield path, feature.get("names") or []
        return
    for key, inner in feature.items():
        yield from _class_names(path if key == "feature" else f"{path}.{key}", inner)
