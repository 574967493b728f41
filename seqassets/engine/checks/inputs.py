"""Refusing an input that a stage cannot work on, before any of its tasks start."""

from seqassets.columns.kinds import Holds
from seqassets.engine.error_context import error_context
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.stage_api.context import Context, bind
from seqassets.stage_api.setting_types import Role, names_in, setting_notes, settings_in_role
from seqassets.store.shards.rows import AssetFiles


def check_input(node: StageNode, context: Context, input: AssetFiles) -> None:
    if not (files := input.files):
        return
    schema, stage = files[0].schema(), bind(node.stage, context)
    roles = settings_in_role(stage, Role.COLUMN)
    settings = {name: setting for setting, value in roles.items() for name in names_in(value)}
    for column in stage.needed_columns():
        if column not in schema.names:
            remedy = (
                f"Set {settings[column]}: in {node.place}."
                if column in settings
                else f"Put a stage that makes it before {node.place}, or set input: there."
            )
            has = ", ".join(schema.names)
            raise SeqassetsError(f'{input.asset} has no column "{column}". It has: {has}. {remedy}')
    with error_context(node.asset, node.place):
        for setting, holds in setting_notes(stage, Holds):
            holds.check(schema, *names_in(getattr(stage, setting)))
        stage.check(schema, input.splits)
