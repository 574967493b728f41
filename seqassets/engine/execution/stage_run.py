"""Running one stage's summaries, exchange and tasks on workers."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, Self, TypeVar

import numpy as np

from seqassets.engine.exchange.calls import Call
from seqassets.engine.execution.board import followed
from seqassets.engine.execution.gpus import reserved_gpus, visible_gpus
from seqassets.engine.execution.job import (
    Job,
    build_shard,
    load_job,
    make_call,
    summarize_part,
    unload_job,
)
from seqassets.engine.execution.named_files import SentFiles, are_here, hashed_files, send_files
from seqassets.engine.execution.shared_workers import SharedWorkers
from seqassets.engine.execution.turns import taking_turns
from seqassets.engine.execution.workers import ThisProcess, Threads, Workers, core_count
from seqassets.engine.failures import Attempts
from seqassets.engine.planning.plans import AssetPlan, PlannedShard
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError, UsageError
from seqassets.stage_api.asker import Asker
from seqassets.stage_api.asking import AskingStage
from seqassets.store.hashing import digest
from seqassets.store.records import Manifest, Span
from seqassets.store.versions import Draft, Versions
from seqassets.wording import spans, tally

T = TypeVar("T")

# A stage that is slow for the size of its input gets workers once this much work seems to be left.
_SLOW_SECONDS = 4
# If this many shards fail before any succeeds, the stage is at fault, so no more are tried.
_FIRST_FAILURES = 3
# A stage that asks keeps up to this many shards open, to have enough requests at once.
_MOST_OPEN_SHARDS = 64


class ShardsFailed(SeqassetsError):
    """Some of a stage's shards failed. The others can go on through the later stages."""


class StageRun:
    """Hands one stage's tasks to workers, as a context manager that leaves none of them running.

    The workers are chosen at the first task, since their number depends on how much is due.
    """

    def __init__(self, job: Job, shared: SharedWorkers, reporter: Reporter) -> None:
        self._job, self._shared, self._reporter = job, shared, reporter
        self._workers: Workers | None = None
        self._asker: Asker | None = None
        self._may_spread = False
        """Whether the tasks run here only because their input is small."""
        self.start_up = 0.0
        """The seconds that went on imports, downloads and starting processes."""

    def __enter__(self) -> Self:
        job, store = self._job, self._job.context.store
        with ExitStack() as cleanup:
            asked = time.time()
            if job.device != "cpu":
                gpus = [] if job.is_on_cluster else visible_gpus()
                cleanup.enter_context(reserved_gpus(gpus, store, self._reporter))
            if job.asked_name:
                # One build at a time holds the concurrency, and the next finds its answers kept.
                lock = store.private / f"asking-{digest(job.asked_name)}.lock"
                cleanup.enter_context(taking_turns([lock], job.asked_name, self._reporter))
            self.start_up += time.time() - asked
            message = job.message(self._send_files())
            self._saved = job.saved_on(cleanup.enter_context(self._shared.board(store, message)))
            cleanup.callback(unload_job)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind:
            self._shared.close()
        self._cleanup.close()

    def _send_files(self) -> SentFiles:
        """Workers that share the store's disk most often see the named files too."""
        job, cluster = self._job, self._shared.cluster
        if not cluster or not (files := hashed_files(job.context)):
            return {}
        if not job.context.store.url and cluster.holds_everywhere(are_here, files):
            return {}
        with self._reporter.working(f"{job.asset} (sending files)"):
            return send_files(job.context)

    def summarize(self, spans: Sequence[Span]) -> None:
        parts = list(map(self._job.rows, spans))
        title, total, done = f"{self._job.asset} (summing up)", sum(map(len, parts)), 0
        with self._reporter.progress(title, total, "rows") as update:
            for index, _ in self._run(summarize_part, [(span,) for span in spans], total):
                done += len(parts[index])
                update(done)

    def exchange(self, calls: Sequence[Call], rows: int) -> Iterator[tuple[int, Any]]:
        """Make the calls of one round of an exchange, which stand for so many input rows."""
        with self._reporter.progress(
            f"{self._job.asset} (deciding)", len(calls), "steps"
        ) as update:
            for done, outcome in enumerate(self._run(make_call, [(c,) for c in calls], rows), 1):
                update(done)
                yield outcome
        # A round of a single call says nothing of how many workers the next work needs.
        if isinstance(self._workers, ThisProcess):
            self._workers = None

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
        # Cap the total, because several tasks may each read the whole input.
        total = min(int(weights.sum()), sum(part.rows for part in self._job.input_parts()))
        weights *= total / max(weights.sum(), 1)
        self._prepare()
        failures: dict[int, SeqassetsError] = {}
        said: set[str] = set()
        with (
            self._reporter.detailing(self._spent),
            self._reporter.progress(self._job.asset, total, "rows") as update,
            # This shows progress within shards too, since embedding one can take many minutes.
            followed(self._saved.board, weights, update) as shares,
        ):
            for count, (index, outcome) in enumerate(self._outcomes(calls, total), 1):
                shares[groups[index][0]] = 1
                if isinstance(outcome, Manifest):
                    for number in groups[index]:
                        plan.shards[number].manifest = outcome
                        built.add(number)
                    for note in (note for note in outcome.notes if note not in said):
                        said.add(note)
                        self._reporter.say(f"{plan.asset}: {note}")
                    for warning in outcome.warnings:
                        self._reporter.warn(f"{plan.asset}: {warning}")
                    continue
                failures[groups[index][0]] = outcome
                is_hopeless = count == len(failures) == _FIRST_FAILURES
                if isinstance(outcome, UsageError) or (
                    is_hopeless and not self._job.counts_attempts
                ):
                    break
        if spent := self._spent():
            self._reporter.say(f"{plan.asset}: {spent}")
        if failures:
            raise _joined(failures)

    def _spent(self) -> str:
        """The requests and tokens so far, if this process makes all of the stage's requests."""
        return tally(self._asker.counts()) if self._asker else ""

    def _outcomes(
        self, calls: Sequence[tuple[int, PlannedShard]], rows: int
    ) -> Iterator[tuple[int, Manifest | SeqassetsError]]:
        """Each shard's result. Those whose worker died last time run alone, to find the culprit."""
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
        """Prepare the stage here before any worker does, to get one download and one error."""
        started = time.time()
        load_job(self._saved)
        self.start_up += time.time() - started

    def _run(
        self, work: Callable[..., tuple[float, T]], calls: Sequence[tuple[Any, ...]], rows: int
    ) -> Iterator[tuple[int, T]]:
        self._prepare()
        self._workers = self._workers or self._choose_workers(len(calls), rows)
        calls = [(self._saved, *call) for call in calls]
        asked, starts = time.time(), []
        # Workers die if a file that they have mapped is cut short. The watch then names that file.
        with self._job.source_watch.unchanged():
            for index, (started, result) in self._results(self._workers, work, calls):
                starts.append(started)
                yield index, result
        self.start_up += min(starts, default=asked) - asked

    def _results(
        self, workers: Workers, work: Callable[..., T], calls: Sequence[tuple[Any, ...]]
    ) -> Iterator[tuple[int, T]]:
        """As `workers.run`, but tasks that prove slow in this process move to a pool."""
        began = time.monotonic()
        for done, outcome in enumerate(workers.run(work, calls), 1):
            yield outcome
            left = len(calls) - done
            if self._may_spread and (time.monotonic() - began) / done * (left - 1) > _SLOW_SECONDS:
                self._may_spread = False
                self._workers = self._take(min(core_count(), left))
                yield from ((done + n, each) for n, each in self._workers.run(work, calls[done:]))
                return

    def _choose_workers(self, tasks: int, rows: int) -> Workers:
        _, stage = load_job(self._saved)
        # One process must see every request to hold the limit, to slow all of them for a busy
        # server, and to send equal ones only once. So the build's own does, whatever the workers.
        if isinstance(stage, AskingStage) and stage.concurrency:
            self._asker, shards = stage._asker, 2 + stage.concurrency * tasks // max(rows, 1)
            threads = Threads(min(shards, _MOST_OPEN_SHARDS), stage._asker.stop)
            self._cleanup.callback(threads.close)
            return threads
        if self._shared.compute.scheduler:
            return self._take(tasks)
        asked = self._shared.compute.workers
        if self._job.device != "cpu" and (gpus := len(visible_gpus())):
            return self._take(min(asked or gpus, gpus if self._job.device == "cuda" else 1, tasks))
        if asked or stage.multithreaded or not self._job.stage.can_be_shipped:
            return self._take(min(asked or 1, tasks))
        input_rows = sum(part.rows for part in self._job.input_parts())
        count = self._shared.count_for(self._job.input_size * rows / max(1, input_rows))
        self._may_spread = count == 1
        return self._take(min(count, tasks))

    def _take(self, count: int) -> Workers:
        """The build's workers, or new ones for a stage that may load a model or set up a GPU."""
        _, stage = load_job(self._saved)
        if count <= 1 and not self._shared.compute.scheduler:
            return ThisProcess()
        if self._job.device != "cpu" or stage.multithreaded:
            # Leaving a cluster would take the job's board with it.
            if not self._shared.cluster:
                self._shared.close()
            self._cleanup.callback(self._shared.close)
        return self._shared.get(count)


def _joined(failures: dict[int, SeqassetsError]) -> SeqassetsError:
    first, *others = sorted(failures)
    error = failures[first]
    message = f"{error}\nAlso failed: shard {spans(others)}." if others else str(error)
    joined = UsageError(message) if isinstance(error, UsageError) else ShardsFailed(message)
    joined.__cause__ = error
    return joined
