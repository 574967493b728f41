"""`generate`: its rate against a stand-in that takes 100 ms, and the reuse of kept answers."""

import argparse
import asyncio
import json
import multiprocessing
import re
import socket
import tempfile
import time
from pathlib import Path
from typing import Any

import harness
import pyarrow as pa
import pyarrow.parquet as pq

import seqassets
from seqassets.engine.planning.planner import Planner
from seqassets.graph.asset_graph import AssetGraph
from seqassets.stage_api.asker import Asker
from seqassets.stage_api.asking import answers_identity
from seqassets.store.answers import KeptAnswers

LATENCY = 0.1
_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)


def reply_to(prompt: str) -> str:
    return f"An answer of some length, as a grader might write it, to this: {prompt}"


class StandIn(asyncio.Protocol):
    """Speaks just enough HTTP, so that it leaves the processor to the build."""

    def __init__(self, seen: Any) -> None:
        self._seen, self._data = seen, b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._data += data
        head, end, body = self._data.partition(b"\r\n\r\n")
        if end and len(body) == int(_LENGTH.search(head)[1]):
            self._data = b""
            asyncio.get_running_loop().call_later(LATENCY, self._answer, body)
            self._seen[0] += 1
            self._seen[1] = self._seen[1] or time.monotonic()

    def _answer(self, request: bytes) -> None:
        text = reply_to(json.loads(request)["messages"][0]["content"])
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
        self._transport.write(head % len(body) + body)
        self._seen[2] = time.monotonic()


def serve(listener: socket.socket, seen: Any) -> None:
    loop = asyncio.new_event_loop()
    loop.run_until_complete(loop.create_server(lambda: StandIn(seen), sock=listener, backlog=1024))
    loop.run_forever()


def project(folder: Path, rows: int, url: str, concurrency: int) -> Path:
    stage = {"url": url, "model": "stand-in", "prompt": "{text}", "concurrency": concurrency}
    file = harness.define(folder, {"path": "rows.parquet"}, asked={"use": "generate", **stage})
    texts = [f"Question number {number}?" for number in range(rows)]
    pq.write_table(pa.table({"text": texts}), folder / "rows.parquet")
    harness.build(file, "p/raw")
    return file


def keep_answers(file: Path) -> None:
    """Put the stand-in's answers in the store, since asking for a million would take minutes."""
    graph = AssetGraph.load(file)
    planner, stage = Planner(graph), graph.stage_node("p/asked").stage
    planner.start_from_published("p/raw")
    asker = Asker(stage, graph.store, answers_identity(stage, planner.plan("p/asked").recipe))
    kept = KeptAnswers(graph.store, stage.model)
    for rows in pq.ParquetFile(file.parent / "rows.parquet").iter_batches(1024):
        keys = asker._keys(stage.requests(rows, print))
        answers = (reply_to(text).encode() for text in rows["text"].to_pylist())
        kept.add(dict(zip(keys, answers, strict=True)))
        kept.tidy()
    kept.close()


def check(file: Path, rows: int) -> None:
    table = seqassets.open(file).asset("p/asked").arrow()
    assert len(table) == rows
    assert table["reply"].to_pylist() == list(map(reply_to, table["text"].to_pylist()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=50_000)
    parser.add_argument("--concurrency", type=int, default=256)
    parser.add_argument("--kept", type=int, default=1_000_000)
    options = parser.parse_args()
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
    # The stand-in's count of requests, the time of the first, and that of its last answer.
    seen = multiprocessing.RawArray("d", 3)
    multiprocessing.Process(target=serve, args=(listener, seen), daemon=True).start()
    with tempfile.TemporaryDirectory() as name:
        file = project(Path(name, "rate"), options.requests, url, options.concurrency)
        whole = harness.build(file)
        check(file, options.requests)
        assert seen[0] == options.requests
        rate, possible = options.requests / (seen[2] - seen[1]), options.concurrency / LATENCY
        cost = f"{whole.own_seconds / options.requests * 1e6:.0f} µs of processor each"
        harness.headline(
            f"Ask a server that takes 100 ms, {options.concurrency} at once",
            f"{rate:,.0f} requests/s, {cost}",
            limit=("the possible rate", rate / possible),
            whole=whole,
        )
        builds = []
        for rows in (options.kept // 10, options.kept):
            keep_answers(file := project(Path(name, str(rows)), rows, url, options.concurrency))
            builds.append(harness.build(file))
            check(file, rows)
        assert seen[0] == options.requests, "a kept answer was asked for again"
        tenth, whole = builds
        figure = f"{options.kept / whole.stage_seconds:,.0f} rows/s"
        harness.headline(f"Reuse {options.kept:,} kept answers", figure, whole=whole, tenth=tenth)


if __name__ == "__main__":
    main()
