import gzip
import json
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from seqassets.engine.exchange import buckets
from seqassets.stages.curation import dedupe_lines
from seqassets.store import sorted_files
from seqassets.testing import run_stage

STAGE = {"use": "dedupe_lines", "column": "text"}


def plainly(texts, separator="\n", max_copies=1, min_chars=0):
    """The texts that are left, and the counts of their edits."""
    seen, kept, edited, removed = Counter(), [], 0, 0
    for text in filter(None, texts):
        units, left = text.split(separator), []
        for unit in units:
            seen[unit] += 1
            if not unit.strip() or len(unit) < min_chars or seen[unit] <= max_copies:
                left.append(unit)
        if left == units or "".join(left).strip():
            kept.append(separator.join(left))
            edited, removed = edited + (left != units), removed + len(units) - len(left)
    return kept, edited, removed


def assert_as_plainly(lab, texts, shard_rows, workers=1, unit="line", **settings):
    lab.write_rows("a.jsonl", [{"text": text, "id": n} for n, text in enumerate(texts)])
    source = {"path": "a.jsonl", "shard_rows": shard_rows}
    lab.define(source, lines=STAGE | settings | {"unit": unit}).build(workers=workers)
    kept, edited, removed = plainly(texts, "\n" if unit == "line" else "\n\n", **settings)
    assert lab.column("lines", "text") == kept
    assert lab.version("lines").counts == {"edited": edited, f"edits_repeated_{unit}": removed}


@pytest.mark.parametrize(("shard_rows", "workers"), [(1000, 1), (170, 2)])
def test_real_pages_lose_the_lines_that_a_plain_loop_finds(lab, data, shard_rows, workers):
    with gzip.open(data / "text/web/pages.jsonl.gz") as lines:
        texts = [json.loads(line)["text"].replace("\r", "") for line in lines]
    assert_as_plainly(lab, texts, shard_rows, workers)


@pytest.mark.parametrize("settings", [{"max_copies": 3}, {"min_chars": 3}, {"unit": "paragraph"}])
@pytest.mark.parametrize("keys_collide", [False, True])
def test_any_buckets_give_the_same_rows(lab, monkeypatch, settings, keys_collide):
    monkeypatch.setattr(buckets, "BUCKET_BYTES", 2000)
    monkeypatch.setattr(sorted_files, "BLOCK_BYTES", 500)
    if keys_collide:
        hashes, bits = dedupe_lines.row_hashes, np.array([3, 2**32 - 1], np.uint64)
        monkeypatch.setattr(dedupe_lines, "row_hashes", lambda *given: hashes(*given) & bits)
    chance, gap = random.Random(0), "\n\n" if "unit" in settings else "\n"
    units = ["Home"] * 60 + [f"é{n}" for n in range(99)] + [f"{n}\n{'x' * 300}" for n in range(50)]
    units += [] if "unit" in settings else ["", " "] * 20
    texts = [gap.join(chance.choices(units, k=chance.randrange(6))) for _ in range(200)]
    assert_as_plainly(lab, [*texts, None], 70, **settings)


@pytest.mark.parametrize(
    ("unit", "texts", "left"),
    [
        ("line", ["a\nb", "b\r\nc\r\na", "d\n\na\n", " a\nA"], ["a\nb", "c", "d\n\n", " a\nA"]),
        (
            "paragraph",
            ["a\nb\n\nc", "\n\na\r\nb\r\n \r\n\r\nb\r\n\r\nc\r\n", "a\n\n\nc\n\nd\nc"],
            ["a\nb\n\nc", "\n\nb\r\n", "a\n\n\nd\nc"],
        ),
    ],
)
def test_line_ends_do_not_count_and_what_stays_is_as_it_was(unit, texts, left):
    rows = pa.table({"text": texts})
    found = run_stage("dedupe_lines", rows, column="text", unit=unit)
    assert found.rows["text"].to_pylist() == left


@pytest.mark.parametrize(
    ("settings", "train", "test"),
    [
        ({}, "b", "a\nc"),
        ({"only_splits": ["train"]}, "b", "a\nc\nc"),
        ({"prefer": ["train"]}, "a\nb", "c"),
    ],
)
def test_held_out_lines_win_and_an_emptied_page_is_set_aside(lab, settings, train, test):
    lab.write_rows("a.jsonl", [{"text": text} for text in ("a\nb", "b\n\na\n", "")])
    lab.write_rows("b.jsonl", [{"text": "a\nc\nc"}])
    lab.define({"path": {"train": "a.jsonl", "test": "b.jsonl"}}, lines=STAGE | settings)
    lab.build(workers=1)
    assert (lab.column("lines", "text"), lab.column("lines", "text", "test")) == ([train], [test])
    rejects = lab.project.sql("select line, reason, value from rejects order by line")
    assert [tuple(row.values()) for row in rejects.to_pylist()] == [
        (2, "only_repeated_lines", "2"),
        (3, "empty", None),
    ]
