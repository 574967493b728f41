"""Working out each asset's shards and their fingerprints. It builds nothing."""

from collections.abc import Sequence

from seqassets.engine.error_context import blamed_on
from seqassets.engine.planning.assembly import assemble
from seqassets.engine.planning.plans import AssetPlan, PlannedShard
from seqassets.engine.planning.recipes import Resolver, recipe_of
from seqassets.engine.planning.summaries import Summaries
from seqassets.errors import SeqassetsError
from seqassets.graph.project_file import Node, ProjectFile
from seqassets.stage_api.context import bind
from seqassets.stage_api.hooks import overrides
from seqassets.stage_api.task import Input, Task
from seqassets.store.hashing import digest
from seqassets.store.records import Version
from seqassets.store.shards.rows import PartFile, part_files
from seqassets.store.upkeep.leases import Lease, version_entry
from seqassets.store.versions import Versions


class Planner:
    """Plans an asset from the plans of those that it reads, starting at a version of `raw`."""

    def __init__(self, project: ProjectFile, lease: Lease | None = None) -> None:
        """With a lease, every shard that a plan counts on is safe from `gc`."""
        self._project, self.store, self._lease = project, project.store, lease
        self._plans: dict[str, AssetPlan] = {}
        self.resolver = Resolver(project)

    def start_from(self, raw: Version) -> None:
        self.forget_after(raw.asset)
        self._plans[raw.asset] = self._of_version(raw)

    def has_started(self, raw: str) -> bool:
        return raw in self._plans

    def plan(self, asset: str) -> AssetPlan:
        if asset not in self._plans:
            self._plans[asset] = self._plan(self.node(asset))
        return self._plans[asset]

    def replan(self, asset: str) -> AssetPlan:
        del self._plans[asset]
        return self.plan(asset)

    def node(self, asset: str) -> Node:
        return self._project.pipeline_of(asset).nodes[asset]

    def forget_after(self, asset: str) -> None:
        """Drop the plans that rest on this asset's."""
        stale = {asset}
        for node in self._project.pipeline_of(asset).nodes.values():
            if stale.intersection(node.dependencies):
                stale.add(node.asset)
                self._plans.pop(node.asset, None)

    def input_files(self, node: Node) -> list[list[PartFile]]:
        """The parts of each shard of the stage's input. A shard that is not built has none."""
        shards = (planned.built for planned in self.plan(node.input).shards)
        return [part_files(self.store, shard) if shard else [] for shard in shards]

    def settle(self, plan: AssetPlan) -> None:
        """Give the plan its version, if it has become whole."""
        node = self.node(plan.asset)
        inputs = self._versions(node.dependencies)
        if plan.version is None and not plan.due and len(inputs) == len(node.dependencies):
            plan.version = assemble(self.store, node, plan, inputs)
            self._hold([version_entry(plan.asset, plan.version.id)])

    def with_same_recipe(self, plan: AssetPlan) -> Version | None:
        """The current version, if only its input can differ from the plan's."""
        current = Versions(self.store, plan.asset).current()
        if not current or not plan.recipe:
            return None
        if current.recipe.identity != plan.recipe.identity:
            return None
        self._hold([version_entry(current.asset, current.id)])
        return current

    def _versions(self, assets: Sequence[str]) -> dict[str, Version]:
        return {asset: version for asset in assets if (version := self.plan(asset).version)}

    def _plan(self, node: Node) -> AssetPlan:
        source, stage = self.plan(node.input), node.stage
        # One key space a pipeline: every partitioned asset has as many shards as `raw`.
        count = len(self.plan(self._project.pipeline_of(node.asset).raw).shards)
        shards = [PlannedShard() for _ in range(count if stage.partitioned else 1)]
        plan = AssetPlan(node.asset, shards, list(stage.output_splits(source.splits)))
        inputs = self._versions(node.dependencies)
        if self.resolver.unpinned(node) or not inputs.keys() >= set(node.upstream.values()):
            return plan
        plan.context = self.resolver.context(node, inputs)
        plan.recipe = recipe_of(node, plan.context)
        if unchanged := self._unchanged(plan, inputs):
            return unchanged
        if source.version or not stage.needs_whole_input():
            self._plan_tasks(node, plan)
            self.settle(plan)
        return plan

    def _unchanged(self, plan: AssetPlan, inputs: dict[str, Version]) -> AssetPlan | None:
        """The same recipe on the same versions gives the same plan, so it is not made again."""
        current = self.with_same_recipe(plan)
        versions = Versions(self.store, plan.asset)
        # An unfinished build may have remade one of its shards, and not byte for byte.
        if not current or not versions.is_whole(current.id) or versions.draft():
            return None
        if current.input_versions != {asset: version.id for asset, version in inputs.items()}:
            return None
        known = self._of_version(current)
        return known if known.version else None

    def _of_version(self, version: Version) -> AssetPlan:
        fingerprints = [shard.manifest.fingerprint for shard in version.shards]
        self._hold([version_entry(version.asset, version.id), *fingerprints])
        return AssetPlan.of_version(self.store, version)

    def _hold(self, entries: list[str]) -> None:
        if self._lease:
            self._lease.hold(entries)

    def _plan_tasks(self, node: Node, plan: AssetPlan) -> None:
        assert plan.recipe and plan.context
        source = self.plan(node.input)
        stage = bind(node.stage, plan.context)
        summaries = Summaries(self.store, plan.recipe)
        whole = Input(source.splits, self.input_files(node), summaries.load)
        if overrides(type(stage), "summarize") and stage.needs_whole_input():
            plan.needs_summaries = any(not summaries.has(part) for part in whole.parts())
        if plan.needs_summaries:
            return
        with blamed_on(node.asset, node.place):
            tasks = list(stage.plan(whole))
            if len(tasks) > len(plan.shards):
                raise SeqassetsError(
                    f"plan gave {len(tasks):,} tasks for {len(plan.shards):,} shards. Give a "
                    "partitioned stage at most input.shard_count tasks, and any other stage one."
                )
            tasks += [Task()] * (len(plan.shards) - len(tasks))
            recipe, waiting = plan.recipe.identity, set(source.due)
            for number, task in enumerate(tasks):
                if number not in waiting:
                    plan.shards[number] = _planned(recipe, task)
        named = [(shard, shard.fingerprint) for shard in plan.shards if shard.fingerprint]
        self._hold([fingerprint for _, fingerprint in named])
        for shard, fingerprint in named:
            shard.manifest = self.store.manifest(fingerprint)


def _planned(recipe: str, task: Task) -> PlannedShard:
    inputs = [rows for rows in task.inputs if len(rows)]
    contents = [[rows.split, rows.content] for rows in inputs]
    return PlannedShard(
        fingerprint=digest([recipe, contents, dict(task.params)]),
        inputs=[rows._span for rows in inputs],
        params=task.params,
        input_rows=sum(len(rows) for rows in inputs),
    )
