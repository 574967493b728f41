from seqassets.starters import web, write_starters
from seqassets_tests.manual import blocks
from seqassets_tests.stages.curation.fasttext_files import write_model


def test_each_stage_of_the_starter_finds_the_faults_that_the_sample_has_for_it(lab):
    write_starters(lab.file, ["web"])
    lab.build_all(workers=1)
    lines = {}
    for row in lab.project.sql("select * from rejects where asset != 'web/blocks'").to_pylist():
        lines.setdefault(row["asset"], []).append(row["line"])
    assert sorted(lines.pop("web/allowed")) == list(range(1, 400, 50))
    # Every fifth page has a fault, and the seven faults take turns.
    assert {asset: {line % 35 / 5 for line in found} for asset, found in lines.items()} == {
        "web/english": {1},
        "web/prose": {3, 5, 6},
        "web/distinct": {0, 4},
        "web/clean": {2},
    }
    written = web.sample()[0]
    masked = [row for row in lab.rows("web/clean") if row["text"] != written[row["url"]]]
    assert len(masked) == 8
    assert all(row["text"].endswith("email@example.com before Friday.") for row in masked)
    assert len(lab.rows("web/blocks")) > 50


def test_the_manual_s_recipes_build(lab):
    write_starters(lab.file, ["web"])
    lab.write("crawl/a.warc.gz", (lab.folder / "data/synthetic_crawl.warc.gz").read_bytes())
    lab.write("blocked.txt", "casino.example")
    write_model(lab.folder / "quality.bin", ["</s>", "the", "river"])
    for project, last in zip(
        blocks("docs/crawl.md", "yaml"), ("fineweb/distinct", "dclm/best"), strict=True
    ):
        lab.write("seqassets.yaml", project)
        lab.build_all(workers=1)
        texts = [row["text"] for row in lab.rows(last)]
        # The sample has 312 sound articles, and some that only decontaminate would drop.
        assert 312 <= len(set(texts)) == len(texts) < 340
        assert not [text for text in texts if "All rights reserved" in text or "Fluss" in text]
