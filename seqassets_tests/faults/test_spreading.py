"""Nothing is built, exported or loaded from a damaged file, and a repair undoes what once was."""

import os
import re
import shutil
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.midi import MidiBatches
from seqassets.midi.synthetic import synthetic_song
from seqassets.store import integrity
from seqassets.store.layout import dump_record, manifest_key
from seqassets.store.objects import is_whole
from seqassets.store.shards import arrow_objects, writer
from seqassets.store.shards.parts import read_ranges
from seqassets.store.upkeep.gc import collect
from seqassets.store.upkeep.verify import repair
from seqassets_tests.faults.project import damage, stored_path
from seqassets_tests.lab import numbered

DAMAGED = "fails its checksum. Run seqassets verify --repair"
SOURCE = {"path": "a.csv", "shard_rows": 4}
UPPER = {"use": "derive", "columns": {"loud": "upper(text)"}}
VOCAB = {"use": "train_tokenizer", "column": "text", "vocab_size": 300}
IDS = {"use": "tokenize", "column": "text", "tokenizer": {"asset": "vocab"}}


def rot(path, old, new):
    """Change bytes as a disk would, which leaves the time of the last write as it was."""
    status, place = path.stat(), path.read_bytes().index(old)
    path.chmod(0o644)
    with path.open("r+b") as file:
        file.seek(place)
        file.write(new)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def rows_file(lab, stage, shard):
    return sorted((lab.store / "p" / stage / "train").glob("*.arrow"))[shard]


def mend(lab):
    repair(lab.project._store, damage(lab))
    return lab.build()


def build_unchecked(lab, monkeypatch):
    """Build as the releases before 0.3.0 did."""

    def old_manifest(manifest):
        return dump_record(manifest.model_copy(update={"inputs_checked": False}))

    with monkeypatch.context() as patch:
        patch.setattr(integrity, "is_sound", lambda *arguments: True)
        patch.setattr(arrow_objects, "has_passed", lambda *arguments: True)
        patch.setattr(AssetGraph, "needs_folder", lambda *arguments: True)
        patch.setattr(writer, "dump_record", old_manifest)
        return lab.build()


@pytest.fixture
def words(lab):
    lab.write("a.csv", numbered(12))
    lab.define(SOURCE).build()
    return lab


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """Gives how often each file was hashed, by this process and any that it forks."""
    log, read_blocks = tmp_path / "reads", integrity.read_blocks

    def logged(path, size):
        with log.open("a") as file:
            print(path.name, file=file)
        return read_blocks(path, size)

    def counts():
        names = log.read_text().split() if log.exists() else []
        log.unlink(missing_ok=True)
        return Counter(name for name in names if re.fullmatch(r".*[0-9a-f]{32}\.arrow", name))

    monkeypatch.setattr(integrity, "read_blocks", logged)
    return counts


@pytest.mark.parametrize(
    "stage",
    [
        UPPER,
        {"use": "shuffle", "seed": 0},
        {"use": "dedupe", "column": "text"},
        {"use": "export", "format": "jsonl"},
    ],
    ids=lambda stage: stage["use"],
)
def test_no_stage_reads_a_damaged_shard(words, stage):
    rot(rows_file(words, "raw", 1), b"word5", b"ward5")
    with pytest.raises(SeqassetsError, match=DAMAGED):
        words.define(SOURCE, made=stage).build()
    assert mend(words)["raw"] == [1]
    made = b"".join(path.read_bytes() for path in words.asset("made").path.rglob("*.*"))
    assert b"word5" in made and b"ward5" not in made and damage(words) == []


def test_no_reader_gets_a_damaged_value_or_offset(words):
    offsets = np.int32([0, 5, 10, 15, 20]).tobytes()
    rot(rows_file(words, "raw", 0), offsets, np.int32([0, 2**30]).tobytes())
    asset, project = words.asset("raw"), words.project
    for read in (
        asset.arrow,
        asset.dataset,
        asset.pandas,
        lambda: list(asset.loader(batch_size=2, columns=["text"])),
        lambda: project.sql("select max(text) from p.raw"),
    ):
        with pytest.raises(SeqassetsError, match=DAMAGED):
            read()


def test_no_midi_window_is_drawn_from_a_damaged_piece(lab):
    lab.write("a.mid", synthetic_song(0))
    lab.define("a.mid", pieces={"use": "parse_midi"}).build()
    pitches = lab.asset("pieces").arrow()["notes"].chunk(0).values.field("pitch").to_numpy()
    rot(rows_file(lab, "pieces", 0), pitches.tobytes(), (pitches[:1] ^ 1).tobytes())
    with pytest.raises(SeqassetsError, match=DAMAGED):
        next(iter(MidiBatches(lab.asset("pieces"), batch_size=1, min_tracks=1)))


def test_no_trace_follows_a_damaged_ledger(words):
    words.define(SOURCE, made=UPPER).build()
    rot(ledger := stored_path(words, "made", 0, "ledger.parquet"), b"train", b"xrain")
    with pytest.raises(SeqassetsError, match=f"{ledger.name} is damaged: it {DAMAGED}"):
        words.project.trace("p/made", row=0)
    rot(ledger, b"xrain", b"train")
    rot(next(words.store.glob(".seqassets/lines/*")), b"train", b"x")
    with pytest.raises(SeqassetsError, match=f"lines/.*{DAMAGED}"):
        words.project.trace("p/made", row=5)


def test_every_damaged_cache_is_worked_out_again(words):
    source = {"path": "*.csv", "shard_rows": 4}
    stages = {
        "unique": {"use": "dedupe", "column": "text"},
        "files": {"use": "export", "format": "csv"},
    }
    words.define(source, **stages).build()
    cached = [path for path in (words.store / ".seqassets/cache").rglob("*") if path.is_file()]
    assert {".arrow", ".json"} <= {path.suffix for path in cached}
    for path in cached:
        path.write_bytes(bytes(byte ^ (n % 8 == 7) for n, byte in enumerate(path.read_bytes())))
    words.write("b.csv", numbered(13))
    words.build()
    assert words.column("unique", "text") == [f"word{n}" for n in range(13)]


def test_no_tokenizer_is_made_from_a_damaged_file(words, monkeypatch, tmp_path):
    monkeypatch.setenv("SEQASSETS_CACHE", str(tmp_path / "cache"))
    words.define(SOURCE, vocab=VOCAB).build()
    rot(words.store / "p/vocab/tokenizer.json", b'"w"', b'"W"')
    with pytest.raises(SeqassetsError, match=f"tokenizer.json is damaged: it {DAMAGED}"):
        words.define(SOURCE, vocab=VOCAB, ids=IDS).build()
    assert not list(tmp_path.glob("cache/tokenizers/*"))
    mend(words)
    (stored,) = (words.store / ".seqassets/tokenizers").iterdir()
    sound = stored.read_bytes()
    rot(stored, b"vocab_size", b"V")
    assert mend(words) == {"raw": [], "vocab": [], "ids": [0]}
    assert stored.read_bytes() == sound


@pytest.mark.parametrize("was_repaired", [False, True])
def test_a_repair_undoes_what_an_earlier_release_built_from_damage(
    words, monkeypatch, was_repaired
):
    rot(rows_file(words, "raw", 1), b"word5", b"ward5")
    words.define(SOURCE, made=UPPER, kept={"use": "filter", "where": "id != '0'"})
    build_unchecked(words, monkeypatch)
    if was_repaired:
        repair(words.project._store, [d for d in damage(words) if "built from" not in d.problem])
        assert build_unchecked(words, monkeypatch) == {"raw": [1], "made": [], "kept": []}
    assert words.column("kept", "loud")[4] == "WARD5"
    assert [d.used_by[-7:] for d in damage(words) if "damage in p/raw" in d.problem] == ["shard 1"]
    assert mend(words) == {"raw": [] if was_repaired else [1], "made": [1], "kept": [1]}
    assert words.column("kept", "loud") == [f"WORD{n}" for n in range(1, 12)]
    assert damage(words) == []
    collect(words.project._store, 0, dry_run=False)
    assert damage(words) == []


def test_a_repair_encodes_only_the_rows_that_were_wrong(lab, monkeypatch, tiny_model):
    lab.write_rows("a.jsonl", [{"input_ids": [2, 5 + n, 6, 3]} for n in range(6)])
    embed = {"use": "embed", "model": tiny_model("bert")}
    lab.define("a.jsonl").build()
    kind = lab.asset("raw").arrow()["input_ids"].type.value_type.to_pandas_dtype()
    rot(rows_file(lab, "raw", 0), kind([2, 7, 6]).tobytes(), kind([2, 7, 7]).tobytes())
    build_unchecked(lab.define("a.jsonl", vectors=embed), monkeypatch)
    before = lab.column("vectors", "embedding")
    assert mend(lab) == {"raw": [0], "vectors": [0]}
    after = lab.column("vectors", "embedding")
    assert [row for row in range(6) if before[row] != after[row]] == [2]
    assert lab.version("vectors").counts["encoded"] == 1


def test_a_shard_that_was_rebuilt_in_other_bytes_is_not_taken_for_damage(words):
    words.define(SOURCE, made=UPPER).build()
    store, manifest = words.project._store, words.version("made").shards[0].manifest
    rows = words.asset("made").arrow()[:4]
    with store.scratch() as draft:
        part = writer.PartWriter("train", rows.schema, draft)
        for batch in rows.to_batches(1):
            part.write(batch)
        shutil.copy(stored_path(words, "made", 0, "ledger.parquet"), draft / "ledger.parquet")
        store.storage.delete([manifest_key(manifest.fingerprint)])
        writer.publish_shard(store, draft, manifest.fingerprint, parts=[part.finish()], used=4)
    assert store.manifest(manifest.fingerprint).files != manifest.files
    words.define(SOURCE, made=UPPER, last={"use": "shuffle", "seed": 0}).build()
    assert len(words.column("last", "loud")) == 12


@pytest.fixture
def large(lab):
    """Two shards of 4 MB, each of 16 stored batches. Row n holds n, 64 times."""
    ids = np.repeat(np.arange(32_768, dtype=np.int32), 64)
    table = pa.table({"input_ids": pa.FixedSizeListArray.from_arrays(ids, 64)})
    pq.write_table(table, lab.folder / "a.parquet")
    lab.write(
        "own.py",
        "import seqassets\nclass Cut(seqassets.Stage):\n    version = 1\n"
        "    def build(self, task, out):\n"
        "        for batch in task.batches(1024): out.write_with(batch, batch.rows)",
    )
    return lab.define({"path": "a.parquet", "shard_rows": 16_384}, cut={"use": "own:Cut"})


def test_a_file_is_hashed_once_in_a_build(large, reads):
    large.build(workers=1)
    # Each file was hashed as it was written, and not again when the next stage read it.
    assert not reads()
    store, files = large.project._store, large.asset("cut")._snapshot.files
    children = []
    for _ in range(3):
        if not (child := os.fork()):
            try:
                for file in files * 2:
                    assert is_whole(store, file.part.pieces[0].object)
            finally:
                os._exit(0)
        children.append(child)
    for child in children:
        os.waitpid(child, 0)
    assert list(reads().values()) == [1, 1]
    large.asset("cut").arrow()
    assert list(reads().values()) == [1, 1]


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"group_by_length": True}])
def test_a_loader_checks_only_what_it_reads_and_gives_no_wrong_row(large, reads, options):
    large.build(workers=1)
    rot(rows_file(large, "cut", 1), np.int32([30_000] * 4).tobytes(), b"\1")
    reads()
    loader, given = large.asset("cut").loader(batch_size=2, seed=1, **options), 0
    with pytest.raises(SeqassetsError, match=DAMAGED):
        for step, batch in enumerate(loader):
            assert batch["input_ids"].tolist() == [[row] * 64 for row in loader.rows(step)]
            given += 1
            assert step or not reads()
    assert given


def test_a_few_rows_are_checked_without_the_rest_of_their_file(large, reads):
    large.build(workers=1)
    rot(rows_file(large, "cut", 0), np.int32([9_000] * 4).tobytes(), b"\1")
    file, _ = large.asset("cut")._snapshot.files[0], reads()
    first, last = read_ranges(file, [range(2), range(16_383, 17_000)])
    assert (len(first), last["input_ids"].to_pylist(), reads()) == (2, [[16_383] * 64], {})
    with pytest.raises(SeqassetsError, match=DAMAGED):
        read_ranges(file, [range(9_000, 9_001)])


def test_a_stage_does_not_read_a_column_that_it_only_passes_on(words):
    rot(rows_file(words, "raw", 1), b"word5", b"ward5")
    stages = {"made": {"use": "derive", "columns": {"next": "id::int + 1"}}}
    stages["last"] = {"use": "derive", "columns": {"twice": "next * 2"}, "drop": ["text"]}
    words.define(SOURCE, **stages).build()
    assert words.column("last", "twice") == list(range(2, 26, 2))
    with pytest.raises(SeqassetsError, match=DAMAGED):
        words.column("made", "text")
    mend(words)
    assert words.column("made", "text") == [f"word{n}" for n in range(12)]
