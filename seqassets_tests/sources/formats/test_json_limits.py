"""JSON at its limits: what is within them opens, and what is past them is refused cheaply."""

import gzip
import json
import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from seqassets.errors import SeqassetsError
from seqassets.sources.formats.json import limits
from seqassets_tests.sources.reading import read
from seqassets_tests.sources.test_limits import CAPPED


def nested(objects, arrays):
    return '{"a":' * objects + "[" * arrays + "1" + "]" * arrays + "}" * objects


@pytest.mark.parametrize(("objects", "arrays"), [(63, 0), (1, 49), (27, 36)])
def test_the_deepest_record_opens_everywhere(lab, objects, arrays):
    lab.write("a.jsonl", nested(objects, arrays))
    lab.define("a.jsonl", files={"use": "export", "format": "parquet"}).build()
    rows = [json.loads(nested(objects, arrays))]
    (exported,) = lab.asset("files").path.rglob("*.parquet")
    assert lab.asset("raw").arrow().to_pylist() == rows
    assert list(lab.asset("raw").dataset()) == rows
    assert lab.project.sql("select a from p.raw").to_pylist() == rows
    assert pq.read_table(exported).to_pylist() == rows
    with pytest.raises(SeqassetsError, match="nested deeper than the limit"):
        read(lab.write("b.jsonl", nested(objects + 1, arrays)))


@pytest.mark.slow
def test_small_files_that_would_take_gigabytes_are_refused(tmp_path):
    crowd = "[" + "{}," * 20_000_000 + "[]]"
    wide = json.dumps({f"k{n}": n for n in range(1_800)})
    sparse = "".join(f'{{"k{n % 1_800}":1}}\n' for n in range(300_000))
    many, empty = "limit of 4,000,000 arrays and objects", "limit of 50,000,000 cells"
    cases = {
        "line.jsonl": ('{"a":[]}\n' * 99 + f'{{"a":{crowd}}}', f"line 100 starts .*{many}"),
        "item.json": (f'[\n"a",\n{{"a":{crowd}}}]', f"line 3 starts .*{many}"),
        "records.json": (crowd, "limit of 1,000,000 empty records"),
        "sparse.jsonl": (sparse, f"{empty}.* columns:"),
        "sparse.json": ("[" + sparse.replace("\n", ",") + "{}]", empty),
        "early.jsonl": (wide + '\n{"k0":1}' * 400_000, empty),
        "late.jsonl": ('{"k0":1}\n' * 400_000 + wide, empty),
        "items.jsonl": (
            f'{{"a":[{wide}]}}\n' * 64 + f'{{"a":[{"null," * 500_000}null]}}',
            f"{empty}.*types: {{a: string}}",
        ),
    }
    for name, (content, _) in cases.items():
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(content.encode(), 1))
    command = [sys.executable, "-c", CAPPED, *(tmp_path / f"{name}.gz" for name in cases)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[3])
    assert done.returncode == 0, done.stderr
    for message, (name, (_, limit)) in zip(done.stdout.splitlines(), cases.items(), strict=True):
        assert re.match(f"{name}.*{limit}", message)


@pytest.mark.slow
def test_sparse_keys_that_are_left_out_do_not_count(tmp_path):
    content = "".join(f'{{"k{n % 1_800}":{n}}}\n' for n in range(36_000))
    with pytest.raises(SeqassetsError, match="limit of 50,000,000 cells"):
        read(tmp_path / "a.jsonl", content)
    values = read(tmp_path / "a.jsonl", columns=["k7"])["k7"]
    assert values == [n if n % 1_800 == 7 else None for n in range(36_000)]


def test_rows_of_many_cells_come_in_small_chunks(tmp_path, monkeypatch):
    content = "".join(f'{{"k{n % 9}": [{{"j{n % 5}": {n}}}]}}\n{{}}\n' for n in range(90))
    whole = read(tmp_path / "a.jsonl", content)
    monkeypatch.setattr(limits, "CELLS_PER_CHUNK", 30)
    assert read(tmp_path / "a.jsonl") == whole


@pytest.mark.parametrize("form", ["{}", '[\n"a",\n{}\n]'])
def test_only_a_records_own_arrays_and_objects_count(tmp_path, monkeypatch, form):
    monkeypatch.setattr(limits, "_MAX_CONTAINERS", 1_000)
    path, text = tmp_path / "a.json", '\\"[{' * 300_000 + "\\"
    path.write_text(form.format(json.dumps({"text": text, "l": [[]] * 997})))
    assert read(path)["text"][-1] == text
    path.write_text(form.format(json.dumps({"text": text, "l": [[]] * 1_200})))
    with pytest.raises(SeqassetsError, match="limit of 1,000 arrays and objects"):
        read(path)
    assert read(path, max_record_bytes=128 << 20)["l"][-1] == [[]] * 1_200
