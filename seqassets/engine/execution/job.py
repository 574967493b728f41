"""What a worker does. It is told of a stage once, through a board, and then given small tasks."""

import pickle
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from seqassets.engine.checks.shared_rows import cache_row_hashes
from seqassets.engine.error_context import error_context
from seqassets.engine.exchange.calls import Call, PartCall, Worker
from seqassets.engine.execution.board import Board
from seqassets.engine.execution.gpus import claim_gpu
from seqassets.engine.execution.named_files import FileWatch, SentFiles, with_received_files
from seqassets.engine.execution.shipping import ShippedStage
from seqassets.engine.execution.source_lines import SourceLines
from seqassets.engine.failures import Attempts
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import PlannedShard
from seqassets.engine.planning.summaries import Summaries
from seqassets.errors import SeqassetsError, adopt_secrets, known_secrets, remember_secret
from seqassets.graph.nodes import StageNode
from seqassets.graph.operation import Compute
from seqassets.stage_api.asker import Asker
from seqassets.stage_api.asking import AskingStage, answers_identity
from seqassets.stage_api.context import Context, bind
from seqassets.stage_api.exchange import Decisions
from seqassets.stage_api.output import Output
from seqassets.stage_api.published import Published
from seqassets.stage_api.resources import HubResource
from seqassets.stage_api.stage import Stage
from seqassets.stage_api.task import Task
from seqassets.store.durable import drop_from_page_cache
from seqassets.store.layout import Store, process_name
from seqassets.store.objects import local_file
from seqassets.store.records import Manifest, Part, Span
from seqassets.store.shards.in_place import SourceWatch
from seqassets.store.shards.keyed_rows import KeyedRows
from seqassets.store.shards.parts import PartFile, watch_sources
from seqassets.store.shards.rows import AssetFiles, Rows
from seqassets.store.shards.writer import publish_shard, restored_shard

# Below this size of input, the output cannot push the input out of the page cache.
_WORTH_UNCACHING_BYTES = 64 << 20


@dataclass(frozen=True)
class SavedJob:
    """Each task carries this: where its job is, and the part of the job that may hold keys.

    That part is never written down, since a build that is killed leaves its folder in the store.
    """

    board: Board
    settings: Mapping[str, Any] = field(compare=False, repr=False)
    secrets: list[str] = field(compare=False, repr=False)


@dataclass(frozen=True)
class Job:
    """All that a worker needs to know of a stage. It is pickled once, as a board's message."""

    asset: str
    place: str
    stage: ShippedStage
    settings: Mapping[str, Any]
    summaries: Summaries
    context: Context
    inputs: dict[str, AssetFiles]
    """The assets whose rows the stage takes."""
    source_lines: SourceLines
    answers_identity: str | None
    answer_store: Store
    asked_name: str | None
    """Set for a stage that asks."""
    previous: KeyedRows
    published: Published | None
    counts_attempts: bool
    checks_leakage: bool
    may_share: bool
    """False for an asset whose public folder must have its rows, so that they are written flat."""
    device: str
    is_on_cluster: bool
    source_watch: SourceWatch
    """Watches the input's files that are read in place. It starts before any worker maps them."""
    parent_process: str = field(default_factory=process_name)
    sent_files: SentFiles = field(default_factory=dict)
    prepare_seconds: float = 0
    """How long the stage took to prepare in this process."""

    @staticmethod
    def of(node: StageNode, planner: Planner, compute: Compute, *, counts_attempts: bool) -> "Job":
        plan, inputs = planner.plan(node.asset), planner.input_files(node)
        assert plan.recipe and plan.context
        read = [*inputs.values(), *plan.context.lookups.values()]
        current = planner.published(node.asset)
        return Job(
            asset=node.asset,
            place=node.place,
            stage=ShippedStage.of(
                node, planner.graph.folder, is_on_cluster=bool(compute.scheduler)
            ),
            settings=node.settings,
            summaries=Summaries(planner.store, plan.recipe),
            context=plan.context,
            inputs=inputs,
            source_lines=SourceLines(planner, node.asset),
            source_watch=watch_sources(file for each in read for file in each.files),
            answers_identity=answers_identity(node.stage, plan.recipe),
            answer_store=planner.store.answers_in or planner.store,
            asked_name=node.stage.asked_name() if isinstance(node.stage, AskingStage) else None,
            previous=KeyedRows.of_version(planner.store, planner.with_same_recipe(plan)),
            published=Published(planner.store, current) if current else None,
            counts_attempts=counts_attempts,
            checks_leakage=len(plan.splits) > 1 and node.stage.checks.leakage != "skip",
            may_share=not planner.graph.needs_folder(node.asset),
            device=node.stage.wanted_device(),
            is_on_cluster=bool(compute.scheduler),
        )

    def input_parts(self) -> list[Part]:
        return [file.part for input in self.inputs.values() for file in input.files]

    def rows(self, span: Span) -> Rows:
        """Tasks that read the same rows share one object, so a worker maps them once."""
        if span not in self._rows:
            assets = self.context.lookups.values() if span.is_lookup else self.inputs.values()
            files = next(files for files in assets if files.asset == span.asset)
            self._rows[span] = Rows(span, files.of_span(span))
        return self._rows[span]

    @cached_property
    def _rows(self) -> dict[Span, Rows]:
        return {}

    @cached_property
    def file_watch(self) -> FileWatch:
        """Each process makes its own watch, because each may have its own copy of the files."""
        return FileWatch(self.context)

    @cached_property
    def input_size(self) -> int:
        return sum(part.size for part in self.input_parts())

    def message(self, sent_files: SentFiles) -> bytes:
        return pickle.dumps(replace(self, settings={}, sent_files=sent_files))

    def saved_on(self, board: Board) -> SavedJob:
        secrets = known_secrets()
        if self.is_on_cluster:
            # Other machines are told only of the secrets that they get anyway, in the settings.
            written = repr(self.settings)
            secrets = [secret for secret in secrets if repr(secret)[1:-1] in written]
        return SavedJob(board, self.settings, secrets)


@lru_cache(maxsize=1)
def load_job(saved: SavedJob) -> tuple[Job, Stage]:
    """The job and its prepared stage. They are kept, so a model is loaded once."""
    # A worker must let go of the last stage's model before it loads this one's.
    unload_job()
    adopt_secrets(saved.secrets)
    job: Job = pickle.loads(saved.board.read())
    is_worker = process_name() != job.parent_process
    # Any stage's imports may start CUDA, and a cluster's workers go on to other stages.
    needs_gpu = job.device == "cuda" or (job.device == "cpu" and job.is_on_cluster)
    if needs_gpu and is_worker:
        claim_gpu()
    with error_context(job.asset, job.place):
        if is_worker and job.is_on_cluster:
            for secret in saved.secrets:
                remember_secret(secret)
            job = replace(job, context=with_received_files(job.context, job.sent_files))
        job.file_watch.check()
        stage = bind(job.stage.load().model_validate(saved.settings), job.context)
        started = time.time() - _download_seconds(job)
        stage.prepare()
        if isinstance(stage, AskingStage):
            stage._asker = Asker(stage, job.answer_store, job.answers_identity)
    return replace(job, prepare_seconds=time.time() - _download_seconds(job) - started), stage


def _download_seconds(job: Job) -> float:
    """A later build is spared these, so they do not count as preparing."""
    resources = job.context.resources.values()
    return sum(sum(each.waits) for each in resources if isinstance(each, HubResource))


def unload_job() -> None:
    """Let go of the stage, and so of its model."""
    load_job.cache_clear()


def summarize_part(saved: SavedJob, span: Span) -> tuple[float, None]:
    """Summarize one part in a worker, and give the time at which the real work began."""
    job, stage = load_job(saved)
    started, part = time.time(), job.rows(span)
    with error_context(f"{job.asset}, shard {span.first}", job.place):
        with job.source_watch.unchanged(file.path for file in part._files):
            summary = stage.summarize(part)
        job.file_watch.check()
        job.summaries.save(part, summary)
    return started, None


def make_call(saved: SavedJob, call: Call) -> tuple[float, Any]:
    """Do one call of an exchange in a worker. Gives the time at which it began, and its result."""
    job, stage = load_job(saved)
    started, work = time.time(), job.asset
    if isinstance(call, PartCall) and not call.part.is_lookup:
        work += f", shard {call.part.first}"

    @contextmanager
    def watching(read: Sequence[Rows]) -> Iterator[None]:
        with job.source_watch.unchanged(file.path for rows in read for file in rows._files):
            yield
        job.file_watch.check()

    with error_context(work, job.place):
        return started, call(Worker(job.context.store, stage, job.rows, watching))


def build_shard(
    saved: SavedJob, number: int, shard: PlannedShard
) -> tuple[float, Manifest | SeqassetsError]:
    """Build one shard in a worker. Gives the time at which the real work began, and the result.

    A failure is returned, not raised, so that the other shards can go on.
    """
    job, _ = load_job(saved)
    started, attempts = time.time(), Attempts(job.context.store)
    assert shard.fingerprint
    store = job.context.store
    if manifest := store.manifest(shard.fingerprint) or restored_shard(store, shard.fingerprint):
        return started, manifest
    if job.counts_attempts:
        attempts.begin(shard.fingerprint)
    try:
        manifest = _build(saved, number, shard)
    except SeqassetsError as error:
        if job.counts_attempts:
            attempts.fail(shard.fingerprint, str(error))
        return started, error
    attempts.forget(shard.fingerprint)
    return started, manifest


def _build(saved: SavedJob, number: int, shard: PlannedShard) -> Manifest:
    job, stage = load_job(saved)
    started, store = time.time(), job.context.store
    assert shard.fingerprint
    # The plan outlives this task, so its own copy of the decisions must not keep their table.
    params = {k: replace(v) if isinstance(v, Decisions) else v for k, v in shard.params.items()}
    task = Task([job.rows(span) for span in shard.inputs if not span.is_lookup], params)
    others: list[Rows] = [getattr(stage, setting) for setting in job.context.lookups]
    starts = list(accumulate(map(len, others), initial=shard.input_rows))
    task._lookup_starts = dict(zip(others, starts, strict=False))
    with (
        error_context(
            f"{job.asset}, shard {number}" if stage.partitioned else job.asset, job.place
        ),
        store.scratch() as scratch,
    ):
        report = partial(saved.board.report, number)
        task.previous, task.published, task._on_progress = job.previous, job.published, report
        out = Output(
            scratch, task.inputs, starts[-1] - starts[0], stage.drop, may_share=job.may_share
        )
        if task.inputs or task.params:
            read = (file.path for rows in (*task.inputs, *others) for file in rows._files)
            with job.source_lines.in_errors(shard), job.source_watch.unchanged(read):
                stage.build(task, out)
        job.file_watch.check()
        facts = out._finish(stage.holds_rows)
        report(1)
        seconds = time.time() - started - out._spent_loading
        facts["load_seconds"] = job.prepare_seconds + out._next_load
        return _publish(job, stage, scratch, shard.fingerprint, seconds=seconds, **facts)


def _publish(
    job: Job, stage: Stage, scratch: Path, fingerprint: str, parts: list[Part], **facts: Any
) -> Manifest:
    store = job.context.store
    manifest = publish_shard(store, scratch, fingerprint, parts, **facts)
    if stage.reads_at_random and job.input_size >= _WORTH_UNCACHING_BYTES:
        for part in manifest.parts if job.checks_leakage else ():
            cache_row_hashes(store, PartFile(store, part))
        # Free these pages for the next shard, so that it evicts none of the input.
        for file in manifest.files:
            with local_file(store, file) as path:
                drop_from_page_cache(path)
    return manifest
