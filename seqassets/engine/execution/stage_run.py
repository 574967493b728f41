"""Running one stage's summaries and tasks on workers."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from seqassets.engine.background import in_background
from seqassets.engine.execution.attempts import Attempts
from seqassets.engine.execution.cluster import Cluster
from seqassets.engine.execution.gpus import visible_gpus
from seqassets.engine.execution.job import (
    Job,
    build_shard,
    load_job,
    reset_progress,
    shares_done,
    summarize_part,
    unload_job,
)
from seqassets.engine.execution.workers import ProcessPool, ThisProcess, Workers, core_count
from seqassets.engine.planning.plans import AssetPlan, PlannedShard
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError, UsageError
from seqassets.graph.operation import Compute
from seqassets.store.records import Manifest, Span
from seqassets.store.versions import Draft, Versions
from seqassets.wording import spans

T = TypeVar("T")

# Below this much input, starting processes takes longer than they save.
_POOL_BYTES = 64_000_000
# When this many fail before any succeeds, the fault is not in the shards, and someone is waiting.
_FIRST_FAILURES = 3


class ShardsFailed(SeqassetsError):
    """Some of a stage's shards failed. The others can go on through the later stages."""


class StageRun:
    """Hands one stage's tasks to workers, as a context manager that ends them on its way out.

    The workers start with the first task, since their number depends on how much is due.
    """

    def __init__(self, job: Job, compute: Compute, reporter: Reporter) -> None:
        self._job, self._compute, self._reporter = job, compute, reporter
        self._cleanup = ExitStack()
        self._workers: Workers | None = None
        self.start_up = 0.0
        """The seconds that went on imports, downloads and starting processes."""

    def __enter__(self) -> Self:
        self._folder = self._cleanup.enter_context(self._job.context.store.scratch())
        self._cleanup.callback(unload_job)
        self._job.save(self._folder)
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def summarize(self, spans: Sequence[Span]) -> None:
        parts = list(map(self._job.rows, spans))
        title, total, done = f"{self._job.asset} (summing up)", sum(map(len, parts)), 0
        with self._reporter.progress(title, total, "rows") as update:
            for index, _ in self._run(summarize_part, [(span,) for span in spans], total):
                done += len(parts[index])
                update(done)

    def build(self, plan: AssetPlan, numbers: Sequence[int], built: set[int]) -> None:
        """Build these shards. As each is done, its manifest joins the plan and its number `built`.

        A shard that fails does not stop the others. Its error is raised at the end.
        """
        draft = Draft(fingerprints=[shard.fingerprint for shard in plan.shards])
        Versions(self._job.context.store, plan.asset).write_draft(draft)
        # Shards with one fingerprint are built once.
        twins = defaultdict(list)
        for number in numbers:
            twins[plan.shards[number].fingerprint].append(number)
        groups = list(twins.values())
        calls = [(first, plan.shards[first]) for first, *_ in groups]
        weights = np.zeros(len(plan.shards))
        for number, shard in calls:
            weights[number] = shard.input_rows
        # Tasks that each read the whole input would otherwise count it many times over.
        total = min(int(weights.sum()), sum(part.rows for part in self._job.input_parts()))
        weights *= total / max(weights.sum(), 1)
        self._prepare()
        reset_progress(self._folder, len(plan.shards))
        failures: dict[int, SeqassetsError] = {}
        with self._showing_progress(total, weights):
            for count, (index, outcome) in enumerate(self._outcomes(calls, total), 1):
                if isinstance(outcome, Manifest):
                    for number in groups[index]:
                        plan.shards[number].manifest = outcome
                        built.add(number)
                    for warning in outcome.warnings:
                        self._reporter.warn(f"{plan.asset}: {warning}")
                    continue
                failures[groups[index][0]] = outcome
                is_hopeless = count == len(failures) == _FIRST_FAILURES
                if isinstance(outcome, UsageError) or (
                    is_hopeless and not self._job.counts_attempts
                ):
                    break
        if failures:
            raise _joined(failures)

    def _outcomes(
        self, calls: Sequence[tuple[int, PlannedShard]], rows: int
    ) -> Iterator[tuple[int, Manifest | SeqassetsError]]:
        """A worker's death ends all shards in flight. Each then runs alone, to find the culprit."""
        attempts = Attempts(self._job.context.store)
        alone = [
            index
            for index, (_, shard) in enumerate(calls)
            if self._job.counts_attempts and attempts.was_killed(str(shard.fingerprint))
        ]
        together = sorted(set(range(len(calls))).difference(alone))
        for indices in filter(None, [together, *([index] for index in alone)]):
            for place, outcome in self._run(build_shard, [calls[n] for n in indices], rows):
                yield indices[place], outcome

    def _prepare(self) -> None:
        """Here first, so that there is one download and one error, not one for each worker."""
        started = time.time()
        load_job(self._folder)
        self.start_up += time.time() - started

    def _run(
        self, work: Callable[..., tuple[float, T]], calls: Sequence[tuple[Any, ...]], rows: int
    ) -> Iterator[tuple[int, T]]:
        self._prepare()
        asked, starts = time.time(), []
        if self._workers is None:
            self._workers = self._choose_workers(len(calls), rows)
            self._cleanup.callback(self._workers.close)
        calls = [(self._folder, *call) for call in calls]
        # A source that is cut short ends the workers that read it.
        with self._job.source_watch.unchanged():
            for index, (started, result) in self._workers.run(work, calls):
                starts.append(started)
                yield index, result
        self.start_up += min(starts, default=asked) - asked

    def _choose_workers(self, tasks: int, rows: int) -> Workers:
        if self._compute.scheduler:
            return Cluster(self._compute.scheduler, self._reporter)
        _, stage = load_job(self._folder)
        count = self._compute.workers
        if (device := stage.wanted_device()) != "cpu" and (gpus := len(visible_gpus())):
            count = min(count or gpus, gpus if device == "cuda" else 1)
        if not count:
            input_rows = sum(part.rows for part in self._job.input_parts())
            size = self._job.input_size * rows / max(1, input_rows)
            count = 1 if stage.multithreaded or size < _POOL_BYTES else core_count()
        return ProcessPool(min(count, tasks)) if min(count, tasks) > 1 else ThisProcess()

    @contextmanager
    def _showing_progress(self, total: int, weights: NDArray[np.float64]) -> Iterator[None]:
        """Show progress within shards too, since embedding one can take many minutes."""
        with self._reporter.progress(self._job.asset, total, "rows") as update:

            def follow(finished: threading.Event) -> None:
                while not finished.wait(0.25):
                    update(float((shares_done(self._folder) * weights).sum()))

            with in_background(follow):
                yield


def _joined(failures: dict[int, SeqassetsError]) -> SeqassetsError:
    first, *others = sorted(failures)
    error = failures[first]
    message = f"{error}\nAlso failed: shard {spans(others)}." if others else str(error)
    joined = UsageError(message) if isinstance(error, UsageError) else ShardsFailed(message)
    joined.__cause__ = error
    return joined
