"""Working out each asset's shards and their fingerprints. It builds nothing."""

from collections.abc import Callable, Container
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from seqassets.engine.error_context import error_context
from seqassets.engine.exchange.rounds import Rounds, Run, Undecided
from seqassets.engine.planning.assembly import assemble
from seqassets.engine.planning.plans import AssetPlan, PlannedShard
from seqassets.engine.planning.recipes import ResourceResolver, recipe_of
from seqassets.engine.planning.summaries import Summaries
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import StageNode
from seqassets.stage_api.context import bind
from seqassets.stage_api.exchange import Decisions
from seqassets.stage_api.hooks import overrides
from seqassets.stage_api.setting_types import Role, settings_in_role
from seqassets.stage_api.task import Input, Task
from seqassets.store.presence import find_manifests
from seqassets.store.records import Span, Version
from seqassets.store.shards.parts import part_files, watch_sources
from seqassets.store.shards.rows import AssetFiles, fingerprint_of
from seqassets.store.upkeep.leases import Lease, version_entry
from seqassets.store.versions import Versions

P = ParamSpec("P")
T = TypeVar("T")


def in_few_requests(
    report: Callable[Concatenate[AssetGraph, P], T],
) -> Callable[Concatenate[AssetGraph, P], T]:
    """For a function that asks the store about each asset many times, as plans do."""

    @wraps(report)
    def remembering(graph: AssetGraph, /, *arguments: P.args, **options: P.kwargs) -> T:
        with graph.store.remembering(graph.nodes):
            return report(graph, *arguments, **options)

    return remembering


class Planner:
    """Plans each asset from the plans of its inputs, and keeps the plans until they go stale.

    Give it a version of each source first. It asks each stage for its tasks, names every task by a
    fingerprint, and looks that up in the store: a shard that is not there is due.
    """

    def __init__(self, graph: AssetGraph, lease: Lease | None = None) -> None:
        """With a lease, every shard that a plan counts on is safe from `gc`."""
        self.graph, self.store, self._lease = graph, graph.store, lease
        self._plans: dict[str, AssetPlan] = {}
        self._fetched: list[Version] = []
        self.resolver = ResourceResolver(graph)

    def start_from(self, source: Version) -> None:
        self.forget_after(source.asset)
        self._plans[source.asset] = self._of_version(source)

    def start_from_published(self, source: str) -> bool:
        """Unless a source has a plan, start from its current version. False if there is none."""
        current = None if source in self._plans else Versions(self.store, source).current()
        if current and AssetPlan.of_version(self.store, current).version:
            self.start_from(current)
        return source in self._plans

    def plan(self, asset: str) -> AssetPlan:
        if asset not in self._plans:
            self._plans[asset] = self._plan(self.graph.stage_node(asset))
        return self._plans[asset]

    def has_version(self, asset: str) -> bool:
        """Whether the asset has been planned already, and found complete."""
        return asset in self._plans and self._plans[asset].version is not None

    def replan(self, asset: str) -> AssetPlan:
        del self._plans[asset]
        return self.plan(asset)

    def decide(self, asset: str, run: Run, shards: Container[int]) -> AssetPlan:
        """Plan again, with workers for the stage's exchange. `shards` are about to be built."""
        self._plans[asset] = self._plan(self.graph.stage_node(asset), run, shards)
        return self._plans[asset]

    def forget_after(self, asset: str) -> None:
        """Drop the plans of every asset that is made from this one."""
        for later in self.graph.descendants(asset):
            self._plans.pop(later, None)

    def input_files(self, node: StageNode) -> dict[str, AssetFiles]:
        """By asset, the files that exist so far of the inputs whose rows the stage takes."""
        found = {}
        for asset in node.row_inputs.values():
            plan = self.plan(asset)
            built = (planned.built for planned in plan.shards)
            shards = [part_files(self.store, shard) if shard else [] for shard in built]
            found[asset] = AssetFiles(
                asset, plan.version.id if plan.version else None, plan.splits, shards
            )
        return found

    def assemble_if_complete(self, plan: AssetPlan) -> None:
        """Give the plan its version, if all its shards exist."""
        node = self.graph.stage_node(plan.asset)
        inputs = self.input_versions(node)
        if plan.version is None and not plan.due and len(inputs) == len(node.inputs):
            plan.version = assemble(self.store, node, plan, inputs)
            self._hold([version_entry(plan.asset, plan.version.id)])

    def published(self, asset: str) -> Version | None:
        """The current version, which is then safe from `gc`."""
        if current := Versions(self.store, asset).current():
            self._hold([version_entry(asset, current.id)])
        return current

    def look_ahead(self, assets: list[str]) -> None:
        """From a bucket, fetch and hold the current versions of these assets all at once."""
        if self.store.url:
            wanted = [Versions(self.store, asset) for asset in assets]
            # While a parsed record is in use, reading it again does not parse it again.
            self._fetched = list(filter(None, self.store.storage.each(Versions.current, wanted)))
            self._hold([version_entry(version.asset, version.id) for version in self._fetched])

    def with_same_recipe(self, plan: AssetPlan) -> Version | None:
        """The current version, if it was made by the same recipe as the plan."""
        current = self.published(plan.asset) if plan.recipe else None
        is_same = current and plan.recipe and current.recipe.identity == plan.recipe.identity
        return current if is_same else None

    def input_versions(self, node: StageNode) -> dict[str, Version]:
        """The versions of those of the stage's inputs that are complete."""
        return {asset: version for asset in node.inputs if (version := self.plan(asset).version)}

    def _plan(
        self, node: StageNode, run: Run | None = None, shards: Container[int] = ()
    ) -> AssetPlan:
        splits = (s for asset in node.row_inputs.values() for s in self.plan(asset).splits)
        splits_out = node.stage.output_splits(list(dict.fromkeys(splits)))
        count = self._fixed_shard_count(node)
        if not (assumed := count):
            # Until its inputs exist, assume that the asset has as many shards as last time.
            current = Versions(self.store, node.asset).current()
            assumed = len(current.shards) if current else 1
        plan = AssetPlan(node.asset, [PlannedShard() for _ in range(assumed)], list(splits_out))
        inputs = self.input_versions(node)
        named = {*node.file_inputs.values(), *node.lookups.values()}
        if self.resolver.unpinned(node) or not inputs.keys() >= named:
            return plan
        plan.context = self.resolver.context(node, inputs)
        plan.recipe = recipe_of(node, plan.context)
        if (unchanged := self._unchanged(plan, inputs)) and count in (None, len(unchanged.shards)):
            return unchanged
        if inputs.keys() >= set(node.whole_inputs):
            try:
                self._plan_tasks(node, plan, count, run, shards)
            except Undecided:
                plan.exchanges = plan.is_undecided = True
            self.assemble_if_complete(plan)
        return plan

    def _fixed_shard_count(self, node: StageNode) -> int | None:
        """How many shards the stage must have, or None if it decides that for its pipeline."""
        if node.shards_from:
            return len(self.plan(node.shards_from).shards)
        return None if node.is_partitioned else 1

    def _unchanged(self, plan: AssetPlan, inputs: dict[str, Version]) -> AssetPlan | None:
        """The current version as a plan, if its recipe and inputs are still the same."""
        current = self.with_same_recipe(plan)
        versions = Versions(self.store, plan.asset)
        # Plan again after an unfinished build, which may have rebuilt a shard with other bytes.
        if not current or not versions.is_complete(current.id) or versions.draft():
            return None
        if current.input_versions != {asset: version.id for asset, version in inputs.items()}:
            return None
        known = self._of_version(current)
        return known if known.version else None

    def _of_version(self, version: Version) -> AssetPlan:
        self._hold([version_entry(version.asset, version.id)])
        # A stored version keeps its shards from `gc`.
        if not Versions(self.store, version.asset).is_complete(version.id):
            self._hold([shard.manifest.fingerprint for shard in version.shards])
        return AssetPlan.of_version(self.store, version)

    def _hold(self, entries: list[str]) -> None:
        if self._lease:
            self._lease.hold(entries)

    def _plan_tasks(
        self,
        node: StageNode,
        plan: AssetPlan,
        count: int | None,
        run: Run | None,
        shards: Container[int],
    ) -> None:
        assert plan.recipe and plan.context
        stage, files = bind(node.stage, plan.context), self.input_files(node)
        summaries = Summaries(self.store, plan.recipe)
        is_merging = bool(settings_in_role(stage, Role.INPUT))
        regroup = node.is_partitioned and not is_merging
        is_whole = stage.needs_whole_input()
        rounds = Rounds(self.store, plan.recipe.identity, run, stage, None if is_whole else shards)
        inputs = {
            asset: Input(own, summaries.load, count, regroup=regroup, decider=rounds)
            for asset, own in files.items()
        }
        first = inputs[node.row_input]
        first.assets = {name: inputs[asset] for name, asset in node.row_inputs.items()}
        if overrides(type(stage), "summarize") and is_whole:
            parts = (part for input in inputs.values() for part in input.parts())
            plan.unsummarized = [part._span for part in parts if not summaries.has(part)]
        if plan.unsummarized:
            return
        watch = watch_sources(file for own in files.values() for file in own.files)
        with error_context(node.asset, node.place), watch.unchanged():
            tasks = list(stage.plan(first))
            if count and len(tasks) > count:
                raise SeqassetsError(
                    f"plan gave {len(tasks):,} tasks for {count:,} shards. Give a partitioned "
                    "stage at most input.shard_count tasks, and any other stage one."
                )
            tasks += [Task()] * ((count or 1) - len(tasks))
            lookups = [
                rows._span for name in node.lookups for rows in getattr(stage, name)._by_split
            ]
            recipe, waiting = plan.recipe.identity, set(self.plan(node.row_input).due)
            plan.shards = [
                PlannedShard() if number in waiting else _planned(recipe, task, lookups, is_whole)
                for number, task in enumerate(tasks)
            ]
        plan.exchanges = rounds.is_used
        plan.unselected = {asset: input._unselected for asset, input in inputs.items()}
        named = [(shard, shard.fingerprint) for shard in plan.shards if shard.fingerprint]
        self._hold(fingerprints := [fingerprint for _, fingerprint in named])
        manifests = find_manifests(Versions(self.store, node.asset), fingerprints)
        for (shard, _), manifest in zip(named, manifests, strict=True):
            shard.manifest = manifest


def _planned(recipe: str, task: Task, lookups: list[Span], is_whole: bool) -> PlannedShard:
    """Give a task its fingerprint. The content of the lookups is already part of `recipe`."""
    inputs = [rows for rows in task.inputs if len(rows)]
    # Where a stage keeps shard to shard, a task's own rows and the recipe fix its decisions. So its
    # shard has a name before anything is decided, and only the shards that are due need deciding.
    params = {
        name: value.content if isinstance(value, Decisions) else value
        for name, value in task.params.items()
        if is_whole or not isinstance(value, Decisions)
    }
    return PlannedShard(
        fingerprint=fingerprint_of(recipe, inputs, params),
        inputs=[rows._span for rows in inputs] + (lookups if inputs or params else []),
        params=task.params,
        input_rows=sum(len(rows) for rows in inputs),
    )
