from seqassets.starters import write_starters


def test_each_stage_of_the_starter_finds_the_faults_that_the_sample_has_for_it(lab):
    write_starters(lab.file, ["web"])
    lab.build_all(workers=1)
    query = (
        "select asset, list(distinct line // 5 % 7) as faults, max(line % 5) as sound from rejects"
    )
    found = lab.project.sql(f"{query} where asset != 'web/blocks' group by asset").to_pylist()
    assert {row["asset"]: (sorted(row["faults"]), row["sound"]) for row in found} == {
        "web/english": ([1], 0),
        "web/prose": ([3, 5, 6], 0),
        "web/distinct": ([0, 4], 0),
        "web/clean": ([2], 0),
    }
    assert len(lab.rows("web/blocks")) > 50
