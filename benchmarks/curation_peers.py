"""The peers of `curation.py`, each as a command: JOB CORPUS OUT. It prints its seconds as JSON.

The clock starts after imports and after spaCy is loaded, so that a small input shows a peer's rate.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

CORES = os.cpu_count() or 1


def seconds_of(work: Callable[[], Any], clock: Callable[[], float] = time.perf_counter) -> float:
    started = clock()
    work()
    return clock() - started


def run_datatrove(out: Path, *steps: tuple[list[Any], int]) -> dict[str, float]:
    """Each step is a pipeline and its number of tasks. Forked workers have nothing to import."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.utils.text import split_into_words

    split_into_words("Load spaCy.")
    executors = [
        LocalPipelineExecutor(
            pipeline, tasks, min(tasks, CORES), str(out / f"logs{number}"), start_method="fork"
        )
        for number, (pipeline, tasks) in enumerate(steps)
    ]
    return {"datatrove": sum(seconds_of(executor.run) for executor in executors)}


def quality(corpus: Path, out: Path) -> dict[str, float]:
    from datatrove.pipeline import filters, readers, writers

    pipeline = [
        readers.JsonlReader(str(corpus)),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
        writers.JsonlWriter(str(out / "kept"), compression=None),
    ]
    return run_datatrove(out, (pipeline, len(list(corpus.iterdir()))))


def near_dedupe(corpus: Path, out: Path) -> dict[str, float]:
    """Its 14 bands of 8 take 112 hashes. Its call of xxhash fails with today's xxhash."""
    from datatrove.pipeline import readers, writers
    from datatrove.pipeline.dedup import minhash
    from datatrove.utils.hashing import HashConfig

    config = minhash.MinhashConfig(hash_config=HashConfig(hash_fc="sha1"))
    signatures, pairs, removed = (str(out / name) for name in ("signatures", "pairs", "removed"))
    reader, files = readers.JsonlReader(str(corpus)), len(list(corpus.iterdir()))
    writer = writers.JsonlWriter(str(out / "kept"), compression=None)
    return run_datatrove(
        out,
        ([reader, minhash.MinhashDedupSignature(signatures, config)], files),
        ([minhash.MinhashDedupBuckets(signatures, pairs, config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(pairs, removed, config)], 1),
        ([reader, minhash.MinhashDedupFilter(removed), writer], files),
    )


def signatures(corpus: Path, out: Path) -> dict[str, float]:
    """CPU time on one core, from Arrow in memory. Daft only splits at spaces, and has no bands."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import pyarrow as pa
    import pyarrow.json

    from seqassets.stages.curation import minhash

    table = pa.concat_tables(map(pyarrow.json.read_json, corpus.iterdir())).select(["text"])

    def ours() -> None:
        for batch in table.to_batches():
            minhash.bands(batch, minhash.Words("text", threshold=0.8, action="drop", ngram=5))

    found = {"seqassets": min(seconds_of(ours, time.process_time) for _ in range(2))}
    if find_spec("daft"):
        os.environ.update(DO_NOT_TRACK="1", DAFT_RUNNER="native", DAFT_PROGRESS_BAR="0")
        import daft

        frame = daft.from_arrow(table).collect()
        hashed = partial(daft.functions.minhash, daft.col("text"), num_hashes=112, ngram_size=5)
        found["Daft"] = min(
            seconds_of(frame.select(hashed(hash_function=function)).collect, time.process_time)
            for function in ("murmurhash3", "xxhash3_64") * 2
        )
    return found


if __name__ == "__main__":
    job, corpus, out = sys.argv[1:]
    work = {"quality": quality, "near_dedupe": near_dedupe, "signatures": signatures}[job]
    print(json.dumps(work(Path(corpus), Path(out))))
