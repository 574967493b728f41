"""One set of columns for the rows of several assets."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from seqassets.stage_api import SeqassetsError, common_type, convert
from seqassets.stage_api.columns import (
    FROM_ASSET,
    TokenInfo,
    features_of,
    holds_ids,
    numbering_clash,
    offsets_of,
    unflatten,
    with_features,
)


def merged_schema(schemas: Mapping[str, pa.Schema], *, same_numbering: bool) -> pa.Schema:
    """The columns of all these assets, and `from_asset`. It refuses columns that do not agree."""
    if clash := numbering_clash(list(schemas.items())):
        raise SeqassetsError(
            f"{clash} Give all inputs one tokenizer or one list of classes, or drop: the column."
        )
    fields = []
    for name in dict.fromkeys(name for schema in schemas.values() for name in schema.names):
        if name != FROM_ASSET:
            having = {asset: schema for asset, schema in schemas.items() if name in schema.names}
            fields.append(_merged_field(name, {a: own.field(name) for a, own in having.items()}))
            if not same_numbering:
                _require_stated_numbering(name, having)
    merged = pa.schema([*fields, (FROM_ASSET, pa.string())])
    _require_labels(schemas, merged)
    # Of one column's lists of classes, the first is the longest, or they would have clashed.
    features = {
        name: feature
        for schema in reversed(list(schemas.values()))
        for name, feature in features_of(schema).items()
        if name in schema.names and schema.field(name).type == merged.field(name).type
    }
    return with_features(merged, features)


def merged_rows(rows: pa.RecordBatch, asset: str, schema: pa.Schema) -> pa.RecordBatch:
    """The rows of one input, in the columns that `merged_schema` gave."""
    columns = [merged_column(rows, asset, field) for field in list(schema)[:-1]]
    return pa.record_batch([*columns, pa.repeat(asset, len(rows))], schema)


def merged_column(rows: pa.RecordBatch, asset: str, field: pa.Field) -> pa.Array:
    names = rows.schema.names
    if field.name in names:
        values = rows[field.name]
    elif field.name == "attention_mask" and "input_ids" in names and holds_ids(field.type):
        # Ids without a mask have no padding.
        offsets = offsets_of(rows["input_ids"])
        values = unflatten(np.ones(offsets[-1], np.int8), offsets)
    else:
        return pa.nulls(len(rows), field.type)
    try:
        return values if values.type == field.type else convert(values, field.type)
    except pa.ArrowException as error:
        raise SeqassetsError(
            f'"{field.name}" of {asset} does not fit {field.type}, which the other inputs '
            f"need ({error}). Give the column one type with a derive stage."
        ) from error


def _merged_field(name: str, fields: dict[str, pa.Field]) -> pa.Field:
    kinds = {asset: field.type for asset, field in fields.items()}
    if len(set(kinds.values())) > 1:
        kinds = {a: k.value_type if pa.types.is_dictionary(k) else k for a, k in kinds.items()}
    kind = common_type(list(kinds.values()))
    if kind is None:
        found = ", ".join(f"{kind} in {asset}" for asset, kind in kinds.items())
        raise SeqassetsError(
            f'The column "{name}" holds {found}. Give it one type with types: in a source or '
            "with a derive stage, or drop: it from an input."
        )
    metadata = _shared_metadata([field.metadata for field in fields.values()])
    return pa.field(name, kind, metadata=metadata)


def _shared_metadata(metadata: Sequence[dict[bytes, bytes] | None]) -> dict[bytes, bytes] | None:
    first, *others = (each or {} for each in metadata)
    return {k: v for k, v in first.items() if all(o.get(k) == v for o in others)} or None


def _require_stated_numbering(name: str, schemas: Mapping[str, pa.Schema]) -> None:
    """Refuse a column whose numbers have a stated meaning in some inputs, and none in others."""
    if name == "labels" and all(holds_ids(own.field(name).type) for own in schemas.values()):
        return  # These are numbered as the ids are, whether or not they say so.
    stated, unstated = [], []
    for asset, schema in schemas.items():
        has_classes = '"ClassLabel"' in json.dumps(features_of(schema).get(name))
        if has_classes or TokenInfo.of(schema.field(name)).tokenizer:
            stated.append(asset)
        elif not pa.types.is_null(schema.field(name).type):
            unstated.append(asset)
    if stated and unstated:
        raise SeqassetsError(
            f'{stated[0]} says which tokens or classes the numbers in "{name}" stand for, and '
            f"{unstated[0]} does not. If they stand for the same, set same_numbering: true. "
            "Otherwise make the column in the same way for both."
        )


def _require_labels(schemas: Mapping[str, pa.Schema], merged: pa.Schema) -> None:
    """Refuse ids without labels beside ids with them. Only the user knows what to train on."""
    if "labels" not in merged.names or not holds_ids(merged.field("labels").type):
        return
    for asset, schema in schemas.items():
        if "input_ids" in schema.names and "labels" not in schema.names:
            labels = "input_ids"
            if "attention_mask" in schema.names:
                labels = '"[if(attention_mask[n] = 1, id, -100) for id, n in input_ids]"'
            raise SeqassetsError(
                f'{asset} has no "labels", so its rows could not be packed or loaded with the '
                "others. To train on all its tokens, name this stage in its place: labelled: "
                f"{{use: derive, input: {asset}, columns: {{labels: {labels}}}}}."
            )
