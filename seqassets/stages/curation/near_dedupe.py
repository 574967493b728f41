from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import Field

from seqassets.stage_api import (
    Batch,
    Column,
    Compared,
    DroppingStage,
    Exchange,
    Input,
    Limit,
    MeasuringStage,
    Output,
    Rows,
    SeqassetsError,
    Task,
    is_held_out,
    require_splits,
    split_precedence,
    temporary_file,
)
from seqassets.stage_api.columns import row_hashes
from seqassets.stages.curation.components import JUDGED_ROWS, by_group, components, connected
from seqassets.stages.curation.cosine import Cosine
from seqassets.stages.curation.drop_rule import kept_matches
from seqassets.stages.curation.identity import Identity
from seqassets.stages.curation.measure import (
    Measure,
    Members,
    Pairs,
    Proposal,
    Scores,
    split_starts,
    take,
)
from seqassets.stages.curation.melodies import Melodies
from seqassets.stages.curation.minhash import Words
from seqassets.stages.curation.notes import notes, two_decimals
from seqassets.stages.curation.tanimoto import Tanimoto

_NGRAM, _COVERAGE = 5, 0.8
MEASURES: dict[str, type[Measure]] = {
    kind.name: kind for kind in (Words, Cosine, Tanimoto, Identity, Melodies)
}


class NearDedupe(DroppingStage, MeasuringStage):
    """One row of the input that is not nearly the same as an earlier row that was kept."""

    version = 3

    column: Column
    measure: Literal["words", "cosine", "tanimoto", "identity", "notes"] | None = None
    """By default cosine for vectors, tanimoto for fingerprints, notes for MIDI, or else words."""
    threshold: Annotated[float, Field(ge=0.1, le=1)] | None = None
    """The least similarity at which two rows are alike. Each measure has its own default."""
    ngram: int = Field(_NGRAM, ge=1, le=1000)
    """The words in a shingle, or the intervals in a run of notes."""
    coverage: float = Field(_COVERAGE, ge=0, le=1)
    """For identity, the share of both proteins that their alignment must cover."""
    action: Literal["drop", "mark"] = "drop"
    """`mark` keeps near-duplicates, and adds a `cluster` that a whole chain of them shares."""
    prefer: list[str] | None = None
    """The splits whose copy wins, the first most. Held-out splits follow, and then training."""

    def check(self, schema: pa.Schema, splits: Sequence[str]) -> None:
        super().check(schema, splits)
        require_splits("prefer", self.prefer or [], splits)
        measure = self._measure_of(schema)
        measure.holds.check(schema, self.column)
        if missing := _missing_columns(measure, schema):
            raise SeqassetsError(
                f"measure: {measure.name} also reads {', '.join(missing)}, which the input lacks. "
                "Drop them only after this stage."
            )
        for setting, default in ("ngram", _NGRAM), ("coverage", _COVERAGE):
            if getattr(self, setting) != default and not hasattr(measure, setting):
                raise SeqassetsError(
                    f"It does not apply to measure: {measure.name}. Remove it.", setting=setting
                )

    def similarity(self, schema: pa.Schema) -> Measure | None:
        if self.column not in schema.names:
            return None
        measure = self._measure_of(schema)
        fits = measure.holds.accepts(schema.field(self.column).type)
        return measure if fits and not _missing_columns(measure, schema) else None

    def reject_limits(self, schema: pa.Schema) -> Sequence[Limit]:
        measure = self._measure_of(schema)
        measures = f"the similarity to a kept row, by {measure.name}"
        note = "A row at the limit goes too."
        return [Limit("near_duplicate", "threshold", measure.threshold, measures, note=note)]

    def cluster_column(self) -> str | None:
        return "cluster" if self.action == "mark" else None

    def plan(self, input: Input) -> Sequence[Task]:
        """No row bears on one outside its group of proposed pairs, so groups are judged apart."""
        ranked = split_precedence(input.splits, self.prefer)
        names = [split for split in ranked if split in input.splits and self._is_compared(split)]
        parts = [part for split in names for part in input.parts(split)]
        if not parts:
            return super().plan(input)
        compared = Compared(list(map(input.split, names)), parts, input.exchange)
        measure = self._measure_of(input.schema)
        measure.holds.check(input.schema, self.column)
        proposal = measure.propose(compared)
        groups = components(proposal.pairs)
        is_listed = measure.scores_at_once and self.action == "drop"
        pairs = [by_group(proposal.pairs, groups)] if is_listed else []
        judge = partial(self._judge, measure=measure, splits=compared.splits)
        judged = groups.decide(judge, *pairs, bucket_rows=JUDGED_ROWS)
        decided = {"found": judged.to_rows(names=["like"] if self.action == "drop" else [])}
        if proposal.unfit:
            decided["unfit"] = proposal.unfit.to_rows()
        # Only one shard holds the figures of the whole, so that no other is rebuilt for them.
        summary, tasks = self._summary(proposal, judged, len(compared)), []
        for own in map(input.shard, range(input.shard_count)):
            params = {name: each.of(own) for name, each in decided.items()}
            tasks.append(Task(own, params | summary if own else {}))
            summary = {} if own else summary
        return tasks

    def build(self, task: Task, out: Output) -> None:
        for name, figure in task.params.get("figures", {}).items():
            out.measure(name, figure)
        for note in task.params.get("notes", []):
            out.note(note)
        schema = task.inputs[0].schema
        measure = self._measure_of(schema)
        # Only a batch that has all its columns can give one up.
        is_renaming = self.action == "mark" and "cluster" in schema.names
        for batch in task.batches(columns=None if is_renaming else measure.columns):
            if self.applies_to(batch.split) and len(unfit := _decided(task, "unfit", batch)):
                problems = unfit["problem"].combine_chunks()
                batch = _without(batch, unfit, measure.unfit_reason, problems, out)
            found = _decided(task, "found", batch)
            if len(found):
                if partly_compared := pc.sum(found["is_partial"]).as_py():
                    out.count("partly_compared", partly_compared)
                found = found.filter(found["like"].is_valid())
            if self.action == "mark":
                self._mark(batch, found, out)
            elif self.applies_to(batch.split):
                out.write_with(out.keep_filled(self._drop(batch, found, out), self.column))
            else:
                out.write_with(batch)

    def _measure_of(self, schema: pa.Schema) -> Measure:
        field = schema.field(self.column)
        usual = next((kind for kind in MEASURES.values() if kind.is_default_for(field)), Words)
        # A column of nulls has no kind, and no pairs by any measure.
        kind = MEASURES[self.measure] if self.measure and field.type != pa.null() else usual
        settings = {each.name: getattr(self, each.name) for each in fields(kind) if each.init}
        settings["threshold"] = self.threshold or kind.default_threshold
        return kind(**settings)

    def _is_compared(self, split: str) -> bool:
        """A held-out split that may lose no rows is still compared, so that its copies go."""
        return self.applies_to(split) or is_held_out(split) or split in (self.prefer or [])

    def _summary(self, proposal: Proposal, judged: Exchange, rows: int) -> dict[str, Any]:
        figures, said = dict(proposal.figures), [proposal.note] if proposal.note else []
        if self.action == "mark":
            largest = judged.decide(_cluster_sizes).decide(_largest).collect()["rows"][0].as_py()
            figures["largest_cluster_share"] = round(largest / rows, 4)
            said.append(f"The largest cluster has {largest / rows:.1%} of the rows.")
        return {"figures": figures, "notes": said} if figures or said else {}

    def _judge(
        self, groups: pa.Table, *listed: pa.Table, measure: Measure, splits: list[Rows]
    ) -> pa.Table:
        """The rows of some whole groups that are `like` an earlier one, or were partly compared.

        `like` is the position of the kept row, or for `mark` the cluster.
        """
        groups = groups.sort_by("position")
        positions, own = groups["position"].to_numpy(), np.arange(len(groups))
        firsts = positions.searchsorted(groups["key"].to_numpy().astype(np.int64))
        proposed = Pairs.unscored(own, firsts)
        if listed:
            rows, others, similarities = Pairs.of_table(listed[0])
            proposed = Pairs(
                positions.searchsorted(rows), positions.searchsorted(others), similarities
            )
        may_lose = np.array([self.applies_to(each.split) for each in splits])
        may_go = may_lose[split_starts(splits).searchsorted(positions, "right") - 1]
        with temporary_file(self) as room:
            members = Members(splits, positions, firsts, may_go, proposed, room)
            scores = measure.score(members) if len(groups) else Scores(proposed)
            if self.action == "mark":
                matches = Pairs.unscored(*connected(scores.pairs.rows, scores.pairs.others))
            else:
                matches = kept_matches(scores, may_go)
        matches = matches.at(matches.rows != matches.others)
        like, similarity = np.full(len(own), -1), np.zeros(len(own))
        like[matches.rows], similarity[matches.rows] = (
            positions[matches.others],
            matches.similarities,
        )
        if self.action == "mark" and len(matches.rows):
            heads, which = np.unique(like[matches.rows], return_inverse=True)
            clusters = map(self._own_clusters, take(splits, heads, measure.columns))
            like[matches.rows] = np.concatenate(list(clusters))[which]
        is_partial = (
            np.zeros(len(own), np.bool_) if scores.is_partial is None else scores.is_partial
        )
        found = {"position": positions, "like": pa.array(like, mask=like < 0)}
        found |= {"similarity": similarity} if self.action == "drop" else {}
        return pa.table(found | {"is_partial": is_partial}).filter((like >= 0) | is_partial)

    def _own_clusters(self, rows: pa.RecordBatch) -> NDArray[np.int64]:
        """A cluster is named by its first row's value, so other rows can come and go."""
        return (row_hashes(rows, [self.column])[:, 0] >> 1).astype(np.int64)

    def _mark(self, batch: Batch, found: pa.Table, out: Output) -> None:
        clusters = self._own_clusters(batch.rows)
        if len(found):
            clusters[found["row"].to_numpy()] = found["like"].to_numpy()
            out.count("near_duplicates", len(found))
        added = {"cluster": clusters}
        # The input's own clusters, such as families of proteins, mean something else.
        if "cluster" in batch.rows.schema.names:
            added["input_cluster"] = batch.rows["cluster"]
            batch = batch._replace(rows=batch.rows.drop_columns("cluster"))
        out.add_columns(batch, pa.record_batch(added))

    def _drop(self, batch: Batch, found: pa.Table, out: Output) -> Batch:
        if not len(found):
            return batch
        words = [two_decimals(found["similarity"]), " similar to ", found["like"].combine_chunks()]
        values = notes(words, batch.rows[self.column].take(found["row"].to_numpy()))
        return _without(batch, found, "near_duplicate", values, out)


def _missing_columns(measure: Measure, schema: pa.Schema) -> list[str]:
    """Ids that are not padded need no mask."""
    return [name for name in measure.columns if name not in (*schema.names, "attention_mask")]


def _decided(task: Task, name: str, batch: Batch) -> pa.Table:
    return task.params[name].on(batch) if name in task.params else pa.table({})


def _without(batch: Batch, found: pa.Table, reason: str, values: Any, out: Output) -> Batch:
    rows, is_kept = found["row"].to_numpy(), np.ones(len(batch.origins), np.bool_)
    out.set_aside(batch.origins[rows], reason, values)
    is_kept[rows] = False
    return batch.filter(is_kept)


def _cluster_sizes(judged: pa.Table) -> pa.Table:
    """How many rows of each cluster are here. Its first row is never among them."""
    return judged.select(["like"]).drop_null().group_by("like").aggregate([([], "count_all")])


def _largest(sizes: pa.Table) -> pa.Table:
    sums = sizes.group_by("like").aggregate([("count_all", "sum")])["count_all_sum"]
    return pa.table({"rows": [1 + (pc.max(sums).as_py() or 0)]})
