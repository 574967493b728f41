"""A small project with a stage of each shape, and what its readers see."""

import json

import pyarrow as pa

from seqassets.store.public_folder import NOTE
from seqassets.store.upkeep.verify import Verifier
from seqassets_tests.lab import Lab, numbered

STAGES = ("raw", "kept", "mixed", "lengths")


def define(folder, rows=9, shard_rows=5):
    lab = Lab(folder)
    pairs = (line.split(",") for line in numbered(rows).split()[1:])
    records = ({"text": text, "input_ids": [int(n)] * (int(n) % 3 + 1)} for n, text in pairs)
    lab.write("a.jsonl", "".join(f"{json.dumps(record)}\n" for record in records))
    return lab.define(
        {"path": "a.jsonl", "shard_rows": shard_rows},
        kept={"use": "filter", "where": "text != 'word1'"},
        mixed={"use": "shuffle", "seed": 0, "splits": {"train": "rest", "test": 2}},
        lengths={"use": "lengths"},
    )


def through_the_link(lab, stage):
    """An asset's content as a reader with no seqassets finds it, unless it shares its rows."""
    folder = lab.store / "p" / stage
    if stage == "lengths":
        return {path.name: path.read_bytes() for path in folder.iterdir()}
    if (folder / NOTE).exists():
        assert not list(folder.rglob("*.arrow"))
        return {"train": lab.rows(f"p/{stage}")}
    return {
        split: [
            row
            for file in json.loads((folder / split / "state.json").read_text())["_data_files"]
            for row in pa.ipc.open_stream(folder / split / file["filename"]).read_all().to_pylist()
        ]
        for split in json.loads((folder / "dataset_dict.json").read_text())["splits"]
    }


def content(lab):
    return {stage: (lab.version(stage).id, through_the_link(lab, stage)) for stage in STAGES}


def stored_path(lab, stage, shard, name):
    """Where the file lies that a shard of the stage's current version calls `name`."""
    return lab.store / ".seqassets" / lab.version(stage).shards[shard].manifest.file(name).key


def damage(lab):
    return Verifier(lab.project._store).run()


def assert_whole(lab, *acceptable):
    """Each asset is all of one of these builds, by either way in, and no stored file is bad."""
    for stage in STAGES:
        ids, rows = zip(*(build[stage] for build in acceptable), strict=True)
        assert lab.asset(stage).version in ids
        assert through_the_link(lab, stage) in rows
    assert damage(lab) == []
