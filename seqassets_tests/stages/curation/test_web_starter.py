
from seqassets.starters import web, write_starters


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
