"""What `build`, `status`, `show` and `trace` print."""

import json
from collections import Counter

import pytest

from seqassets import SeqassetsError
from seqassets.cli import building, inspecting, querying
from seqassets_tests.lab import numbered


@pytest.fixture
def printed(lab, capsys, monkeypatch):
    """Runs a command in this process, and gives its lines with single spaces."""
    monkeypatch.delenv("DAGSTER_HOME", raising=False)

    def run(command, *arguments, **options):
        command(*arguments, file=lab.file, **options)
        return words(capsys.readouterr().out)

    return run


def words(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_a_failed_build_prints_what_it_built(lab, printed, capsys):
    lab.write("a.csv", numbered(9) + "x,odd\n")
    typed = {"use": "derive", "columns": {"id": "id::int"}}
    lab.define({"path": "a.csv", "shard_rows": 5}, typed=typed, mixed={"use": "shuffle", "seed": 1})
    failed = lab.run("build", "--workers", 1, status=1)
    assert words(failed.stdout)[1:4] == [
        f"p/raw 2 0 10 {lab.version('raw').id}",
        "p/typed 1 0 5 1 still due",
        "Not built: p/mixed.",
    ]
    assert "a.csv, line 11" in failed.stderr
    with pytest.raises(SeqassetsError):
        printed(building.build, workers=1, json=True)
    report = json.loads(capsys.readouterr().out)
    assert report["assets"]["p/raw"]["reused"] == 2
    assert report["not_built"] == ["p/typed", "p/mixed"]
    assert "a.csv, line 11" in report["error"]


def test_an_asset_that_a_check_blocks_is_not_shown_as_published(lab, printed, capsys):
    lab.write("train.csv", "text\nThe first of these Words\nother\n")
    lab.write("test.csv", "text\nthe first of these words\n")
    small = {"use": "derive", "columns": {"text": "lower(text)"}}
    lab.define({"path": {"train": "train.csv", "test": "test.csv"}}, small=small)
    with pytest.raises(SeqassetsError, match="leakage"):
        printed(building.build)
    assert "p/small 2 0 3 not published" in words(capsys.readouterr().out)


def test_an_asset_of_files_shows_its_files(lab, printed):
    lab.write("a.csv", numbered(4))
    lab.define("a.csv", out={"use": "export", "format": "jsonl"})
    assert printed(building.build)[2].startswith("p/out 1 0 2 files ")
    assert printed(inspecting.status)[2].startswith("p/out up to date 1 2 files ")
    shown = printed(inspecting.show, "p/out")
    assert "Files 2" in shown
    assert {"README.md", "train.jsonl"} <= {line.partition(" ")[0] for line in shown}
    assert not [line for line in shown if line.startswith("Rows")]


def test_a_mix_shows_the_shares_that_it_reached(lab, printed):
    lab.write_rows("a.jsonl", [{"input_ids": [n] * 3} for n in range(50)])
    lab.write_rows("b.jsonl", [{"input_ids": [n] * 7} for n in range(50)])
    mix = {"use": "mix", "inputs": {"a/raw": 3, "b/raw": 1}, "by": "tokens", "total": 100}
    sources = {name: {"source": {"path": f"{name}.jsonl"}} for name in "ab"}
    lab.define_all(**sources, p={"stages": {"mixed": mix | {"shard_rows": 10}}})
    built, again = printed(building.build, workers=1), printed(building.build)
    assert Counter(lab.column("mixed", "from_asset")) == {"a/raw": 25, "b/raw": 4}
    shares = "by rows: 86.2% a/raw, 13.8% b/raw; by tokens: 72.8% a/raw, 27.2% b/raw"
    assert f"Shares in p/mixed, {shares}." in set(built) & set(again)
    assert f"Shares {shares}" in printed(inspecting.show, "p/mixed")


def test_trace_prints_a_bounded_amount(lab, printed):
    for name in "abcdefgh":
        lab.write(f"data/{name}.csv", "key,n\n" + "".join(f"{n % 2},{n}\n" for n in range(400)))
    lab.define("data/*.csv", sums={"use": "aggregate", "by": "key", "columns": {"n": "count(*)"}})
    lab.build(workers=1)
    *_, source = printed(querying.trace, "p/sums", row=0)
    assert source.count("data/") == 5
    assert source.endswith("and 1,550 more lines (--json gives all)")
    assert len(lab.project.trace("p/sums", row=0)["sources"]) == 1600


def test_trace_bounds_the_rows_that_one_line_lost(lab, printed):
    lab.write("a.jsonl", json.dumps({"items": [{"text": f"text {n}"} for n in range(300)]}))
    source = {"path": "a.jsonl", "explode": "items"}
    lab.define(source, kept={"use": "filter", "where": "items.text = 'text 7'"}).build()
    fate = printed(querying.trace, "p", line=1)[-1]
    assert fate.count("set aside as where") == 5
    assert fate.endswith("and 294 more dropped rows (--json gives all)")
