"""The report's data on each record agrees with `trace`."""

from seqassets.catalog import record_fates
from seqassets.report import lookup
from seqassets.report.sections import sections_of


def data_of(lab):
    return sections_of(lab.graph, lab.graph.select())[0].lookup.data


def test_each_record_has_the_fate_that_trace_gives_it(lab, monkeypatch):
    rows = [{"id": n, "parts": ["x" * k for k in range(n % 4 + 1)]} for n in range(12)]
    text = lab.write_rows("a.jsonl", rows).read_text()
    lab.write("a.jsonl", text.replace('{"id": 5', "{broken"))
    lab.define(
        {"path": "a.jsonl", "shard_rows": 5, "max_bad_rows": 0.5},
        parts={"use": "explode", "column": "parts"},
        long={"use": "filter", "column": "parts", "min_length": 2},
        split={
            "use": "split",
            "method": "order",
            "splits": {"train": 4, "test": 2},
            "checks": {"leakage": "warn"},
        },
        sums={
            "use": "aggregate",
            "by": "id",
            "columns": {"n": "count(*)"},
            "checks": {"leakage": "warn"},
        },
        files={"use": "export", "format": "jsonl"},
    ).build(workers=1)
    data, fates = data_of(lab), set()
    assert data["line"] == list(range(1, 13)) and len(data["assets"]) == 6
    for record, line in enumerate(data["line"]):
        traced = lab.project.trace("p", line=line)["assets"]
        for asset in data["assets"]:
            own, first = traced[asset["name"]], asset["first"][record]
            positions = [dict(asset["splits"])[row["split"]] + row["row"] for row in own["rows"]]
            without_row = {"unselected": -2, "used": -3}.get(own["fate"], -1)
            assert first == min(positions, default=without_row)
            assert asset["more"].get(record, int(first >= 0)) == len(positions)
            aside = [why for why, _, count in asset["aside"].get(record, []) for _ in range(count)]
            assert sorted(aside) == sorted(drop["reason"] for drop in own["set_aside"])
            fates.add(min(first, 0))
    assert fates == {0, -1, -2, -3}

    monkeypatch.setattr(record_fates, "MOST_ROWS", 20)
    assert all("seqassets trace" in asset["note"] for asset in data_of(lab)["assets"][1:])
    lab.write("a.jsonl", text)
    lab.build_all("p/raw")
    assert all("earlier state" in asset["note"] for asset in data_of(lab)["assets"][1:])


def test_past_the_stated_size_it_gives_the_command(lab, look):
    lab.write("my pages.txt", "word\n" * (lookup.MOST_RECORDS + 1))
    lab.define("my pages.txt").build(workers=1)
    card = look()("p/raw/lookup")
    assert "20,000 records, and this one has 20,001" in card.inner_text()
    assert card.locator("code").inner_text() == "seqassets trace p --file 'my pages.txt' --line N"
    assert card.locator("input, script").count() == 0
