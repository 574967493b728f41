"""However a source is divided among workers, it gives what one pass over each file gives."""

import csv
import io
import json
import re
import threading
import time
from contextlib import contextmanager
from itertools import count
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqassets import SeqassetsError
from seqassets.engine.execution.shared_workers import SharedWorkers
from seqassets.engine.ingest import read_task, threads
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.progress import Reporter
from seqassets.graph.operation import Compute
from seqassets.sources import ranges
from seqassets.store.lineage.ledger import checked_lines_file, read_ledger
from seqassets_tests.engine.execution.servers import dask_cluster
from seqassets_tests.lab import Lab, WithoutProgress, numbered

seeded = settings(max_examples=25, deadline=None)
range_sizes = st.sampled_from([9, 40, 150])
line_ends = st.sampled_from(["\n", "\r\n"])


@pytest.fixture(scope="module")
def ingest(tmp_path_factory):
    """Reads files into a new store. Gives the version's id, and all else that a user can see."""
    root, numbers = tmp_path_factory.mktemp("parallel"), count()
    pools = {n: SharedWorkers(Compute(workers=n), Reporter()) for n in (1, 3)}

    def run(files, range_bytes, workers, **source):
        lab = Lab(root / str(next(numbers)))
        for name, content in files.items():
            lab.write(f"data/{name}", content)
        graph = lab.define({"path": "data", "shard_rows": 7, "max_bad_rows": 1, **source}).graph
        graph.store.create()
        shared = pools.get(workers, workers)
        with mock.patch.object(ranges, "RANGE_BYTES", range_bytes):
            try:
                version = Ingest(
                    graph, graph.nodes["p/raw"], WithoutProgress(lab.said.append), shared
                ).run()
            except SeqassetsError as error:
                return None, str(error)
        ledgers = [read_ledger(checked_lines_file(graph.store, each)) for each in version.readings]
        fates = [sorted(ledger.to_pylist(), key=lambda entry: entry["line"]) for ledger in ledgers]
        shards = [shard.manifest.fingerprint for shard in version.shards]
        assert all(map(graph.store.manifest, shards))
        return version.id, (shards, fates, sorted(lab.said))

    yield run
    pools[3].close()


def assert_as_one_pass(ingest, files, range_bytes, **source):
    _, expected = ingest(files, 1 << 30, 1, **source)
    here = ingest(files, range_bytes, 1, **source)
    assert here[1] == expected
    assert ingest(files, range_bytes, 3, **source) == here
    return expected


@contextmanager
def passes_here():
    """For each read in this process, its range, or None for the whole file."""
    passes, read = [], read_task.read_file

    def noting(file, **options):
        passes.append(options.get("range"))
        return read(file, **options)

    with mock.patch.object(read_task, "read_file", noting):
        yield passes


def as_csv(records, line_end="\n"):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([["x", "y"], *[["p", "q"]] * 14, *records])
    return out.getvalue().replace("\n", line_end)


@seeded
@given(
    st.lists(st.lists(st.text('ab,"\n\n é', max_size=9), min_size=1, max_size=3), max_size=25),
    line_ends,
    range_sizes,
)
def test_csv_with_quoted_line_breaks(ingest, records, line_end, size):
    assert_as_one_pass(ingest, {"a.csv": as_csv(records, line_end)}, size)


@seeded
@given(
    st.lists(
        st.sampled_from(["a,b\n", '"a\nb",c\n', '5" disk,b\n', '"', "\n", "Total,3\n", "x,y\n"])
        | st.sampled_from(["\r", "\ufeff", "é,1\n", "a\n"]),
        max_size=30,
    ),
    range_sizes,
    st.sampled_from(["utf-8", "cp1252", "utf-16"]),
)
def test_untidy_csv(ingest, parts, size, encoding):
    content = (as_csv([]) + "".join(parts)).encode(encoding, "ignore")
    assert_as_one_pass(ingest, {"a.csv": content}, size)


values = st.sampled_from([None, 1, 1.0, 2.5, True, "é\n", [1], ["a"], {"k": 1}, float("nan")])
records = st.dictionaries(st.sampled_from("abc"), values).map(json.dumps)


@seeded
@given(st.lists(records | st.sampled_from(["", '{"a": ', "7"]), max_size=25), range_sizes)
def test_json_lines_whose_types_differ_by_range(ingest, lines, size):
    assert_as_one_pass(ingest, {"a.jsonl": "\n".join(['{"a": 1}'] * 3 + lines)}, size)


@seeded
@given(
    st.text("CN |#\n\n\n", max_size=200),
    line_ends,
    range_sizes,
    st.sampled_from([("a.txt", {}), ("a.txt", {"unit": "paragraph"}), ("a.smi", {})]),
)
def test_text_and_smiles(ingest, text, line_end, size, kind):
    assert_as_one_pass(ingest, {kind[0]: f"CC\n{text}".replace("\n", line_end)}, size, **kind[1])


def parquet():
    out = io.BytesIO()
    pq.write_table(pa.table({"x": list(map(str, range(50)))}), out, row_group_size=6)
    return out.getvalue()


DIVISIBLE = {
    "a.csv": as_csv([[f"one\n{n}\n", 'say "so"'] for n in range(40)], "\r\n"),
    "a.jsonl": "".join(f'{{"n": {n}}}\n' if n % 9 else "{\n" for n in range(1, 60)),
    "a.txt": "one\n\ntwo\n" * 30,
    "a.parquet": parquet(),
}


@pytest.mark.parametrize("name", DIVISIBLE)
def test_the_ranges_of_a_tidy_file_are_all_read_by_workers(ingest, name):
    files = {name: DIVISIBLE[name]}
    assert len(assert_as_one_pass(ingest, files, 60)[0]) > 5
    with passes_here() as passes:
        ingest(files, 60, 1)
    assert len(passes) > 3 and None not in passes
    with passes_here() as passes:
        ingest(files, 60, 3)
    assert passes == []


def test_files_are_read_by_workers_and_the_first_bad_one_is_named(ingest):
    files = {f"{n}.csv": numbered(9, start=10 * n) for n in range(6)}
    assert len(assert_as_one_pass(ingest, files, 1 << 30)[0]) == 12
    with passes_here() as passes:
        ingest(files, 1 << 30, 3)
    assert passes == []
    bad = {"2.csv": "<html>", "4.csv": b"\0"}
    assert "2.csv is a web page" in assert_as_one_pass(ingest, files | bad, 1 << 30)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("name", "bad"), [("a.csv", "1,2,3\n"), ("a.jsonl", "{oops\n")])
def test_a_file_of_malformed_lines_is_refused_early(ingest, name, bad, workers):
    start = as_csv([]) + "p,q\n" * 200 if name == "a.csv" else ""
    _, message = ingest({name: start + bad * 1_000_000}, 2_000_000, workers, max_bad_rows=0.02)
    read, lines = re.match(r"At least ([\d,]+) of the ([\d,]+) lines", message).groups()
    assert int(read.replace(",", "")) <= 200_000 and int(lines.replace(",", "")) >= 1_000_000
    assert f"{name}, line" in message and "max_bad_rows: above 0.02" in message


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("in_one_file", [True, False])
def test_a_bad_start_is_judged_by_the_whole_source(ingest, in_one_file, workers):
    bad, good = "C,1\n" * 25_000, "C\n" * 25_000
    files = {"a.smi": bad + good} if in_one_file else {"a.smi": bad, "b.smi": good}
    assert ingest(files, 60_000, workers, max_bad_rows=0.5, shard_rows=50_000)[0]
    assert (
        "are malformed" in ingest(files, 60_000, workers, max_bad_rows=0.49, shard_rows=50_000)[1]
    )


@pytest.fixture
def reading_threads(monkeypatch):
    """Lets tiny files go to threads. Gives the threads of this process that have read a file."""
    found, read = set(), read_task.read_file

    def noting(file, **options):
        found.add(threading.current_thread())
        return read(file, **options)

    monkeypatch.setattr(threads, "_LEAST_MEAN_BYTES", 0)
    monkeypatch.setattr(read_task, "read_file", noting)
    return found


TIDY = DIVISIBLE | {"a.jsonl": "".join(f'{{"n": {n}}}\n' for n in range(400))}


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("copies", [1, 5])
def test_tidy_files_and_their_ranges_are_read_on_threads(ingest, reading_threads, name, copies):
    files, size = {f"{n}{name}": TIDY[name] for n in range(copies)}, len(TIDY[name]) // 9
    expected = ingest(files, size, 1, shard_rows=40)
    reading_threads.clear()
    assert expected[0] and ingest(files, size, 3, shard_rows=40) == expected
    assert reading_threads and threading.main_thread() not in reading_threads


def test_files_that_python_parses_are_left_to_processes(ingest, reading_threads):
    mixed = '{"n": 1}\n{"n": [1]}\n' * 150
    assert ingest({"0.jsonl": mixed, "1.jsonl": mixed}, 1 << 30, 3, shard_rows=300)[0]
    assert not reading_threads


def test_an_error_stops_the_threads_that_read_other_files(ingest, reading_threads, monkeypatch):
    noting, deadline = read_task.read_file, time.monotonic() + 60

    def endless(file, **options):
        (chunk,) = noting(file, **options)
        while time.monotonic() < deadline:
            yield chunk

    monkeypatch.setattr(read_task, "read_file", endless)
    _, message = ingest({"0.csv": "<html>", "1.csv": as_csv([])}, 1 << 30, 3, shard_rows=10**9)
    assert "0.csv is a web page" in message and time.monotonic() < deadline
    others = reading_threads - {threading.main_thread()}
    assert others and not any(thread.is_alive() for thread in others)


def test_a_cluster_reads_files_and_ranges(ingest, tmp_path):
    files = {"0.csv": DIVISIBLE["a.csv"], "1.csv": as_csv([]), "2.csv": as_csv([["a"]])}
    expected = ingest(files, 60, 1)
    with dask_cluster(tmp_path) as address, passes_here() as passes:
        cluster = SharedWorkers(Compute(scheduler=address), Reporter())
        assert ingest(files, 60, cluster) == expected
        cluster.close()
    assert passes == []


def test_a_file_that_workers_cannot_see_is_read_here(ingest, monkeypatch):
    files = {"0.csv": DIVISIBLE["a.csv"], "1.csv": as_csv([])}
    expected = ingest(files, 60, 1)
    # To the workers, which keep the real stamps, these are other files under the same names.
    real = read_task.stamp
    for module in ("read_task", "ingest"):
        monkeypatch.setattr(
            f"seqassets.engine.ingest.{module}.stamp",
            lambda file, **_: real(file).model_copy(update={"changed": (1, 1)}),
        )
    with passes_here() as passes:
        assert ingest(files, 60, 3) == expected
    assert len(passes) > 3
