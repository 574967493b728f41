"""Refusing an input that a stage cannot work on, before any of its tasks start."""

from collections.abc import Sequence

from seqassets.columns.kinds import Holds
from seqassets.engine.error_context import error_context
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.stage_api.context import Context, bind
from seqassets.stage_api.setting_types import Role, setting_notes, settings_in_role
from seqassets.store.shards.rows import PartFile


def check_input(
    node: StageNode, context: Context, splits: Sequence[str], shards: Sequence[Sequence[PartFile]]
) -> None:
    first = next((file for files in shards for file in files), None)
    if first is None:
        return
    schema, stage = first.schema(), bind(node.stage, context)
    settings = {name: setting for setting, name in settings_in_role(stage, Role.COLUMN).items()}
    for column in stage.needed_columns():
        if column not in schema.names:
            remedy = (
                f"Set {settings[column]}: in {node.place}."
                if column in settings
                else f"Put a stage that makes it before {node.place}, or set input: there."
            )
            has = ", ".join(schema.names)
            raise SeqassetsError(
                f'{node.row_input} has no column "{column}". It has: {has}. {remedy}'
            )
    with error_context(node.asset, node.place):
        for setting, holds in setting_notes(stage, Holds):
            holds.check(schema, getattr(stage, setting))
        stage.check(schema, splits)
