import csv
import random

import pytest

from seqassets import SeqassetsError, UsageError
from seqassets_tests.lab import numbered


def records_by_line(path):
    """Each record's SMILES and id under its first line, as Python's own reader finds them."""
    with path.open(newline="") as file:
        reader, found, line = csv.reader(file), {}, 1
        for row in reader:
            if row and line > 1:
                found[line] = (row[0].strip(), row[1])
            line = reader.line_num + 1
    return found


def test_rows_and_lines_of_a_filtered_shuffled_and_embedded_file(lab, data, tiny_model):
    content = (data / "molecules/derived/zinc_quoted_newline.csv").read_bytes()
    model = tiny_model("bert")
    lab.define(
        {"path": "data/*.csv", "shard_rows": 300},
        filtered={"use": "filter", "column": "smiles", "max_length": 60},
        subset={"use": "shuffle", "seed": 1, "splits": {"train": 0.7, "test": 0.2}},
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": model},
        vectors={"use": "embed", "model": model},
    )

    def check(name):
        project, records, draw = lab.project, records_by_line(lab.folder / name), random.Random(0)
        for split, count in (("train", 70), ("test", 30)):
            rows = lab.asset("vectors").arrow(split).select(["smiles", "zinc_id"]).to_pylist()
            for row in draw.sample(range(len(rows)), count):
                (source,) = project.trace("p/vectors", row=row, split=split)["sources"]
                assert source["file"] == name
                assert records[source["line"]] == tuple(rows[row].values())
            onward = project.trace("p", **source)
            assert onward["assets"]["p/vectors"]["rows"] == [{"split": split, "row": row}]
            assert onward["dropped"] is None
        long = {line: smiles for line, (smiles, _) in records.items() if len(smiles) > 60}
        rejects = project.sql("select file, line, value from rejects").to_pylist()
        assert rejects == [{"file": name, "line": n, "value": smiles} for n, smiles in long.items()]
        dropped = project.trace("p", file=name, line=max(long))["dropped"]
        assert dropped == {"asset": "p/filtered", "reason": "too_long", "value": long[max(long)]}

    lab.write("data/zinc.csv", content)
    lab.build()
    check("data/zinc.csv")
    before = lab.asset("vectors").version, lab.project.trace("p/vectors", row=5)

    (lab.folder / "data/zinc.csv").unlink()
    lab.write("data/renamed.csv", content.replace(b"zinc_id\n", b"zinc_id\n\n", 1))
    assert not any(lab.build().values())
    check("data/renamed.csv")
    assert lab.project.trace("p/vectors", row=5, version=before[0]) == before[1]


@pytest.fixture
def shapes(lab, own_stages):
    lab.write("data/1.csv", numbered(7) + "too,many,cells\n")
    lab.write("data/2.csv", numbered(5, start=7))
    lab.define(
        {"path": "data", "shard_rows": 7},
        dealt={"use": "my_stages:Deal"},
        joined={"use": "my_stages:Join", "size": 4},
        letters={"use": "my_stages:Letters"},
        some={"use": "my_stages:Sample", "input": "raw"},
    ).build()
    return lab


@pytest.mark.usefixtures("either_store")
def test_one_row_leads_to_many_sources_through_a_user_s_stages(shapes):
    assert shapes.column("joined", "text")[1] == "word1 word3 word5 word7"
    traced = shapes.project.trace("p/joined", row=1)
    assert [tuple(source.values()) for source in traced["sources"]] == [
        *(("data/1.csv", line) for line in (3, 5, 7)),
        ("data/2.csv", 2),
    ]
    assert [(step["asset"], len(step["rows"])) for step in traced["path"]] == [
        ("p/joined", 1),
        ("p/dealt", 4),
        ("p/raw", 4),
    ]
    shown = shapes.run("trace", "p/joined", "--row", 1).stdout
    assert "data/1.csv, lines 3, 5, 7; data/2.csv, line 2" in shown


@pytest.mark.parametrize(
    ("file", "line", "fates"),
    [
        ("data/1.csv", 2, ["used", "used", "used", "used", "unselected"]),
        ("2.csv", 3, ["used", "used", "set_aside", None, "used"]),
        ("data/1.csv", 9, ["set_aside", None, None, None, None]),
    ],
)
def test_a_line_leads_to_its_fate_in_each_asset(shapes, file, line, fates):
    found = shapes.project.trace("p", file=file, line=line)["assets"]
    assert [asset["fate"] for asset in found.values()] == fates


def test_the_command_names_the_stage_and_reason(shapes):
    shown = shapes.run("trace", "p", "--file", "data/2.csv", "--line", 3).stdout
    assert "p/joined   set aside as left_over: word8" in shown


@pytest.mark.usefixtures("either_store")
def test_assets_from_an_earlier_source_are_not_taken_for_current(shapes):
    shapes.write("data/2.csv", "\n" + numbered(6, start=7))
    shapes.project.build("p/some")
    traced = shapes.project.trace("p", file="data/2.csv", line=4)
    assert list(traced["assets"]) == ["p/raw", "p/some"]
    assert traced["stale"] == ["p/dealt", "p/joined", "p/letters"]


@pytest.mark.parametrize(
    ("name", "asked", "error", "message"),
    [
        ("p/joined", {"row": 2}, UsageError, "has 2 rows, counted from 0"),
        ("p/letters", {"row": 0}, UsageError, "holds files"),
        ("p", {"file": "data/3.csv", "line": 2}, UsageError, "no file .*Did you mean"),
        ("p", {"file": "data/2.csv", "line": 70}, SeqassetsError, "before it starts on line 6"),
        ("p", {"line": 2}, UsageError, "has 2 files"),
        ("p", {}, UsageError, "Trace an asset with a row"),
    ],
)
def test_what_cannot_be_traced(shapes, name, asked, error, message):
    with pytest.raises(error, match=message):
        shapes.project.trace(name, **asked)
