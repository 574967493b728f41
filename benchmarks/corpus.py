"""Generated input of any size: cells like Genecorpus-30M's, and English that does not repeat."""

import gzip
import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import harness
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

QUANTILES = [0, 0.155, 0.307, 0.396, 0.445, 0.5, 0.6, 0.7, 0.8, 0.9, 0.931, 1]
LENGTHS = [7, 48, 89, 129, 170, 234, 420, 770, 1140, 1730, 2048, 2048]
VOCABULARY = 25_426
BATCH_ROWS = 1000
RUN_WORDS = 3


def write_corpus(folder: Path, rows: int, seed: int = 0) -> int:
    """Write one Arrow stream in a `save_to_disk` folder, and give its size."""
    random = np.random.default_rng(seed)
    schema = pa.schema({"input_ids": pa.list_(pa.int16()), "length": pa.int16()})
    folder.mkdir(parents=True)
    with pa.ipc.new_stream(str(folder / "dataset.arrow"), schema) as stream:
        for start in range(0, rows, BATCH_ROWS):
            draws = random.random(min(BATCH_ROWS, rows - start))
            lengths = np.interp(draws, QUANTILES, LENGTHS).astype(np.int16)
            offsets = np.append(0, lengths.cumsum()).astype(np.int32)
            ids = random.integers(2, VOCABULARY, offsets[-1], np.int16)
            stream.write_batch(
                pa.record_batch([pa.ListArray.from_arrays(offsets, ids), lengths], schema)
            )
    unset = dict.fromkeys(["_format_columns", "_format_type", "_split"])
    state = {
        "_data_files": [{"filename": "dataset.arrow"}],
        "_fingerprint": "0" * 16,
        "_format_kwargs": {},
        "_output_all_columns": False,
    }
    (folder / "state.json").write_text(json.dumps(state | unset))
    (folder / "dataset_info.json").write_text("{}")
    return (folder / "dataset.arrow").stat().st_size


def english(
    size: int, seed: int = 0, words: int = 700, *, escaped: bool = False
) -> Iterator[pa.StringArray]:
    """Batches of new documents, of `size` bytes in all and of about `words` words each.

    A document starts at a paragraph of a real novel or web page. After every three words it jumps
    to another place in the same source that has the same word, and it stops at a sentence's end.
    So words, punctuation and paragraphs are as frequent as in real text, but no passage repeats.
    With `escaped`, the text is ready to stand between the quotes of a JSON string.
    """
    source, random = _real_text(), np.random.default_rng(seed)
    while size > 0:
        documents = source.walk(random, min(BATCH_ROWS, size // words + 1), words, escaped)
        ends = np.cumsum(pc.binary_length(documents))
        yield documents[: np.searchsorted(ends, size) + 1]
        size -= int(ends[-1])


def write_english(folder: Path, size: int, files: int = 1, seed: int = 0) -> list[Path]:
    """Write `english` as equal JSON Lines files, whose rows have an `id` and a `text`."""
    folder.mkdir(parents=True, exist_ok=True)
    paths, rows = [folder / f"{number:04d}.jsonl" for number in range(files)], 0
    for number, path in enumerate(paths):
        with path.open("wb") as file:
            for texts in english(size // files, seed * files + number, escaped=True):
                ids = pa.arange(rows, rows := rows + len(texts)).cast(pa.string())
                lines = pc.binary_join_element_wise(
                    '{"id": ', ids, ', "text": "', texts, '"}\n', ""
                )
                file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
    return paths


def write_molecules(folder: Path, rows: int, seed: int = 0, file_rows: int = 1_000_000) -> None:
    """CSV files with an `id` and a `smiles`, which is a real molecule and the start of another.

    Pairs are drawn from five times as many as there are rows, so about 9% are repeats.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lines = harness.real_data("molecules/rdkit/wehi_mols.csv").read_text().splitlines()
    real = pa.array(sorted({line.split(",")[0].strip('"') for line in lines}))
    random = np.random.default_rng(seed)
    for start in range(0, rows, file_rows):
        drawn = random.integers(5 * rows, size=min(file_rows, rows - start))
        ends = pc.utf8_slice_codeunits(real.take(drawn // len(real) % len(real)), 0, 12)
        tags = pa.array(drawn // len(real)).cast(pa.string())
        smiles = pc.binary_join_element_wise(real.take(drawn % len(real)), ".", ends, tags, "")
        numbers = pa.array(np.arange(len(drawn)) + start + (seed + 1) * 10**9).cast(pa.string())
        table = pa.table({"id": pc.binary_join_element_wise("M", numbers, ""), "smiles": smiles})
        options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
        pyarrow.csv.write_csv(table, folder / f"{seed}-{start // file_rows:04d}.csv", options)


class _RealText:
    """The words of all sources, end to end. Each word has the space or line break after it."""

    def __init__(self, sources: list[str]) -> None:
        marked = [text.replace(" ", " \0").replace("\n", "\n\0")[:-1] for text in sources]
        split = pc.split_pattern(pa.array(marked), "\0")
        encoded = split.flatten().dictionary_encode()
        self.words, self._ids = encoded.dictionary, encoded.indices.to_numpy()
        self.escaped_words = pa.array(
            json.dumps(word, ensure_ascii=False)[1:-1] for word in self.words.to_pylist()
        )
        self._ends_sentence = np.asarray(pc.match_substring_regex(self.words, r"[.!?]\W*\s$"))
        self._paragraphs = np.flatnonzero(np.asarray(pc.ends_with(self.words, "\n"))[self._ids])
        # The places of one word in one source are neighbours in `_places`.
        keys = pc.list_parent_indices(split).to_numpy() * len(self.words) + self._ids
        self._places = np.argsort(keys, kind="stable").astype(np.int32)
        _, firsts, counts = np.unique(keys[self._places], return_index=True, return_counts=True)
        self._same_word = np.empty((len(keys), 2), np.int32)
        self._same_word[self._places] = np.stack([firsts, counts], axis=1).repeat(counts, axis=0)

    def walk(self, random: np.random.Generator, count: int, words: int, escaped: bool) -> pa.Array:
        at = random.choice(self._paragraphs, count)
        runs = np.empty((count, 2 * words // RUN_WORDS + 1), np.int32)
        for step in range(runs.shape[1]):
            runs[:, step] = at
            first, choices = self._same_word.take(at + RUN_WORDS, axis=0, mode="wrap").T
            at = self._places[first + (random.random(count) * choices).astype(np.int32)]
        places = (runs[:, :, None] + np.arange(1, RUN_WORDS + 1, dtype=np.int32)).reshape(count, -1)
        ids, numbers = self._ids.take(places, mode="wrap"), np.arange(places.shape[1])
        least = random.integers(words // 8, 15 * words // 8 + 1, (count, 1))
        may_stop = self._ends_sentence[ids] & (numbers >= least)
        may_stop[:, -1] = True
        lengths = may_stop.argmax(axis=1) + 1
        chosen = (self.escaped_words if escaped else self.words).take(
            ids[numbers < lengths[:, None]]
        )
        _, offsets, text = chosen.buffers()
        starts = np.frombuffer(offsets, np.int32)[np.append(0, lengths.cumsum())]
        return pa.StringArray.from_buffers(count, pa.py_buffer(starts), text)


@cache
def _real_text() -> _RealText:
    sources = []
    for path in sorted(harness.real_data("text/novels").glob("*_*.txt.gz")):
        paragraphs = re.split(r"\n\s*\n", gzip.decompress(path.read_bytes()).decode("utf-8-sig"))
        sources.append(paragraphs)
    with gzip.open(harness.real_data("text/web/pages.jsonl.gz")) as file:
        pages = {page["page"]: page["text"] for page in map(json.loads, file)}
    sources.append([line for text in pages.values() for line in text.splitlines()])
    return _RealText(
        ["".join(f"{' '.join(words)}\n" for words in map(str.split, s) if words) for s in sources]
    )
