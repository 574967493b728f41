import gzip
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.columns.tokens import TokenInfo
from seqassets.engine.ingest import ingest, read_task
from seqassets.engine.ingest import shard_cutter as cutter
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.status import status_of
from seqassets.graph.asset_graph import AssetGraph
from seqassets.store.lineage.ledger import checked_lines_file, read_ledger
from seqassets_tests.lab import numbered

FILTER = {"use": "filter", "column": "text", "min_length": 1}


def shard_sizes(lab):
    parts = [part for shard in lab.version("raw").shards for part in shard.manifest.parts]
    return [(part.split, part.rows) for part in parts]


def test_one_file_is_cut_into_shards_in_one_pass(lab, monkeypatch):
    passes, read_file = [], read_task.read_file
    monkeypatch.setattr(
        read_task, "read_file", lambda f, **o: passes.append(f) or read_file(f, **o)
    )
    lab.write("a.csv.gz", gzip.compress(numbered(250_000).encode()))
    lab.define("a.csv.gz").build()
    assert shard_sizes(lab) == [("train", 100_000), ("train", 100_000), ("train", 50_000)]
    assert len(passes) == 1


def test_a_shard_also_ends_at_a_size(lab, monkeypatch):
    monkeypatch.setattr(cutter, "SHARD_BYTES", 1_000_000)
    lab.write("a.txt", ("x" * 9_999 + "\n") * 2_000)
    lab.define("a.txt").build()
    assert len(shard_sizes(lab)) > 1
    assert lab.version("raw").rows == 2_000


def test_max_shards_stops_each_split_early(lab):
    lab.write("train/1.csv", numbered(3))
    lab.write("train/2.csv", numbered(50, start=3) + "bad,line,here\n")
    lab.write("train/3.csv.gz", "never read")
    lab.write("valid.csv", numbered(2))
    paths = {"train": "train", "valid": "valid.csv"}
    lab.define({"path": paths, "shard_rows": 4, "max_shards": 2}).build()
    assert shard_sizes(lab) == [("train", 3), ("train", 4), ("valid", 2)]
    assert lab.version("raw").set_aside == {}


def test_split_column_keeps_each_shard_within_a_split(lab):
    lab.write("a.csv", "text,SPLIT\na,train\nb,test\nc,train\nd,\ne,train\nf,../x\n")
    lab.define({"path": "a.csv", "split_column": "split", "shard_rows": 2}).build()
    assert shard_sizes(lab) == [("train", 2), ("train", 1), ("test", 1)]
    assert lab.column("raw", "text") == ["a", "c", "e"]
    assert lab.version("raw").set_aside == {"empty": 1, "malformed": 1}


def test_files_of_one_row_each_share_shards(lab):
    for number in range(5):
        lab.write(f"docs/{number}.txt", f"file {number}\nline two")
    lab.define({"path": "docs", "unit": "file", "shard_rows": 3}).build()
    assert shard_sizes(lab) == [("train", 3), ("train", 2)]


def test_a_malformed_record_is_set_aside_with_its_line_and_one_warning(lab):
    lab.write("a.csv", 'id,text\n1,"two\nlines"\n2,b,extra\n\n3,c\n4,d,extra\n')
    lab.define("a.csv").build()
    ledger = read_ledger(checked_lines_file(lab.project._store, lab.version("raw").readings[0]))
    fates = {row["line"]: row["reason"] or row["row"] for row in ledger.to_pylist()}
    assert fates == {2: 0, 4: "malformed", 6: 1, 7: "malformed"}
    (warning,) = [line for line in lab.said if line.startswith("Warning")]
    assert "2 malformed records" in warning and "a.csv, line 4" in warning


def test_the_bad_row_limit_needs_both_a_count_and_a_share(lab):
    lab.write("a.csv", numbered(20) + "1,2,3\n" * 10)
    lab.define("a.csv").build()
    lab.write("a.csv", numbered(20) + "1,2,3\n" * 11)
    for _ in range(2):
        with pytest.raises(
            SeqassetsError, match=r"(?s)11 of the 31 records.*line 22.*max_bad_rows"
        ):
            lab.build()
    lab.define({"path": "a.csv", "max_bad_rows": 0.5}).build()
    assert lab.version("raw").set_aside == {"malformed": 11}


def test_json_whose_types_widen_late_has_one_schema(lab):
    early = json.dumps({"text": "x" * 100, "score": 1, "note": None}) + "\n"
    lab.write("1.jsonl", early * 90_000 + '{"text": "y", "score": 0.5, "note": "n", "new": 1}\n')
    lab.write("2.jsonl", '{"new": null, "note": null, "score": 2, "text": "z"}\n')
    lab.define({"path": "*.jsonl", "shard_rows": 20_000}).build()
    assert len({shard.manifest.parts[0].columns for shard in lab.version("raw").shards}) == 1
    assert lab.column("raw", "score")[-3:] == [1, 0.5, 2]
    assert lab.column("raw", "new")[-3:] == [None, 1, None]
    assert lab.build() == {"raw": []}


def test_a_column_takes_the_project_file_s_spelling_when_a_stage_names_it(lab):
    lab.write("a.csv", "ID, Text \n1,a\n")
    lab.define("a.csv").build()
    assert lab.asset("raw").arrow().column_names == ["ID", "Text"]
    lab.define("a.csv", kept=FILTER).build()
    assert lab.asset("kept").arrow().column_names == ["ID", "text"]


def test_the_last_change_is_that_of_the_newest_file(lab):
    for name, seconds in (("a.csv", 2e9), ("b.csv", 1e9)):
        os.utime(lab.write(name, numbered(1)), (0, seconds))
    project = AssetGraph.load(lab.define("*.csv").file)
    assert ingest.Ingest(project, project.nodes["p/raw"], Reporter()).last_change() == 2e9


BAD_INPUT = {
    "missing column": ("data/a.csv", "id,words\n1,a\n", 'data/a.csv has no column "text"'),
    "cut-off gzip": ("data/b.csv.gz", gzip.compress(numbered(999).encode())[:-40], "data/b.csv.gz"),
    "other columns": ("data/b.csv", "text,more\na,b\n", r"data/b.csv \(text, more\) disagree"),
    "no rows": ("data/a.csv", "id,text\n", "no rows in data/a.csv"),
    "nothing kept": ("data/a.csv", "id,text\n1,\n2,\n", "keeps none of the 2 rows.*2 empty"),
    "LFS pointer": (
        "data/a.csv",
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n",
        r"data/a.csv.*Git LFS",
    ),
}


@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_leaves_the_published_version_whole(lab, case):
    lab.write("data/a.csv", numbered(3))
    lab.define("data/*", kept=FILTER).build()
    version = lab.asset("kept").version
    name, content, message = BAD_INPUT[case]
    lab.write(name, content)
    with pytest.raises(SeqassetsError, match=message):
        lab.build()
    assert lab.asset("kept").version == version
    assert list(lab.asset("kept").dataset()["id"]) == ["0", "1", "2"]


def test_a_file_that_changes_while_it_is_read_is_not_published(lab, monkeypatch):
    read_file = read_task.read_file

    def read_then_append(file, **options):
        yield from read_file(file, **options)
        lab.write("a.csv", numbered(4))

    monkeypatch.setattr(read_task, "read_file", read_then_append)
    lab.write("a.csv", numbered(3))
    with pytest.raises(SeqassetsError, match=r"a\.csv changed while it was being read"):
        lab.define("a.csv").build()
    assert not (lab.store / "p/raw").exists()


@pytest.mark.parametrize(
    ("second", "settings", "is_refused"),
    [
        (["O", "PER", "LOC"], {}, False),
        (["O", "PER"], {}, False),
        (["O", "LOC", "PER"], {}, False),
        (["ORG", "O", "LOC", "PER"], {}, False),
        (["LOC", "O"], {"group_files": True}, False),
        (["O", "CITY"], {}, True),
        (["O", "LOC", "PER"], {"columns": {"labels": "tags"}}, True),
    ],
)
def test_each_row_keeps_the_name_of_its_class(lab, second, settings, is_refused):
    import datasets

    for name, classes in (("1", ["O", "PER", "LOC"]), ("2", second)):
        label = datasets.ClassLabel(names=classes)
        features = datasets.Features({"first": label, "tags": datasets.List(label)})
        rows = datasets.Dataset.from_dict({"first": [1, -1], "tags": [[1, 0], None]}, features)
        rows.to_parquet(lab.folder / f"{name}.parquet")
        rows.save_to_disk(lab.folder / f"saved{name}")
    for path in "*.parquet", "saved*":
        lab.define({"path": path, **settings})
        if is_refused:
            with pytest.raises(SeqassetsError, match=r"stand for \[O, PER, LOC\] in .*1.* in .*2"):
                lab.build()
            continue
        lab.build()
        rows = lab.asset("raw").dataset()
        names = rows.features["first"].int2str
        assert [names(rows[n]["first"]) for n in (0, 2)] == ["PER", second[1]]
        assert [names(rows[n]["tags"]) for n in (0, 2)] == [["PER", "O"], second[1::-1]]
        assert rows[3] == {"first": -1, "tags": None}
    assert (
        not is_refused
        or lab.define({"path": path, "constants": {"k": 1}, "columns": ["k"]}).build()
    )


def test_files_must_hold_ids_of_one_tokenizer(lab):
    for name in "ab":
        field = TokenInfo(f"{name}@1").field("input_ids", pa.list_(pa.int32()))
        pq.write_table(pa.table([[[1]]], pa.schema([field])), lab.folder / f"{name}.parquet")
    with pytest.raises(SeqassetsError, match=r"tokens of a@1 in a.*tokens of b@1 in b"):
        lab.define("*.parquet").build()


def test_a_warning_about_many_files_is_given_for_a_few_and_counted(lab):
    for number in range(10):
        lab.write(f"in/{number}.txt", "café\n".encode("cp1252"))
    lab.define("in").build()
    *first, rest = [line for line in lab.said if "Windows-1252" in line]
    assert [line.split()[1] for line in first] == ["in/0.txt", "in/1.txt", "in/2.txt"]
    assert rest.startswith("Warning: 7 more like those above, ending with: in/9.txt")


@pytest.mark.parametrize("settings", [{}, {"format": "text"}])
def test_quotes_true_does_not_make_text_a_table(lab, settings):
    lab.write("a.txt", "one, two\nthree, four\n")
    lab.define({"path": "a.txt", "quotes": True, **settings}).build()
    assert lab.column("raw", "text") == ["one, two", "three, four"]


def test_naming_a_column_of_a_parquet_file_does_not_read_it_again(lab):
    pq.write_table(pa.table({"id": [1, 2], "Text": ["a", "b"]}), lab.folder / "a.parquet")
    lab.define("a.parquet").build()
    lab.define("a.parquet", unique={"use": "dedupe", "column": "id"})
    assert status_of(lab.graph)["p/raw"]["state"] == "up to date"
    # Another spelling renames the column, so the file must be read.
    lab.define("a.parquet", unique={"use": "dedupe", "column": "text"}).build()
    assert lab.column("unique", "text") == ["a", "b"]
