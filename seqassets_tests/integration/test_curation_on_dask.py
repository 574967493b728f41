from seqassets_tests.engine.execution.servers import dask_cluster
from seqassets_tests.lab import Lab


def test_real_pages_are_cleaned_on_a_cluster_as_in_one_process(tmp_path, data):
    def define(name, shard_rows):
        stages = {
            "masked": {"use": "mask", "column": "text", "patterns": {"year": r"\b19\d\d\b"}},
            "lines": {"use": "dedupe_lines", "column": "text", "max_copies": 4},
            "prose": {"use": "quality", "column": "text"},
            "distinct": {"use": "near_dedupe", "column": "text"},
            "clean": {"use": "decontaminate", "column": "text", "other": "bench/raw"},
        }
        stages["clean"] |= {"other_column": "question", "ngram": 4, "coverage": 0}
        pages = {"path": str(data / "text/web/pages.jsonl.gz"), "shard_rows": shard_rows}
        bench = {"source": {"path": str(data / "text/gsm8k/test.jsonl.gz")}}
        return Lab(tmp_path / name).define_all(bench=bench, p={"source": pages, "stages": stages})

    spread, alone = define("spread", 100), define("alone", 1000)
    with dask_cluster(tmp_path) as address:
        spread.run("build", "--scheduler", address)
    alone.build_all(workers=1)
    query = "select line, reason, value from rejects order by line"
    rejects = spread.project.sql(query)
    assert {"near_duplicate", "contaminated"} < set(rejects["reason"].to_pylist())
    assert rejects.equals(alone.project.sql(query))
    assert spread.rows("p/clean") == alone.rows("p/clean") != []
