"""A warning stays with its version, so whoever looks at the rows later sees it."""

from seqassets.engine.reports.status import status_of
from seqassets_tests.lab import numbered

STAGE = """import seqassets


class Doubt(seqassets.Stage):
    def build(self, task, out):
        out.warn("Some look odd")
        for batch in task.batches():
            if batch.split == "train":
                out.write(batch.split, batch.rows, batch.origins)
            else:
                out.set_aside(batch.origins, "odd", batch.rows["text"])
"""


def test_warnings_outlast_the_build_that_gave_them(lab):
    lab.write("a.csv", numbered(30) + "1,2,3\n")
    lab.write("b.csv", numbered(2, start=50))
    lab.write("doubting.py", STAGE)
    source = {"path": {"train": "a.csv", "test": "b.csv"}, "shard_rows": 10}
    lab.define(source, doubted={"use": "doubting:Doubt"}).build()
    expected = {
        "p/raw": ["set aside 1 malformed record"],
        "p/doubted": ["has no rows in the split test", "Some look odd"],
    }
    with lab.open_build() as build:
        again = {asset: result.as_json() for asset, result in build.run().items()}
    for report in (again, status_of(lab.graph)):
        for asset, texts in expected.items():
            pairs = zip(texts, report[asset]["warnings"], strict=True)
            assert all(text in warning for text, warning in pairs)
    assert not any(asset["built"] for asset in again.values())
    lab.project.push("p/doubted", lab.folder / "shared")
    card = (lab.folder / "shared/README.md").read_text()
    for shown in (card, lab.project.report().html, lab.run("status").stdout):
        assert all(text in shown for texts in expected.values() for text in texts)

    lab.write("a.csv", numbered(30))
    lab.build()
    assert status_of(lab.graph)["p/raw"]["warnings"] == []


def test_a_check_that_looked_at_nothing_shows_as_skipped(lab):
    lab.write("a.csv", numbered(3))
    lab.define("a.csv", files={"use": "export", "format": "jsonl"}).build()
    lab.project.push("p/files", lab.folder / "shared")
    assert "| accounting | skipped |" in (lab.folder / "shared/README.md").read_text()
    page = lab.project.report().html
    assert ">skipped</span>" in page and ">passed</span>" not in page
