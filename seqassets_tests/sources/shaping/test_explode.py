import json

import pytest

from seqassets.errors import SeqassetsError
from seqassets.sources.files.finding import find_files
from seqassets.sources.reading import read_file
from seqassets.sources.settings import Source
from seqassets.sources.shaping import explode
from seqassets_tests.sources.reading import read


def test_small_chunks_give_the_same_rows(tmp_path, monkeypatch):
    lines = [json.dumps({"doc": "d" * n, "n": list(range(n % 7))}) for n in range(60)]
    content = "\n".join([*lines[:30], "{broken", *lines[30:]])
    whole = read(tmp_path / "a.jsonl", content, explode="n")
    assert whole.rows == [{"doc": "d" * n, "n": i} for n in range(60) for i in range(n % 7)]
    monkeypatch.setattr(explode, "_CHUNK_BYTES", 50)
    assert read(tmp_path / "a.jsonl", explode="n") == whole


def test_copies_that_together_overflow_a_column_are_streamed(tmp_path):
    record = json.dumps({"page": "p" * 400_000, "links": list(range(1_900))})
    (tmp_path / "a.jsonl").write_text(f"{record}\n" * 3)
    (file,) = find_files(Source(path="a.jsonl", explode="links"), tmp_path, "source")
    links = []
    for chunk in read_file(file):
        assert chunk.rows.nbytes < 70e6
        links += chunk.rows["links"].to_pylist()
    assert links == list(range(1_900)) * 3


def test_a_record_that_would_be_copied_into_gigabytes_is_refused(tmp_path):
    records = [{"id": 1, "page": "p" * size, "links": [0] * 9_000} for size in (1, 300_000)]
    path = tmp_path / "a.jsonl"
    with pytest.raises(
        SeqassetsError, match=r'line 2: .*limit of 2.2 GB.*"page" out with columns:'
    ):
        read(path, "\n".join(map(json.dumps, records)), explode="links")
    assert len(read(path, explode="links", columns=["id"]).lines) == 18_000
