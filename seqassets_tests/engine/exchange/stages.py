"""Stages of a user's that decide on the exchange."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqassets.stage_api import Stage, Task

CALLS = []


class Ranked(Stage):
    """Adds each row's place in the order of `n`, from two rounds with a collected one between."""

    version = 1

    def plan(self, input):
        keys = input.exchange(self._keys)
        counts = keys.decide(self._count).collect()
        ranks = keys.decide(partial(self._rank, counts=counts)).to_rows()
        shards = map(input.shard, range(input.shard_count))
        return [Task(parts, {"ranks": ranks.of(parts)}) for parts in shards]

    def _keys(self, part):
        CALLS.append("keys")
        keys = part.table["n"].cast(pa.uint64())
        return pa.table({"key": keys, "position": np.arange(len(part))})

    def _count(self, bucket):
        CALLS.append("count")
        return bucket.group_by("key").aggregate([([], "count_all")])

    def _rank(self, bucket, counts):
        CALLS.append("rank")
        lower = counts.filter(pc.less(counts["key"], pc.min(bucket["key"])))
        before = pc.sum(lower["count_all"], min_count=0).as_py()
        return pa.table({"position": bucket["position"], "rank": before + np.arange(len(bucket))})

    def build(self, task, out):
        for batch in task.batches(7):
            ranks = task.params["ranks"].on(batch)["rank"].combine_chunks()
            out.add_columns(batch, pa.record_batch({"rank": ranks}))


class Dealt(Stage):
    """Deals the rows to the shards by `n`."""

    def plan(self, input):
        keys = input.exchange(partial(_deal, count=input.shard_count))
        hands = keys.to_tasks(input.shard_count)
        return [Task([input.split("train")], {"hand": hand}) for hand in hands]

    def build(self, task, out):
        hand = task.params["hand"].table()
        out.write("train", hand.select(["n", "word"]), hand["position"].to_numpy())


def _deal(part, count):
    numbers = part.table["n"].to_numpy()
    words = pa.array([f"w{number % 3}" for number in numbers]).dictionary_encode()
    keys = (numbers % count).astype(np.uint64)
    return pa.table({"key": keys, "position": np.arange(len(part)), "n": numbers, "word": words})


class Faulty(Stage):
    """Misuses the exchange."""

    fault: str

    def plan(self, input):
        function = (lambda part: None) if self.fault == "closure" else self._keys
        input.exchange(function).to_rows()

    def _keys(self, part):
        columns = {"signed": {"key": [1]}, "outside": {"position": [99]}, "no position": {"n": [1]}}
        return pa.table(columns[self.fault])

    def build(self, task, out):
        pass
