"""Making a version out of finished shards."""

from collections.abc import Mapping
from datetime import UTC, datetime

from seqassets.engine.checks.accounting import empty_splits_warning
from seqassets.engine.planning.plans import AssetPlan
from seqassets.engine.planning.recipes import content_of
from seqassets.errors import SeqassetsError
from seqassets.graph.nodes import StageNode
from seqassets.graph.recorded_settings import safe_to_show
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import InputTally, Recipe, Shard, Version, encode_schema
from seqassets.store.shards.parts import part_files
from seqassets.store.shards.writer import schema_difference


def assemble(
    store: Store, node: StageNode, plan: AssetPlan, inputs: Mapping[str, Version]
) -> Version:
    assert plan.recipe
    shards = [shard for planned in plan.shards if (shard := planned.built)]
    files = [file for shard in shards for file in part_files(store, shard)]
    schemas = [file.schema() for file in {file.part.columns: file for file in files}.values()]
    if len(schemas) > 1:
        raise SeqassetsError(f"{node.asset}: {schema_difference(*schemas[:2])}")
    splits = dict.fromkeys([*plan.splits, *(file.part.split for file in files)])
    taken = {
        asset: InputTally(rows=inputs[asset].rows, planned=_planned_unselected(plan, asset, shards))
        for asset in node.row_inputs.values()
    }
    version = Version(
        asset=node.asset,
        id="",
        created=datetime.now(UTC),
        recipe=recorded_recipe(plan.recipe),
        has_defaults=True,
        settings=node.public_settings,
        input=node.row_input,
        input_versions={asset: version.id for asset, version in inputs.items()},
        input_rows=sum(tally.rows for tally in taken.values()),
        splits=list(splits) if node.stage.holds_rows else [],
        arrow_schema=encode_schema(schemas[0]) if schemas else None,
        shards=shards,
        taken=taken,
        lookups=list(node.lookups.values()),
    )
    recipe = plan.recipe.model_dump(exclude={"true_identity"})
    name = digest([recipe, version.input_versions, content_of(version)])[:16]
    warning = empty_splits_warning(node, version, [inputs[asset] for asset in taken])
    return version.model_copy(update={"id": name, "engine_warnings": [warning] if warning else []})


def recorded_recipe(recipe: Recipe) -> Recipe:
    """The recipe with the same identity, and with no credential among its settings."""
    settings = safe_to_show(recipe.settings, recipe.use)
    if digest(settings) == digest(recipe.settings):
        return recipe
    return recipe.model_copy(update={"settings": settings, "true_identity": recipe.identity})


def _planned_unselected(plan: AssetPlan, input: str, shards: list[Shard]) -> int | None:
    """What the plan said that it leaves, or else, of an only input, what all its tasks did."""
    counts = [shard.manifest.unselected for shard in shards if shard.inputs]
    if (
        plan.unselected[input] is not None
        or len(plan.unselected) > 1
        or not counts
        or None in counts
    ):
        return plan.unselected[input]
    return sum(filter(None, counts))
