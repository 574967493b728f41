"""Time the loader on token blocks in a bucket beside litdata, and on a shared asset in a folder.

Bucket: SeaweedFS on this machine serves both contenders, through a proxy that adds 30 ms to each
request. Each makes one shuffled epoch in a new process, with an empty cache that may hold a tenth
of the data. The time is from opening the data to the last batch, without imports. litdata gets the
same ids as uint16, and counts at the best of several chunk sizes and numbers of workers.

Folder: tokens after a filter, whose column is shared, beside a flat copy of the same rows.
"""

import argparse
import json
import math
import os
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Any

import corpus
import harness
import psutil
import torch

import seqassets
from seqassets.asset import Asset
from seqassets.wording import size

sys.path.append(str(Path(__file__).parents[1]))
from seqassets_tests.store import buckets

GPT2, LENGTH, BATCH, DELAY = "openai-community/gpt2", 1024, 32, 0.03
PEER_SECONDS = 15
CORES = os.cpu_count() or 1
STORE = f"s3://{buckets.BUCKET}/ours"
TOKENS = {"use": "tokenize", "column": "text", "tokenizer": GPT2, "append_eos": True}
# litdata then does not look for a newer release of itself.
LITDATA_VARIABLES = {"LITDATA_DISABLE_VERSION_CHECK": "1"}


def consume(batches: Iterable[torch.Tensor], started: float) -> None:
    """Print the time, and enough to tell that the epoch had every block once."""
    rows = total = 0
    for ids in batches:
        rows, total = rows + len(ids), total + int(ids[:, 0].sum() + ids[:, -1].sum())
    print(json.dumps({"seconds": time.perf_counter() - started, "seen": [rows, total]}))


def our_epoch() -> None:
    import s3fs  # noqa: F401

    import seqassets.loaders.loader
    import seqassets.project

    started = time.perf_counter()
    loader = seqassets.open(STORE).asset("p/blocks").loader(batch_size=BATCH, drop_last=False)
    consume((batch["input_ids"] for batch in loader), started)


def litdata_epoch(url: str, workers: str) -> None:
    import boto3  # noqa: F401
    import litdata
    from litdata.streaming import downloader

    # The server has no TLS, and litdata has no setting that passes this on to its fast client.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
    started = time.perf_counter()
    blocks = litdata.StreamingDataset(
        url,
        cache_dir=os.environ["SEQASSETS_CACHE"],
        item_loader=litdata.TokensLoader(LENGTH),
        shuffle=True,
        drop_last=False,
        max_cache_size=int(os.environ["SEQASSETS_CACHE_LIMIT"]),
        storage_options={"endpoint_url": os.environ["AWS_ENDPOINT_URL"]},
    )
    batches = litdata.StreamingDataLoader(blocks, batch_size=BATCH, num_workers=int(workers))
    # With so small a cache it sometimes fails or hangs, which counts as no result.
    signal.signal(signal.SIGALRM, lambda *_: give_up(f"no end after {PEER_SECONDS} s"))
    signal.alarm(PEER_SECONDS)
    try:
        consume((ids.long() for ids in batches), started)
    except Exception as error:
        give_up(repr(error))


def give_up(error: str) -> None:
    print(json.dumps({"seconds": math.inf, "error": error}), flush=True)
    for worker in psutil.Process().children(recursive=True):
        worker.kill()
    os._exit(0)  # litdata's threads would keep the process alive.


def upload_for_litdata(blocks: Asset, folder: Path, chunk_bytes: int, endpoint: str) -> str:
    from litdata import TokensLoader
    from litdata.streaming import Cache

    folder.mkdir()
    writer = Cache(str(folder), chunk_size=chunk_bytes // 2, item_loader=TokensLoader())
    chunks = (chunk.flatten().to_numpy() for chunk in blocks.arrow()["input_ids"].chunks)
    for number, ids in enumerate(row for chunk in chunks for row in chunk.reshape(-1, LENGTH)):
        writer[number] = ids.astype("<u2")
    writer.done()
    writer.merge()
    client = buckets.raw_client(endpoint)
    for file in folder.iterdir():
        key = f"{folder.name}/{file.name}"
        client.put_object(Bucket=buckets.BUCKET, Key=key, Body=file.read_bytes())
    shutil.rmtree(folder)
    return f"s3://{buckets.BUCKET}/{folder.name}"


def first_epoch(proxy: buckets.Proxy, cache: Path, *arguments: str) -> dict[str, Any]:
    """The median of three runs, or the quickest of those before one that fails."""
    runs = []
    for _ in range(3):
        shutil.rmtree(cache, ignore_errors=True)
        proxy.requests.clear()
        whole = harness.run([sys.executable, __file__, "--epoch", *arguments])
        traffic = [len(proxy.requests), size(sum(each.received for each in proxy.requests))]
        found = json.loads(whole.output.splitlines()[-1])
        runs.append({**found, "heap": whole.heap, "traffic": traffic})
        if "error" in found:
            break
    failures = [run["error"] for run in runs if "error" in run]
    for failure in failures:
        print(f"A run of litdata on {arguments[0]} failed: {failure[:80]!r}", flush=True)
    return sorted(runs, key=lambda run: run["seconds"])[0 if failures else 1]


def from_a_bucket(folder: Path, texts: Path, endpoint: str) -> None:
    cache = folder / "cache"
    os.environ |= buckets.environment(endpoint) | LITDATA_VARIABLES
    os.environ["SEQASSETS_CACHE"] = str(cache)
    project = harness.define(
        folder / "bucket",
        {"path": str(texts)},
        tokens=TOKENS | {"drop": ["id", "text"]},
        blocks={"use": "pack", "mode": "block", "length": LENGTH},
    )
    project.write_text(f"store: {STORE}\n{project.read_text()}")
    harness.run([sys.executable, "-m", "seqassets", "build", "-f", str(project)])
    blocks = seqassets.open(STORE).asset("p/blocks")
    rows = len(blocks.arrow())
    limit = rows * LENGTH * 2 // 10
    # litdata's own advice is chunks of 64 MB, and a cache that holds several for each worker.
    sizes = {min(64 << 20, limit // share) // (2 * LENGTH) * 2 * LENGTH for share in (2, 8)}
    urls = {n: upload_for_litdata(blocks, folder / f"lit{n}", n, endpoint) for n in sorted(sizes)}
    with buckets.Proxy(endpoint) as proxy:
        proxy.delay = DELAY
        os.environ |= {"AWS_ENDPOINT_URL": proxy.url, "SEQASSETS_CACHE_LIMIT": str(limit)}
        ours = first_epoch(proxy, cache)
        peers = {
            f"litdata, chunks of {size(n)}, {workers} workers": first_epoch(
                proxy, cache, urls[n], str(workers)
            )
            for n, workers in product(urls, (0, CORES))
        }
        proxy.shutdown()
    os.environ["AWS_ENDPOINT_URL"] = endpoint
    assert ours["seen"][0] == rows, "an epoch must have every block"
    for name, run in peers.items():
        assert "error" in run or run["seen"] == ours["seen"], f"{name} gave other blocks"
    table = [
        [name, f"{run['seconds']:.2f}", f"{run['seconds'] / ours['seconds']:.2f}", *run["traffic"]]
        for name, run in {"seqassets": ours, **peers}.items()
    ]
    job = f"First epoch of {rows:,} token blocks from a bucket"
    header = ["", "Seconds", "x seqassets", "Requests", "Fetched"]
    harness.report(f"{job}, with a cache of {size(limit)}", header, table)
    best = min(run["seconds"] for run in peers.values())
    figure, ratios = f"{rows / ours['seconds']:,.0f} rows/s", {"litdata": best / ours["seconds"]}
    harness.headline(job, figure, peers=ratios, memory=ours["heap"])


def processor_seconds(asset: Asset) -> float:
    """For a new loader's first epoch."""
    started = time.process_time()
    for _ in asset.loader(batch_size=BATCH, pad_id=0):
        pass
    return time.process_time() - started


def from_a_folder(folder: Path, texts: Path) -> None:
    kept = {"use": "filter", "input": "tokens", "where": "hash(id) % 4 > 0"}
    project = harness.define(
        folder / "folder",
        {"path": str(texts)},
        tokens=TOKENS,
        flat=kept | {"folder": True},
        # Another wording of the same condition, so that the two stages do not make one shard.
        shared=kept | {"where": "hash(id) % 4 <> 0"},
        last={"use": "filter", "where": "hash(id) % 1000 = 1"},
    )
    harness.build(project)
    times: dict[str, list[float]] = {"flat": [], "shared": []}
    for _, name in product(range(9), times):
        # A project that is opened anew checks the rows again, as a new job would.
        asset = seqassets.open(project).asset(f"p/{name}")
        assert {file.part.is_shared for file in asset._snapshot.files} == {name == "shared"}
        times[name].append(processor_seconds(asset))
    flat, shared = map(statistics.median, times.values())
    table = [["Flat", f"{flat:.3f}", ""], ["Shared", f"{shared:.3f}", f"{shared / flat:.2f}"]]
    harness.report("One epoch of tokens after a filter", ["", "CPU seconds", "x flat"], table)
    harness.headline("Loader on a shared asset", f"{shared / flat:.2f} x the time on a flat one")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=0.4, help="1 is 1 GB of text")
    parser.add_argument("--only", choices=["bucket", "folder"])
    parser.add_argument("--epoch", nargs="*", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.epoch is not None:
        (litdata_epoch if options.epoch else our_epoch)(*options.epoch)
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        corpus.write_english(texts := folder / "texts", int(1e9 * options.scale), CORES, 0)
        if options.only != "bucket":
            from_a_folder(folder, texts)
        if options.only != "folder":
            if not buckets.weed():
                sys.exit("Install SeaweedFS 4.18 or later, which serves the bucket.")
            (folder / "server").mkdir()
            with buckets.seaweedfs(folder / "server") as endpoint:
                from_a_bucket(folder, texts, endpoint)


if __name__ == "__main__":
    main()
