"""A split's ids end to end, cut to length. A block belongs to the shard in which it ends."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqassets.stage_api import Input, Output, Rows, SeqassetsError, StoredTokenizer, Task
from seqassets.stage_api.columns import (
    IGNORED_LABEL,
    Numbers,
    TokenInfo,
    joined_ranges,
    real_tokens,
)
from seqassets.stages.tokens.packing.documents import (
    ID_COLUMNS,
    Documents,
    fixed_rows,
    token_counts,
)


@dataclass(frozen=True)
class Separator:
    """The token that goes between the documents of a block."""

    id: int
    starts: tuple[int, ...] = ()
    ends: tuple[int, ...] = ()
    """A document needs none if its first id is in `starts`, or its last is `id` or in `ends`."""

    def is_lacking(self, ids: NDArray[np.integer], offsets: Numbers) -> NDArray[np.bool_]:
        lacking: NDArray[np.bool_] = np.diff(offsets) > 0
        first, last = ids[offsets[:-1][lacking]], ids[offsets[1:][lacking] - 1]
        lacking[lacking] = ~np.isin(first, self.starts) & ~np.isin(last, [self.id, *self.ends])
        return lacking

    def added_to(self, documents: Documents) -> Documents:
        """Each document, ending with this unless it is set off already. None may be empty."""
        lacking = self.is_lacking(documents.columns["input_ids"], documents.offsets)
        if not len(ends := documents.offsets[1:][lacking]):
            return documents
        columns = {}
        for name, values in documents.columns.items():
            # In a mask, and in whether it is learnt, the separator follows the id before it.
            added = values[ends - 1]
            if name in ("input_ids", "labels"):
                added = np.where(added == IGNORED_LABEL, added, self.id)
            columns[name] = np.insert(values, ends, added)
        offsets = documents.offsets + np.append(0, lacking.cumsum())
        return Documents(columns, offsets, documents.origins)


def usual_separator(tokenizer: StoredTokenizer) -> Separator:
    """The end token, or else another that parts texts, such as BERT's [SEP]."""
    starts, ends = tuple(tokenizer.prefix[:1]), tuple(tokenizer.suffix[-1:])
    if tokenizer.eos_id is not None:
        return Separator(tokenizer.eos_id, starts, ends)
    if own := ends or starts:
        return Separator(own[0], starts, ends)
    if spelling := tokenizer.named_tokens.get("sep_token", tokenizer.named_tokens.get("bos_token")):
        return Separator(tokenizer.backend().token_to_id(spelling))
    raise SeqassetsError(
        "The tokenizer has no end token to put between the texts of a block. Give an id for that, "
        "as in separator: 0, or let them run together with separator: false.",
        setting="separator",
    )


def common_marks(part: Rows) -> list[str]:
    """What all rows of a part have in common, of their first id, their last id and their length."""
    marks: list[set[str]] = []
    for ids, offsets in map(real_tokens, part.batches()):
        sizes = np.diff(offsets)
        if (filled := sizes > 0).any():
            first, last = ids[offsets[:-1][filled]], ids[offsets[1:][filled] - 1]
            found = {"first": first, "last": last, "length": sizes[filled]}
            marks.append({f"{name} {v[0]}" for name, v in found.items() if (v == v[0]).all()})
    return sorted(set.intersection(*marks)) if marks else []


def refuse_unparted(input: Input) -> None:
    """Stop where no separator is known for the ids, and the rows do not show that they have one.

    Rows that all start or end with one id have theirs, and rows of one length are blocks already.
    """
    summaries = (input.summary(part) for part in input.parts())
    marks = [set(each["marks"]) for each in summaries if each["ids"] and "marks" in each]
    if marks and not set.intersection(*marks):
        raise SeqassetsError(
            "The ids name no tokenizer, and the rows neither start nor end with one id, so their "
            "texts would run together in a block. Give the id of the end token, as in "
            "separator: 0, or set separator: false to add none.",
            setting="separator",
        )


def id_count(rows: pa.RecordBatch, separator: Separator | None) -> int:
    """How many ids the rows add to the running text."""
    count = int(token_counts(rows).sum())
    lacking = separator.is_lacking(*real_tokens(rows)).sum() if separator and count else 0
    return count + int(lacking)


def plan_blocks(input: Input, length: int) -> list[Task]:
    """For each part: how many ids it takes over from the shards before it, and those shards."""
    inputs: list[list[Rows]] = [[] for _ in range(input.shard_count)]
    params: list[dict[str, dict[str, int]]] = [{} for _ in range(input.shard_count)]
    for split in input.splits:
        parts = input.parts(split)
        starts = [0, *accumulate(input.summary(part)["ids"] for part in parts)]
        for index, part in enumerate(parts):
            number, is_last = part.shards.start, index == len(parts) - 1
            carried = starts[index] % length
            # A part in which no block ends reads nothing earlier, so no shard is read many times.
            if not is_last and starts[index + 1] // length == starts[index] // length:
                carried = 0
            if carried:
                first = parts[bisect_right(starts, starts[index] - carried) - 1]
                inputs[number].append(input.split(split, first.shards.start, number))
            inputs[number].append(part)
            params[number][split] = {"carried": carried, "is_last": is_last}
    return [Task(*task) for task in zip(inputs, params, strict=True)]


def write_blocks(
    task: Task,
    out: Output,
    length: int,
    tokens: TokenInfo,
    along: list[str],
    separator: Separator | None,
) -> None:
    """A split's last input is the task's own part. Any before it only gives the ids to carry."""
    stops = accumulate(map(len, task.inputs))
    own_starts = {
        rows.split: stop - len(rows) for rows, stop in zip(task.inputs, stops, strict=True)
    }
    batches = task.batches(columns=[*ID_COLUMNS, *along])
    for split, group in groupby(batches, lambda batch: batch.split):
        carried, waiting = task.params[split]["carried"], None
        for batch in group:
            is_own = (batch.origins >= own_starts[split]).all()
            filled = token_counts(batch.rows) > 0
            batch = out.keep(batch, filled, "empty") if is_own else batch.filter(filled)
            documents = Documents.of(batch.rows, batch.origins, along)
            documents = separator.added_to(documents) if separator else documents
            if is_own:
                documents = documents.after(waiting)
                out.write(split, *_whole_blocks(documents, length, tokens))
                waiting = documents.tail(documents.size % length)
            else:
                waiting = documents.tail(carried).after(waiting).tail(carried)
        if waiting and task.params[split]["is_last"]:
            out.count("dropped_ids", waiting.size)
            out.set_aside(waiting.origins[waiting.offsets[:-1] >= 0], "remainder")


def _whole_blocks(
    documents: Documents, length: int, tokens: TokenInfo
) -> tuple[pa.RecordBatch, pa.Array]:
    """The blocks, and for each the origins of the documents that have an id in it."""
    offsets, columns = documents.offsets, dict(documents.columns)
    if "labels" in columns:
        columns["labels"] = columns["labels"].copy()
        columns["labels"][offsets[:-1][offsets[:-1] >= 0]] = IGNORED_LABEL
    edges = np.arange(0, documents.size + 1, length)
    grids = {name: values[: edges[-1]].reshape(-1, length) for name, values in columns.items()}
    first = np.searchsorted(offsets, edges[:-1], "right") - 1
    counts = np.searchsorted(offsets, edges[1:], "left") - first
    bounds = np.concatenate([[0], np.cumsum(counts)])
    origins = pa.LargeListArray.from_arrays(bounds, documents.origins[joined_ranges(first, counts)])
    return fixed_rows(grids, {"input_ids": tokens}), origins
