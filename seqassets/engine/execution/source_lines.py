"""Naming the source's files and lines in the error of a shard that fails."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.columns.ranges import Numbers
from seqassets.engine.planning.planner import Planner
from seqassets.engine.planning.plans import PlannedShard
from seqassets.errors import SeqassetsError, describe_exception
from seqassets.stage_api.output import BadRow
from seqassets.stage_api.transforms import FailingRows
from seqassets.store.lineage.ledger import ledger_file, read_ledger
from seqassets.store.lineage.lineage import Lineage
from seqassets.store.records import Shard, Span
from seqassets.store.versions import Versions
from seqassets.wording import counted

# Tracing takes memory for each row, and a range of more lines than this helps nobody.
_TRACED_ROWS = 2_000_000
_NAMED_FILES = 3

LineRanges = Iterator[tuple[str, int, int]]
"""Files, each with a first and a last line."""


class SourceLines:
    """Traces a stage's input rows back to the source. It reads nothing until a task fails."""

    def __init__(self, planner: Planner, asset: str) -> None:
        self._store = planner.store
        plans = [planner.plan(other) for other in planner.graph.with_ancestors(asset)[:-1]]
        self._versions = {plan.asset: plan.version.id for plan in plans if plan.version}
        self._unfinished = {
            plan.asset: [shard.built for shard in plan.shards] for plan in plans if not plan.version
        }

    @contextmanager
    def in_errors(self, shard: PlannedShard) -> Iterator[None]:
        try:
            yield
        except BadRow as bad:
            problem, origin = bad.args
            place = self._of(shard, np.array([origin])) or f"row {origin:,} of its input"
            raise SeqassetsError(f"{place}: {problem}") from bad
        except FailingRows as failing:
            raise self._located(shard, *failing.args) from failing.__cause__
        except (SeqassetsError, MemoryError, OSError):
            raise
        except Exception as error:
            origins = np.arange(shard.input_rows if shard.input_rows <= _TRACED_ROWS else 0)
            raise self._located(shard, error, origins) from error

    def _located(self, shard: PlannedShard, error: Exception, origins: Numbers) -> SeqassetsError:
        problem = str(error) if isinstance(error, SeqassetsError) else describe_exception(error)
        if not (place := self._of(shard, origins)):
            return SeqassetsError(problem)
        rows = "The row is" if len(origins) == 1 else "The rows that it was given are"
        return SeqassetsError(f"{problem} {rows} from {place}.")

    def _of(self, shard: PlannedShard, origins: Numbers) -> str | None:
        """As in `a.csv, line 7` or `a.csv, lines 2-9; b.csv, lines 2-4`, if that is known."""
        lines: dict[str, list[int]] = {}
        # A ledger that cannot be read must not hide the stage's own error.
        with suppress(SeqassetsError, OSError):
            for file, first, last in list(self._line_ranges(shard.inputs, origins)):
                lines.setdefault(file, []).extend((first, last))
        places = [
            f"{file}, line {own[0]}"
            if len(set(own)) == 1
            else f"{file}, lines {min(own)}-{max(own)}"
            for file, own in lines.items()
        ]
        if others := places[_NAMED_FILES:]:
            places[_NAMED_FILES:] = [f"and {counted(len(others), 'other file')}"]
        return "; ".join(places) or None

    def _line_ranges(self, spans: Sequence[Span], origins: Numbers) -> LineRanges:
        """The source lines behind these origins, which count through the spans in order."""
        for span in (span for span in spans if not span.is_lookup):
            if span.asset in self._unfinished:
                for shard in filter(None, self._unfinished[span.asset][span.first : span.stop]):
                    count = sum(p.rows for p in shard.manifest.parts if p.split == span.split)
                    yield from self._through_ledger(shard, span.split, origins[origins < count])
                    origins = origins[origins >= count] - count
            elif span.asset in self._versions and len(origins):
                version = Versions(self._store, span.asset).require(self._versions[span.asset])
                lineage = Lineage(self._store, version)
                rows = lineage.positions.of_span(span)
                count = rows.stop - rows.start
                found = lineage.sources(origins[origins < count] + rows.start, first_only=True)
                files = found.group_by("file", use_threads=False)
                for each in files.aggregate([("line", "min"), ("line", "max")]).to_pylist():
                    yield each["file"], each["line_min"], each["line_max"]
                origins = origins[origins >= count] - count
            else:
                return

    def _through_ledger(self, shard: Shard, split: str, rows: Numbers) -> LineRanges:
        """An unfinished asset has no version to trace, so its shards are followed one by one."""
        if len(rows):
            ledger = read_ledger(ledger_file(self._store, shard.manifest))
            is_wanted = pc.is_in(ledger["row"].cast(pa.int64()), pa.array(rows))
            own = ledger.filter(pc.and_(pc.equal(ledger["split"], split), is_wanted))
            yield from self._line_ranges(shard.inputs, own["origin"].to_numpy().astype(np.int64))
