"""Loaders on a store in a bucket, against SeaweedFS."""

import json
import shutil
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from seqassets import SeqassetsError, UsageError
from seqassets.columns.batches import cut_batch
from seqassets.columns.tokens import TokenInfo
from seqassets.loaders import SampleLibrary, diffusion_batches
from seqassets.loaders.runs import read_run
from seqassets.midi import MidiBatches
from seqassets.store.hashing import digest
from seqassets.store.integrity import DamagedFile
from seqassets.store.shards.arrow_objects import ObjectWriter
from seqassets.store.shards.parts import PartFile, PartReader
from seqassets.store.shards.writer import PartWriter, publish_shard
from seqassets_tests.lab import Lab, wait_until
from seqassets_tests.midi.handmade import with_songs
from seqassets_tests.stages.prompts.building import GPT2, task
from seqassets_tests.stages.words.steps import TOKENS, VOCAB, WORDS, packed
from seqassets_tests.store.buckets import BUCKET, environment, raw_client

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.set_vital")

ROWS = 3200
RANDOM = np.random.default_rng(0)
# A row's first id is its number. The others are random, so that they do not compress.
IDS = [[n, *RANDOM.integers(1, 2**31, RANDOM.integers(100, 400)).tolist()] for n in range(ROWS)]
ID_BYTES = 4 * sum(map(len, IDS))
KEPT = [n for n in range(ROWS) if n % 5]


def build(lab):
    """Four shards of twenty stored batches. `kept` shares them, and adds a column."""
    field = TokenInfo(None, None, 0).field("input_ids", pa.list_(pa.int32()))
    texts = [np.random.default_rng(n).bytes(500).hex() for n in range(ROWS)]
    table = pa.table({"n": range(ROWS), "text": texts}).append_column(
        field, pa.array(IDS, field.type)
    )
    pq.write_table(table, lab.folder / "a.parquet")
    with pytest.MonkeyPatch.context() as patch:
        write = ObjectWriter.write

        def write_small(self, batch):
            for rows in cut_batch(batch, 40):
                write(self, rows)

        patch.setattr(ObjectWriter, "write", write_small)
        lab.define(
            {"path": "a.parquet", "shard_rows": ROWS // 4},
            doubled={"use": "derive", "columns": {"twice": "2 * n"}},
            kept={"use": "filter", "where": "n % 5 > 0"},
            last={"use": "filter", "where": "n = 1"},
        ).build(workers=1)
    return lab


@pytest.fixture(scope="module")
def built(s3_endpoint, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment(s3_endpoint).items():
            patch.setenv(name, value)
        patch.setenv("SEQASSETS_TEST_BUCKET", f"s3://{BUCKET}/streaming")
        return build(Lab(tmp_path_factory.mktemp("streaming")))


@pytest.fixture
def lab(built, proxy, monkeypatch):
    """The project, on a machine with an empty cache. Each stored batch is a run."""
    monkeypatch.setattr("seqassets.loaders.runs._WHOLE_PART_BYTES", 0)
    monkeypatch.setattr("seqassets.loaders.runs._LEAST_RUN_BYTES", 0)
    return built


def numbers(batch):
    """The rows of a batch, each of which must have all of its own ids."""
    found = batch["input_ids"][:, 0].tolist()
    ids = batch["input_ids"][batch["attention_mask"] == 1].tolist()
    assert ids == [each for n in found for each in IDS[n]]
    return found


def epoch(batches):
    return list(map(numbers, batches))


def fetched(proxy):
    """The bytes of data that have come since the last call."""
    requests, proxy.requests = proxy.requests, []
    return sum(request.received for request in requests if "/objects/" in request.path)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 48},
        {"batch_size": 24, "group_by_length": True},
        {"max_tokens": 9600},
        {"max_tokens": 9600, "group_by_length": True},
    ],
    ids=str,
)
def test_a_shared_asset_gives_each_row_once_and_resumes_on_other_ranks(lab, options):
    asset = lab.asset("kept")
    assert all(file.part.is_shared for file in asset._snapshot.files)

    def loader(rank=0, ranks=1):
        own = {name: value if value is True else value // ranks for name, value in options.items()}
        columns = ["input_ids", "twice"]
        return asset.loader(rank=rank, world_size=ranks, columns=columns, drop_last=False, **own)

    whole = []
    for step, batch in enumerate(original := loader()):
        whole.append(numbers(batch))
        assert [KEPT[row] for row in original.rows(step)] == whole[-1]
        assert batch["twice"].tolist() == [2 * n for n in whole[-1]]
        assert batch["input_ids"].numel() <= options.get("max_tokens", 1e9)
    assert sorted(n for batch in whole for n in batch) == KEPT
    state = json.loads(json.dumps(original.state_dict(step=len(whole) - 12)))
    for ranks in (2, 3) if "batch_size" in options else (4,):
        resumed = [loader(rank, ranks) for rank in range(ranks)]
        for one in resumed:
            one.load_state_dict(state)
        steps = zip(*map(epoch, resumed), strict=True)
        assert [[n for part in parts for n in part] for parts in steps] == whole[-12:]


def test_only_the_needed_runs_and_columns_are_fetched(lab, proxy, another_machine):
    asset = lab.asset("raw")
    whole = asset.loader(batch_size=32)
    assert len(epoch(whole)) == 100
    assert ID_BYTES < fetched(proxy) < 1.2 * ID_BYTES
    epoch(whole)
    assert fetched(proxy) == 0
    another_machine()
    epoch(asset.loader(batch_size=8, rank=1, world_size=4))
    assert fetched(proxy) < 0.35 * ID_BYTES
    another_machine()
    resumed = asset.loader(batch_size=32)
    resumed.load_state_dict(whole.state_dict(step=95))
    epoch(resumed)
    assert fetched(proxy) < 0.3 * ID_BYTES
    another_machine()
    assert len(asset.loader(max_tokens=4000)) > 200
    assert fetched(proxy) < 0.1 * ID_BYTES
    assert len(list(asset.loader(batch_size=32, columns=["n"]))) == 100
    assert fetched(proxy) < 0.1 * ID_BYTES


def test_it_fetches_ahead_but_not_everything(lab, proxy):
    loader = lab.asset("raw").loader(batch_size=16)
    batches = iter(loader)
    next(batches)
    wait_until(lambda: all(run.done() for run in loader._read_ahead._runs.values()))
    assert fetched(proxy) < 0.6 * ID_BYTES
    proxy.fault = lambda method, path: 403
    assert len(epoch(islice(batches, 20))) == 20
    with pytest.raises(SeqassetsError, match="No access to read"):
        epoch(batches)
    # After the outage, the same loader goes on from where it stopped.
    proxy.fault = lambda method, path: None
    loader.load_state_dict(state := loader.state_dict())
    assert epoch(loader) == [loader.rows(step) for step in range(state["step"], 200)]


@pytest.mark.parametrize("limit", ["1KB", "300KB"])
def test_a_cache_smaller_than_a_window_costs_no_second_fetch(
    lab, proxy, monkeypatch, another_machine, limit
):
    monkeypatch.setenv("SEQASSETS_CACHE_LIMIT", limit)
    cache, loader = another_machine() / "copies", lab.asset("raw").loader(batch_size=32)
    for step, batch in enumerate(loader):
        assert numbers(batch) == loader.rows(step)
        # A copy that is in use cannot be evicted, so none may grow with each run that is fetched.
        for copy in cache.iterdir():
            with suppress(FileNotFoundError):
                assert copy.stat().st_blocks * 512 < 100_000
    assert ID_BYTES < fetched(proxy) < 1.2 * ID_BYTES


def test_rows_in_use_outlive_the_cache_and_the_bucket_keeps_its_own(
    lab, another_machine, s3_endpoint
):
    def stored():
        prefix = f"{lab.url.partition(f'{BUCKET}/')[2]}/"
        pages = raw_client(s3_endpoint).list_objects_v2(Bucket=BUCKET, Prefix=prefix)["Contents"]
        return {each["Key"]: each["ETag"] for each in pages if "/objects/" in each["Key"]}

    cache = another_machine()
    before, loader = stored(), lab.asset("raw").loader(batch_size=32)
    for step, batch in enumerate(loader):
        assert numbers(batch) == loader.rows(step)
        if step % 10 == 0:
            wait_until(lambda: all(run.done() for run in loader._read_ahead._runs.values()))
            shutil.rmtree(cache, ignore_errors=True)
    assert stored() == before != {}


def test_forked_workers_share_each_fetch_and_resume(lab, proxy):
    loader = lab.asset("raw").loader(batch_size=32)
    expected = [loader.rows(step) for step in range(100)]
    next(iter(loader))  # The workers are forked while this process is still fetching.
    loader.set_epoch(0)
    assert epoch(DataLoader(loader, batch_size=None, num_workers=3, timeout=120)) == expected
    assert fetched(proxy) < 1.3 * ID_BYTES
    first, second = (
        StatefulDataLoader(lab.asset("raw").loader(batch_size=32), batch_size=None, num_workers=2)
        for _ in range(2)
    )
    epoch(islice(first, 85))
    second.load_state_dict(first.state_dict())
    assert epoch(second) == expected[85:]


def test_spawned_workers_give_the_same_batches(lab, monkeypatch):
    monkeypatch.setenv("SEQASSETS_CACHE_LIMIT", "300KB")
    loader = lab.asset("kept").loader(max_tokens=20_000)
    expected = epoch(loader)
    loader.set_epoch(0)
    workers = DataLoader(loader, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    assert epoch(workers) == expected


def test_a_state_never_resumes_in_another_order(lab, tmp_path, monkeypatch):
    streamed, local = lab.asset("raw"), build(Lab(tmp_path)).asset("raw")
    for saved, loaded, place in [(streamed, local, "bucket"), (local, streamed, "folder")]:
        with pytest.raises(UsageError, match=f"saved from a store in a {place}"):
            loaded.loader().load_state_dict(saved.loader().state_dict())
    in_order = streamed.loader(shuffle=False)
    in_order.load_state_dict(local.loader(shuffle=False).state_dict(step=98))
    assert epoch(in_order) == [list(range(3136, 3168)), list(range(3168, 3200))]
    state = streamed.loader().state_dict()
    monkeypatch.setattr("seqassets.loaders.runs._LEAST_RUN_BYTES", 200_000)
    with pytest.raises(UsageError, match="saved with runs = "):
        streamed.loader().load_state_dict(state)


@pytest.mark.parametrize("kind", [pa.string(), pa.dictionary(pa.int32(), pa.string())], ids=str)
def test_a_late_batch_and_its_lengths_can_be_read_alone(built, proxy, another_machine, kind):
    store = built.asset("raw")._snapshot.store
    schema = pa.schema({"word": kind, "ids": pa.large_list(pa.int64())})
    rows = [{"word": f"w{n // 70}", "ids": IDS[n] if n % 9 else None} for n in range(400)]
    with store.scratch() as folder:
        writer = PartWriter("train", schema, folder)
        for start in range(0, 400, 50):
            writer.write(pa.RecordBatch.from_pylist(rows[start : start + 50], schema))
        (part,) = publish_shard(store, folder, digest(str(kind)), [writer.finish()]).parts
    for lengths_only in (True, False):
        another_machine()
        reader = PartReader(PartFile(store, part), ["ids"] if lengths_only else None)
        table = read_run(reader, range(260, 340), lengths_only=lengths_only).as_table()
        lengths = [row["ids"] and len(row["ids"]) for row in rows[260:340]]
        assert pc.list_value_length(table["ids"]).to_pylist() == lengths
    assert table.to_pylist() == rows[260:340]


def test_damage_in_the_bucket_stops_the_pass(in_bucket, tmp_path, s3_endpoint, another_machine):
    lab = Lab(tmp_path / "damaged")
    lab.write_rows("a.jsonl", [{"input_ids": ids} for ids in IDS[:200]])
    lab.define("a.jsonl").build()
    (file,) = lab.asset("raw")._snapshot.files
    key = file.store.storage.name(file.part.pieces[0].object.key).partition(f"{BUCKET}/")[2]
    client = raw_client(s3_endpoint)
    content = bytearray(client.get_object(Bucket=BUCKET, Key=key)["Body"].read())
    content[len(content) // 2] ^= 1
    client.put_object(Bucket=BUCKET, Key=key, Body=bytes(content))
    another_machine()
    with pytest.raises(DamagedFile, match="fails its checksum"):
        next(iter(lab.asset("raw").loader(pad_id=0)))


def test_the_other_loaders_give_what_they_give_from_a_folder(
    bucket_url, tmp_path, monkeypatch, another_machine, songs
):
    with_songs(Lab(tmp_path), songs[:8])
    lines = (f"w{n} {'a ' * (n % 5)}\n" for n in range(24))
    (tmp_path / "a.txt").write_text("".join(lines))
    (tmp_path / "a.json").write_text(json.dumps([task(f"q{n}", f"a{n}") for n in range(7)]))
    stages = {
        "songs": {
            "parsed": {"use": "parse_midi"},
            "kept": {"use": "filter", "where": "hash(member) % 4 > 0"},
            "last": {"use": "filter", "where": "true"},
        },
        "a.txt": {
            "words": WORDS,
            "vocab": VOCAB,
            "tokens": TOKENS,
            "rows": packed("pad", 9),
            "table": {"use": "token_table", "vocab": "vocab", "dim": 5},
        },
        "a.json": {"samples": {"use": "prompt", "template": "mlperf", "tokenizer": GPT2}},
    }
    pipelines = {
        name: {"source": {"path": str(tmp_path / path), "shard_rows": 4}, "stages": stages[path]}
        for name, path in zip("mdq", stages, strict=True)
    }

    def read(name):
        Lab(tmp_path / name).define_all(**pipelines).build_all(workers=1)
        another_machine()
        asset = Lab(tmp_path / name).project.asset
        library = SampleLibrary(asset("q/samples"))
        shuffled = diffusion_batches(asset("d/rows"), asset("d/table"), batch_size=4)
        rows = torch.cat([ids["input_ids"] for _, ids in islice(shuffled, 6)])
        tensors = [
            list(MidiBatches(asset("m/kept"), batch_size=4, batches_per_epoch=3)),
            next(
                diffusion_batches(asset("d/rows"), asset("d/table"), "train", 4, deterministic=True)
            ),
            torch.tensor(sorted(rows.tolist())),
            library.batch(range(7)),
        ]
        return tensors, list(library.targets)

    expected = read("folder")
    monkeypatch.setenv("SEQASSETS_TEST_BUCKET", bucket_url)
    monkeypatch.setenv("SEQASSETS_CACHE_LIMIT", "1KB")
    found = read("bucket")
    torch.testing.assert_close(found[0], expected[0], rtol=0, atol=0)
    assert found[1] == expected[1] == [f"a{n}" for n in range(7)]
