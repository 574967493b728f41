"""One set of columns for the rows of several assets."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from seqassets.columns.kinds import FROM_ASSET
from seqassets.columns.numbering import features_of, numbering_clash, with_features
from seqassets.columns.tokens import TokenInfo
from seqassets.stage_api import Input, Output, SeqassetsError, Task

# By column that goes with the ids, the SQL that makes it for plain text.
_USUAL_VALUES = {"labels": "input_ids", "attention_mask": "[1 for id in input_ids]"}


def column_params(inputs: Sequence[Input]) -> dict[str, Any]:
    """What `MergedColumns` needs in a task's `params`. It refuses columns that do not agree."""
    schemas = [(input.asset, input.schema) for input in inputs]
    if clash := numbering_clash(schemas):
        raise SeqassetsError(
            f"{clash} Give all inputs one tokenizer or one list of classes, or drop: the column."
        )
    fields, warnings = [], []
    for name in dict.fromkeys(name for _, schema in schemas for name in schema.names):
        own = {asset: schema.field(name) for asset, schema in schemas if name in schema.names}
        if name == FROM_ASSET:
            warnings.append(f'{min(own)} has a column "{name}", and this stage replaces it.')
            continue
        fields.append(_merged(name, own))
        unnamed = [asset for asset, field in own.items() if not TokenInfo.of(field).tokenizer]
        if 0 < len(unnamed) < len(own):
            warnings.append(
                f'{unnamed[0]} does not say which tokenizer made "{name}". Make sure that it is '
                "the one of the other inputs, or tokenize its text here."
            )
        lacking = [a for a, schema in schemas if a not in own and "input_ids" in schema.names]
        if lacking and name in _USUAL_VALUES:
            warnings.append(
                f'{lacking[0]} has no "{name}", so its rows cannot be packed or loaded with the '
                f"others. Give it the stage {{use: derive, columns: {{{name}: "
                f'"{_USUAL_VALUES[name]}"}}}}.'
            )
    merged = pa.schema([*fields, (FROM_ASSET, pa.string())])
    # Of one column's lists of classes, the first is the longest, or they would have clashed.
    features = {
        name: feature
        for _, schema in reversed(schemas)
        for name, feature in features_of(schema).items()
        if name in schema.names and schema.field(name).type == merged.field(name).type
    }
    return {"columns": with_features(merged, features).empty_table(), "warnings": warnings}


class MergedColumns:
    """Gives the rows of a task's inputs the columns that `column_params` chose."""

    def __init__(self, task: Task, out: Output) -> None:
        self._schema = task.params["columns"].schema
        for warning in task.params["warnings"]:
            out.warn(warning)

    def of(self, rows: pa.RecordBatch, asset: str) -> pa.RecordBatch:
        names, columns = rows.schema.names, []
        for field in list(self._schema)[:-1]:
            values = rows[field.name] if field.name in names else pa.nulls(len(rows), field.type)
            try:
                columns.append(values if values.type == field.type else values.cast(field.type))
            except pa.ArrowException as error:
                raise SeqassetsError(
                    f'"{field.name}" of {asset} does not fit {field.type}, which the other inputs '
                    f"need ({error}). Give the column one type with a derive stage."
                ) from error
        return pa.record_batch([*columns, pa.repeat(asset, len(rows))], self._schema)


def _merged(name: str, fields: dict[str, pa.Field]) -> pa.Field:
    kinds = {asset: field.type for asset, field in fields.items()}
    if len(set(kinds.values())) > 1:
        kinds = {a: k.value_type if pa.types.is_dictionary(k) else k for a, k in kinds.items()}
    try:
        alone = [pa.schema([(name, kind)]) for kind in kinds.values()]
        kind = pa.unify_schemas(alone, promote_options="permissive").field(0).type
    except pa.ArrowException as error:
        found = ", ".join(f"{kind} in {asset}" for asset, kind in kinds.items())
        raise SeqassetsError(
            f'The column "{name}" holds {found}. Give it one type with types: in a source or '
            "with a derive stage, or drop: it from an input."
        ) from error
    return pa.field(name, kind, metadata=_shared([field.metadata for field in fields.values()]))


def _shared(metadata: Sequence[dict[bytes, bytes] | None]) -> dict[bytes, bytes] | None:
    """What all of them say alike."""
    first, *others = (each or {} for each in metadata)
    return {k: v for k, v in first.items() if all(o.get(k) == v for o in others)} or None
