"""The peak heap of whole commands on many rows, and on one huge document.

Each command runs on some rows and on ten times as many, so that a heap which grows shows. The heap
is anonymous memory, summed over all processes. --long-run instead builds one pipeline of filter,
dedupe and tokenize on 100M distinct molecules, which takes about 20 GB of disk.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, product
from pathlib import Path

import corpus
import harness
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import seqassets
from seqassets.wording import size

GPT2, BERT = "openai-community/gpt2", "sentence-transformers/all-MiniLM-L6-v2"
# Left to itself, a build would start workers only for the larger input, and each has a heap.
WORKERS = ("--workers", str(os.cpu_count() or 1))

STARTS = ("C", "O", "F", "Cl", "Br", "N#C", "CC(C)")
LINKS = ("C", "CO", "CN", "CS", "C=C", "C#C", "C(C)", "C(F)", "C(O)", "C1CC1", "c1ccccc1")
ENDS = ("C", "O", "F", "Cl", "Br", "C#N", "c1ccco1")
BLOCKS = 10_000
"""So many acids and so many amines make the amides."""
BATCH_ROWS = 500_000
FILE_ROWS = 10_000_000


def building_blocks(pattern: str, caps: tuple[str, ...]) -> pa.Array:
    chains = chain.from_iterable(product(LINKS, repeat=count) for count in range(1, 5))
    blocks = (pattern.format(cap=cap, links="".join(links)) for links in chains for cap in caps)
    return pa.array(sorted(dict.fromkeys(blocks), key=len)[:BLOCKS])


def write_molecules(folder: Path, rows: int, distinct: int) -> None:
    """Amides in a scrambled order. After `distinct` rows, they start again."""
    assert distinct <= BLOCKS**2
    # No block holds an amide bond, so two different pairs never give the same molecule.
    acids = building_blocks("{cap}{links}C(=O)", STARTS)
    amines = building_blocks("N{links}{cap}\n", ENDS)

    def write_file(first: int) -> None:
        stop = min(first + FILE_ROWS, rows)
        with (folder / f"{first // FILE_ROWS:03d}.csv").open("wb") as file:
            file.write(b"smiles\n")
            for start in range(first, stop, BATCH_ROWS):
                numbers = np.arange(start, min(start + BATCH_ROWS, stop)) % distinct
                # The factor shares no divisor with the number of pairs, so it only reorders them.
                acid, amine = np.divmod(numbers * 61_803_399 % BLOCKS**2, BLOCKS)
                lines = pc.binary_join_element_wise(acids.take(acid), amines.take(amine), "")
                file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])

    folder.mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_file, range(0, rows, FILE_ROWS)))


def command(project: Path, *arguments: object) -> harness.Measured:
    words = (sys.executable, "-m", "seqassets", *arguments, "-f", project)
    return harness.run(list(map(str, words)))


def measure_rows(folder: Path, rows: int) -> dict[str, harness.Measured]:
    distinct = rows * 7 // 10
    write_molecules(folder / "data", rows, distinct)
    source = {"path": "data/*.csv"}
    few = {"use": "filter", "column": "smiles", "where": "hash(smiles) % 100 < 9"}
    harness.build(project := harness.define(folder, source))
    found = {
        "filter, 91% set aside": harness.build(harness.define(folder, source, few=few), *WORKERS)
    }
    counted = command(project, "sql", "select count(line) as n from rejects", "--json")
    assert abs(json.loads(counted.output)[0]["n"] / rows - 0.91) < 0.02
    found["sql, every row set aside"] = counted
    unique = {"use": "dedupe", "column": "smiles"}
    found["dedupe, 30% repeats"] = harness.build(
        harness.define(folder, source, unique=unique), *WORKERS
    )
    assert seqassets.open(project).sql("select count(*) from p.unique")[0][0].as_py() == distinct
    line = min(rows, FILE_ROWS) // 2
    found |= {
        "trace of a row": command(project, "trace", "p/unique", "--row", distinct - 1),
        "trace of a line": command(project, "trace", "p", "--file", "000.csv", "--line", line),
        "sql, every row": command(project, "sql", "from p.raw"),
    }
    shutil.rmtree(folder)
    return found


def report_rows(folder: Path, rows: int) -> None:
    tenths, wholes = (measure_rows(folder / "rows", count) for count in (rows // 10, rows))
    table = []
    for (name, whole), tenth in zip(wholes.items(), tenths.values(), strict=True):
        per_row = (whole.heap - tenth.heap) / (rows - rows // 10)
        heaps = (size(tenth.heap), size(whole.heap), f"{per_row:.1f}")
        table.append([name, *heaps, f"{tenth.seconds:.1f}", f"{whole.seconds:.1f}"])
        if not name.startswith("sql"):
            harness.headline(f"{name}, {rows:,} rows", size(whole.heap), whole=whole, tenth=tenth)
    counts = (f"{rows // 10:,}", f"{rows:,}")
    header = [
        "",
        *(f"Heap, {n}" for n in counts),
        "Bytes a row",
        *(f"Seconds, {n}" for n in counts),
    ]
    harness.report("Memory on many rows", header, table)


def report_document(folder: Path, megabytes: int) -> None:
    """A document of a thousandth of the size shows what the command takes anyway."""
    found: dict[str, list[int]] = {}
    for length in (megabytes * 1000, megabytes * 10**6):
        text = "".join(chain.from_iterable(texts.to_pylist() for texts in corpus.english(length)))
        own = folder / f"document{length}"
        project = harness.define(own, source := {"path": "a.jsonl"})
        (own / "a.jsonl").write_text(json.dumps({"text": text}, ensure_ascii=False), "utf-8")
        found.setdefault("ingest", []).append(harness.build(project).heap)
        # The first stage to name a column has the file read again, which is not tokenize's heap.
        named = {"use": "filter", "column": "text", "min_length": 1}
        harness.build(harness.define(own, source, named=named))
        for name, tokenizer in (("GPT-2", GPT2), ("BERT", BERT)):
            tokens = {"use": "tokenize", "column": "text", "tokenizer": tokenizer}
            harness.define(own, source, tokens=tokens | {"max_length": 512})
            found.setdefault(f"tokenize, 512 ids of {name}", []).append(harness.build(project).heap)
        harness.define(own, source, tokens=tokens | {"tokenizer": GPT2})
        found.setdefault("tokenize, all ids of GPT-2", []).append(harness.build(project).heap)
        for name, asset in (("show, the text", "p/raw"), ("show, all its ids", "p/tokens")):
            found.setdefault(name, []).append(command(project, "show", asset).heap)
    header = ["", f"Heap, {megabytes} kB", f"Heap, {megabytes} MB"]
    harness.report("Memory on one document", header, [[n, *map(size, h)] for n, h in found.items()])


def report_long_run(folder: Path, rows: int) -> None:
    seconds, _ = harness.timed(write_molecules, folder / "data", rows, rows)
    given = sum(file.stat().st_size for file in (folder / "data").iterdir())
    print(f"Generated {rows:,} distinct molecules, {size(given)}, in {seconds:.1f} s.", flush=True)
    project = harness.define(
        folder,
        {"path": "data/*.csv", "shard_rows": 1_000_000},
        filtered={"use": "filter", "column": "smiles", "min_length": 20},
        unique={"use": "dedupe", "column": "smiles"},
        tokens={"use": "tokenize", "column": "smiles", "tokenizer": GPT2, "drop": ["smiles"]},
    )
    whole = harness.build(project, *WORKERS)
    stored = seqassets.open(project).sql("select asset, rows, bytes from assets order by created")
    table = [
        [asset, count, size(written), f"{whole.asset(asset)['seconds']:.1f}"]
        for asset, count, written in (row.values() for row in stored.to_pylist())
    ]
    table.append(["The whole command", "", size(whole.written), f"{whole.seconds:.1f}"])
    harness.report(f"{rows:,} molecules", ["", "Rows", "Written", "Seconds"], table)
    harness.headline(f"{rows:,} molecules to tokens", f"{whole.stage_seconds:.1f} s", whole=whole)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000, help="0 leaves these out")
    parser.add_argument("--megabytes", type=int, default=50, help="of the document; 0 for none")
    parser.add_argument("--long-run", type=int, nargs="?", const=BLOCKS**2, metavar="ROWS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.long_run:
            report_long_run(Path(name), options.long_run)
            return
        if options.rows:
            report_rows(Path(name), options.rows)
        if options.megabytes:
            report_document(Path(name), options.megabytes)


if __name__ == "__main__":
    main()
