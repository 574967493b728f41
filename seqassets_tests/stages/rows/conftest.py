import pytest

from seqassets.engine.exchange import buckets
from seqassets.stages.rows import ranking
from seqassets.store import sorted_files
from seqassets_tests.stages.rows.tables import write_table


@pytest.fixture(params=[(10_000, 1, False), (90, 1, True), (170, 2, True)], ids=str)
def build_table(request, lab, monkeypatch):
    """Builds stages on a table: in one shard, or in many, with many buckets or on two workers."""
    shard_rows, workers, is_cut = request.param
    if is_cut:
        monkeypatch.setattr(buckets, "BUCKET_BYTES", 6_000)
        monkeypatch.setattr(sorted_files, "BLOCK_BYTES", 600)
        monkeypatch.setattr(ranking, "RUN_ROWS", 32)

    def build(table, **stages):
        write_table(lab, table)
        stages = {name: {"input": "raw"} | settings for name, settings in stages.items()}
        lab.define({"path": "a.arrow", "shard_rows": shard_rows}, **stages).build(workers=workers)

    build.seed = request.param_index
    return build
