"""Stages of every shape, written as a user would write them."""

import json
import os
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import seqassets
from seqassets import Task


class Upper(seqassets.Stage):
    """One row of the input, with its text in capitals too."""

    column: str

    def transform(self, batch):
        return batch.append_column("upper", pc.utf8_upper(batch[self.column]))


class Deal(seqassets.Stage):
    """A regrouping: deals the rows of all shards out like cards."""

    def plan(self, input):
        hands = input.shard_count
        return [Task([input.split("train")], {"hand": n, "of": hands}) for n in range(hands)]

    def build(self, task, out):
        for split, rows, origins in task.batches():
            mine = origins % task.params["of"] == task.params["hand"]
            out.write(split, rows.filter(mine), origins[mine])


class Join(seqassets.Stage):
    """Many to one: joins each `size` rows of a shard into one."""

    size: int = 2

    def build(self, task, out):
        start = 0
        for part in task.inputs:
            text, origins = part.table["text"].combine_chunks(), np.arange(len(part)) + start
            whole = len(part) // self.size * self.size
            words = np.array(text.to_pylist())[:whole].reshape(-1, self.size)
            joined = pa.table({"text": pa.array(map(" ".join, words), pa.string())})
            out.write(part.split, joined, origins[:whole].reshape(-1, self.size).tolist())
            out.set_aside(origins[whole:], "left_over", text[whole:])
            start += len(part)


class Number(seqassets.Stage):
    """Reads several shards: numbers the rows, and moves each shard's last row to the next."""

    def summarize(self, part):
        return len(part)

    def plan(self, input):
        parts, tasks, start = input.parts("train"), [], 0
        for index, part in enumerate(parts):
            earlier = parts[index - 1 : index] if index else []
            skip = input.summary(earlier[0]) - 1 if earlier else 0
            count = input.summary(part) + len(earlier) - (part is not parts[-1])
            tasks.append(Task([*earlier, part], {"skip": skip, "count": count, "start": start}))
            start += count
        return tasks

    def build(self, task, out):
        skip, count, start = (task.params[key] for key in ("skip", "count", "start"))
        rows = pa.concat_tables(part.table for part in task.inputs).slice(skip, count)
        numbers = np.arange(count)
        out.write("train", rows.append_column("number", [numbers + start]), numbers + skip)


class Letters(seqassets.Stage):
    """A summary: one file that counts the letters of the training split."""

    partitioned = False
    holds_rows = False

    def summarize(self, part):
        return Counter("".join(part.table["text"].to_pylist()))

    def plan(self, input):
        total = sum((Counter(input.summary(part)) for part in input.parts("train")), Counter())
        return [Task([input.split("train")], {"letters": dict(sorted(total.items()))})]

    def build(self, task, out):
        out.file("letters.json").write_text(json.dumps(task.params["letters"]))


class Rarity(seqassets.Stage):
    """Reads another stage's file beside its rows."""

    letters: seqassets.Upstream

    def transform(self, batch):
        counts = json.loads((self.locate("letters") / "letters.json").read_text())
        rarest = [min(counts.get(c, 0) for c in text) for text in batch["text"].to_pylist()]
        return pa.record_batch({"rarest": rarest})


class Careless(seqassets.Stage):
    """Drops a row without a word."""

    def build(self, task, out):
        for split, rows, origins in task.batches():
            out.write(split, rows[1:], origins[1:])


class Sample(Careless):
    samples = True


class Gate(seqassets.Stage):
    """At the row with this id, it waits while the file `shut` exists, or does as it says."""

    at: str
    shut: seqassets.RunOnly[str]

    def transform(self, batch):
        print("passing the gate")
        shut = Path(self.shut)
        if self.at in batch["id"].to_pylist() and shut.exists():
            if shut.read_text() == "raise":
                raise ValueError("the gate is shut")
            if shut.read_text() == "die":
                os._exit(9)
            shut.with_suffix(".pid").write_text(str(os.getpid()))
            while shut.exists():
                time.sleep(0.02)
        return batch


class GpuGate(Gate):
    """A gate that holds the `gpu` pool while it is shut."""

    def wanted_device(self):
        return "cuda"


class Where(seqassets.Stage):
    """Notes which process built each shard, on which GPU, and how often it has loaded."""

    notes: seqassets.RunOnly[str]
    company: seqassets.RunOnly[int] = 2

    def wanted_device(self):
        return "cuda"

    def prepare(self):
        with Path(self.notes, f"{os.getpid()}.loads").open("a") as loads:
            loads.write("load\n")

    def transform(self, batch):
        Path(self.notes, f"{os.getpid()}.gpu").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        # Otherwise the first worker to start could take every shard.
        while len(list(Path(self.notes).glob("*.gpu"))) < self.company:
            time.sleep(0.02)
        return batch


class Ids(seqassets.Stage):
    """Turns each row's id into a token, in a vocabulary of ten, and into a vector."""

    value_checks = ("vocabulary", "embeddings")
    divide_by: float = 1

    def transform(self, batch):
        ids = batch["id"].cast(pa.int32())
        tokens = pa.field("input_ids", pa.list_(pa.int32()), metadata={"vocab_size": "10"})
        vectors = pa.FixedSizeListArray.from_arrays(pc.divide(ids.cast("float"), self.divide_by), 1)
        schema = pa.schema([tokens, ("embedding", vectors.type)])
        return pa.record_batch([[[n] for n in ids.to_pylist()], vectors], schema)
