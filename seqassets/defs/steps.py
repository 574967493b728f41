"""The step that materializes one asset over a range of shards."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from seqassets.defs.instance import claim_run
from seqassets.defs.metadata import asset_key, check_fields, overview, shard_metadata
from seqassets.defs.partitions import key_count, key_of, keys_read_once, shard_of, sync_keys
from seqassets.engine.build import Builder
from seqassets.errors import SeqassetsError
from seqassets.graph.project_file import Pipeline
from seqassets.store.versions import Versions
from seqassets.wording import spans

Events = Iterator[dg.AssetMaterialization | dg.MaterializeResult[Any] | dg.AssetCheckResult]

# Set on a run whose range reached the last key, when its first step found more shards than keys.
_TO_THE_END = "seqassets/includes_new_shards"


class Step:
    def __init__(self, context: dg.AssetExecutionContext, builder: Builder, asset: str) -> None:
        self._context, self._builder, self._asset = context, builder, asset
        self._pipeline: Pipeline = builder.project.pipeline_of(asset)
        self._is_partitioned = self._pipeline.is_partitioned(asset)
        has_range = self._is_partitioned and context.selected_asset_keys
        self._range = list(map(shard_of, context.partition_keys)) if has_range else [0]
        self._shards = set(self._range)

    def run(self) -> Events:
        context = self._context
        # Under any other executor, a run outlives the process of each step.
        if context.job_def.executor_def.name == dg.in_process_executor.name:
            claim_run(context.instance, context.run)
        with self._builder.reporter.copying_to(context.log.info, context.log.warning):
            if context.selected_asset_keys:
                yield from self._materialize()
            else:
                self._builder.check_published(self._asset)
        yield from self._check_results()

    def _materialize(self) -> Events:
        started, self._builder.run_id = datetime.now(UTC), self._context.run.run_id
        try:
            is_done = self._build()
        except BaseException as error:  # Cancelling a run raises no ordinary exception.
            # Events of their own leave the finished shards green when the step fails.
            with suppress(Exception):
                self._builder.record(self._asset, started, self._shards, str(error) or repr(error))
                yield from self._events(sorted(self._shards))
                yield from self._check_results()
            raise
        self._builder.record(self._asset, started, self._shards)
        if not is_done:
            return
        key, plan = asset_key(self._asset), self._builder.planner.plan(self._asset)
        if not self._is_partitioned:
            yield dg.MaterializeResult(asset_key=key, metadata=self._with_overview(0))
            return
        with keys_read_once(self._context.instance):
            for number in self._range:
                if metadata := self._metadata(number):
                    self._context.add_asset_metadata(metadata, key, key_of(number))
        yield from self._events(sorted(self._shards.difference(self._range)))
        yield dg.MaterializeResult(asset_key=key)
        # An asset's page shows its latest materialization alone, so the overview must come last.
        if plan.version:
            number = min(self._range[0], len(plan.shards) - 1)
            yield dg.AssetMaterialization(
                key, partition=key_of(number), metadata=self._with_overview(number)
            )

    def _with_overview(self, number: int) -> dict[str, Any]:
        metadata = self._metadata(number) or {}
        store = self._builder.project.store
        try:
            version = Versions(store, self._asset).require(metadata["version"])
            return overview(store, version) | metadata
        except Exception as error:  # The asset is published, whatever becomes of its picture.
            self._context.log.warning(f"There is no preview of {self._asset}: {error!r}")
            return metadata

    def _check_results(self) -> Events:
        wanted = {key.name for key in self._context.selected_asset_check_keys}
        for result in self._builder.checks.get(self._asset, []):
            if result.name in wanted:
                yield dg.AssetCheckResult(**check_fields(self._asset, result))

    def _build(self) -> bool:
        instance, run_id = self._context.instance, self._context.run.run_id
        if self._asset == self._pipeline.raw:
            count = len(self._builder.ingest(self._pipeline).shards)
            if self._range[-1] + 1 == key_count(instance, self._pipeline) < count:
                instance.add_run_tags(run_id, {_TO_THE_END: "true"})
            sync_keys(instance, self._pipeline, count)
        run = instance.get_run_by_id(run_id)
        if run and _TO_THE_END in run.tags and self._is_partitioned:
            self._shards.update(range(self._range[-1], key_count(instance, self._pipeline)))
        missing = self._shards.intersection(self._builder.build(self._asset, self._shards).due)
        if not missing:
            return True
        node = self._pipeline.nodes[self._asset]
        waiting = {asset: self._builder.planner.plan(asset).due for asset in node.dependencies}
        needs = "; ".join(f"shards {spans(due)} of {name}" for name, due in waiting.items() if due)
        if not node.stage.needs_whole_input() and missing.intersection(waiting[node.input]):
            raise SeqassetsError(
                f"{self._asset} needs shards {spans(missing)} of {node.input}, which are not "
                f"built. Materialize those first, or launch the job {self._pipeline.name}."
            )
        self._builder.reporter.warn(f"{self._asset} was skipped. It needs {needs}.")
        return False

    def _metadata(self, number: int) -> dict[str, Any] | None:
        plan = self._builder.planner.plan(self._asset)
        # A source that shrank leaves keys past its last shard until the run is over.
        if number >= len(plan.shards) or not (manifest := plan.shards[number].manifest):
            return None
        built = number in self._builder.work[self._asset].built
        return shard_metadata(manifest, plan.version, built=built)

    def _events(self, numbers: Sequence[int]) -> Events:
        for number in numbers if self._is_partitioned else ():
            if metadata := self._metadata(number):
                key = asset_key(self._asset)
                yield dg.AssetMaterialization(key, partition=key_of(number), metadata=metadata)
