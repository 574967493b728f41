"""A source that is read in place, and that someone overwrites or cuts short meanwhile."""

import os
import subprocess
import sys

import pyarrow as pa
import pytest

from seqassets.errors import SeqassetsError
from seqassets_tests.faults.project import damage

MEDDLER = """
import os, pathlib, pyarrow.compute as pc, seqassets

class Meddler(seqassets.Stage):
    version = 1

    def summarize(self, part):
        meddle("summarize")
        return pc.sum(part.table["v"]).as_py()

    def plan(self, input):
        return [seqassets.Task([part], {"sum": input.summary(part)}) for part in input.parts()]

    def build(self, task, out):
        out.count("sum", task.params["sum"])
        for batch in task.batches():
            meddle("build")
            twice = pc.multiply(batch.rows["v"], 2)
            out.write_with(batch, batch.rows.append_column("twice", twice))

def meddle(step):
    folder = pathlib.Path(__file__).parent
    if (order := folder / step).exists():
        if content := order.read_bytes():
            with (folder / "a.arrow").open("r+b") as file:
                file.write(content)
        else:
            os.truncate(folder / "a.arrow", 0)
        order.unlink(missing_ok=True)
"""
ROWS = 6000


def numbers(first):
    table, sink = pa.table({"v": range(first, first + ROWS)}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table, 500)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def source(lab):
    lab.write("meddler.py", MEDDLER)
    lab.define({"path": "a.arrow", "shard_rows": 2000}, made={"use": "meddler:Meddler"})
    return lab.write("a.arrow", numbers(0))


def overwrite(path):
    with path.open("r+b") as file:
        file.write(numbers(10**6))


def assert_restored(lab):
    lab.write("a.arrow", numbers(0))
    lab.build()
    assert lab.column("made", "twice") == list(range(0, 2 * ROWS, 2))
    assert lab.version("made").counts == {"sum": sum(range(ROWS))}


@pytest.mark.parametrize("step", ["summarize", "build"])
def test_nothing_made_of_other_rows_is_kept(lab, source, step):
    lab.write(step, numbers(10**6))
    with pytest.raises(SeqassetsError, match=r"a\.arrow changed while its rows were being read"):
        lab.build()
    assert not (lab.store / "p/made").exists()
    assert_restored(lab)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_build_whose_source_is_cut_short_ends_with_a_message(lab, source, workers):
    lab.write("build", b"")
    error = lab.run("build", "--workers", workers, status=1).stderr
    assert "a.arrow changed while its rows were being read" in error.splitlines()[-1]
    assert_restored(lab)


@pytest.mark.parametrize("change", [overwrite, lambda path: os.truncate(path, 0)])
def test_a_small_table_that_was_handed_out_keeps_its_rows(lab, source, change):
    lab.build()
    raw = lab.asset("raw")
    table, dataset = raw.arrow(), raw.dataset()
    change(source)
    assert table["v"].to_pylist() == list(dataset["v"]) == list(range(ROWS))
    with pytest.raises(SeqassetsError, match=r"a\.arrow has changed"):
        raw.arrow()


def test_a_loader_of_a_large_source_minds_a_change_and_not_a_touch(lab, source, monkeypatch):
    monkeypatch.setattr("seqassets.store.snapshot.COPIED_BYTES", 0)
    lab.build()
    batches = iter(lab.asset("raw").loader(batch_size=2, shuffle=False, columns=["v"]))
    assert next(batches)["v"].tolist() == [0, 1]
    os.utime(source, (1, 1))
    assert next(batches)["v"].tolist() == [2, 3]
    overwrite(source)
    with pytest.raises(SeqassetsError, match=r"a\.arrow has changed"):
        next(batches)


def test_a_pin_keeps_the_rows_when_the_source_is_replaced_and_gc_runs(lab, source):
    lab.build()
    pinned = lab.project.pin("p/raw")
    overwrite(source)
    lab.build()
    lab.run("gc", "--grace", "0")
    assert lab.asset("raw", version=pinned).arrow()["v"].to_pylist() == list(range(ROWS))
    assert lab.column("raw", "v")[0] == 10**6
    assert "All are whole" in lab.run("verify").stdout


def test_the_same_rows_have_one_version_wherever_they_lie(lab, source):
    def build(**settings):
        lab.define({"path": "a.arrow", "shard_rows": 2000, **settings}, made=made)
        assert not lab.build()["made"] or not ids
        ids.add((lab.version("raw").id, lab.version("made").id))
        assert lab.column("raw", "v") == list(range(ROWS))
        in_sql = lab.project.sql("select path from assets where stage = 'raw'")["path"][0].as_py()
        assert bool(in_sql) == (lab.store / "p/raw").exists() == bool(settings)

    made, ids = {"use": "meddler:Meddler"}, set()
    build()
    os.utime(source, (1, 1))
    build()
    assert lab.version("raw").shards[0].in_place.file.changed[0] == 10**9
    build(copy=True)
    assert len(list((lab.store / "p/raw/train").glob("*.arrow"))) == 3
    lab.project.pin("p/raw")
    build()
    assert (len(ids), damage(lab)) == (1, [])
    overwrite(source)
    assert lab.column("raw", "v") == list(range(ROWS))


def test_a_scan_notices_a_change_between_its_batches(lab, source):
    lab.build()
    batches = lab.asset("raw")._snapshot.files[0].batches()
    next(batches)
    overwrite(source)
    with pytest.raises(SeqassetsError, match=r"a\.arrow changed while"):
        next(batches)


def test_the_holder_of_a_large_table_is_told_when_it_is_cut_short(lab, source):
    lab.build()
    code = (
        "import os, seqassets, seqassets.store.snapshot as s; s.COPIED_BYTES = 0\n"
        "table = seqassets.open().asset('p/raw').arrow(); os.truncate('a.arrow', 0)\n"
        "print(table['v'][-1])"
    )
    done = subprocess.run([sys.executable, "-c", code], cwd=lab.folder, capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.startswith(b"Error: a.arrow changed while its rows were being read")
