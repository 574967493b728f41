import gzip
import io
import json
import random
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqassets import SeqassetsError
from seqassets.midi import MidiBatches
from seqassets.midi.jagged import SPLITS
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.reading import read_file
from seqassets.sources.settings import ReadSettings
from seqassets_tests.midi.handmade import jagged_header, jagged_record

PARSE = {"use": "parse_midi"}


def zipped(files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, file in files.items():
            archive.writestr(name, file)
    return content.getvalue()


def tarred(files, compression=""):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, file in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(file)
            archive.addfile(entry, io.BytesIO(file))
    return content.getvalue()


def read(path, content, **settings):
    """The rows by line, and what was set aside."""
    path.write_bytes(content)
    file = SourceFile(path, path.name, "train", ReadSettings(format="midi", **settings))
    rows, skipped = {}, []
    for chunk in read_file(file):
        rows |= dict(zip(chunk.lines.tolist(), chunk.rows.to_pylist(), strict=True))
        skipped += [(record.line, record.reason, record.value) for record in chunk.skipped]
    return rows, skipped


def rejects(lab):
    query = "select file, line, reason, value from rejects order by all"
    return [tuple(row.values()) for row in lab.project.sql(query).to_pylist()]


@pytest.mark.parametrize("source", ["songs", {"path": "songs", "format": "midi"}])
def test_a_folder_gives_every_kind_of_name_and_shares_shards(lab, songs, source):
    for name, song in zip(["a.mid", "b.MIDI", "c/d.Rmi", "e.kar"], songs, strict=False):
        lab.write(f"songs/{name}", song)
    lab.write("songs/f.mid.gz", gzip.compress(songs[4]))
    lab.write("songs/cover.jpg", b"picture")
    assert lab.define(source).build() == {"raw": [0]}
    assert lab.column("raw", "music") == songs[:5]


def test_renaming_a_file_rebuilds_nothing_and_moves_its_trace(lab, songs):
    path = lab.write("songs/a.mid", songs[0])
    lab.define("songs", pieces=PARSE).build()
    path.rename(path.with_name("b.mid"))
    assert not any(lab.build().values())
    assert lab.json("trace", "p/pieces", "--row", 0)["sources"] == [
        {"file": "songs/b.mid", "line": 1}
    ]


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.ZIP", zipped),
        ("zip_without_a_suffix", zipped),
        ("a.tar", tarred),
        ("tar_without_a_suffix", lambda files: tarred(files, "gz")),
        ("a.tgz", lambda files: tarred(files, "gz")),
        ("a.tar.bz2", lambda files: tarred(files, "bz2")),
        ("a.tar.xz", lambda files: tarred(files, "xz")),
    ],
)
def test_every_member_of_an_archive_is_a_row_or_set_aside(tmp_path, songs, name, pack):
    files = {"x/é.MID": songs[0], "x/._é.MID": b"mac", "notes.txt": b"hi", "y.kar": songs[1]}
    rows, skipped = read(tmp_path / name, pack(files))
    assert rows == {
        1: {"member": "x/é.MID", "music": songs[0]},
        4: {"member": "y.kar", "music": songs[1]},
    }
    assert skipped == [(2, "hidden file", "x/._é.MID"), (3, "not named as MIDI", "notes.txt")]


def test_archives_and_loose_files_mix_and_only_a_changed_archive_is_rebuilt(lab, songs):
    lab.write("songs/a.mid", songs[0])
    lab.write("songs/b.zip", zipped({"good.mid": songs[1], "bad.mid": b"x", "more.zip": b""}))
    lab.write("songs/c.tar", tarred({"c.mid": songs[2]}))
    lab.define({"path": "songs", "format": "midi"}, pieces=PARSE).build()
    assert lab.column("pieces", "member") == [None, "good.mid", "c.mid"]
    assert rejects(lab) == [
        ("songs/b.zip", 2, "not MIDI", "bad.mid"),
        ("songs/b.zip", 3, "archive inside an archive", "more.zip"),
    ]
    assert any("songs/b.zip holds other archives" in said for said in lab.said)
    lab.write("songs/c.tar", tarred({"c.mid": songs[3]}))
    assert lab.build() == {"raw": [2], "pieces": [2]}


def test_a_damaged_or_oversized_member_spoils_no_other(tmp_path, songs):
    files = {"a.mid": songs[0], "b.mid": bytes(1 << 20), "c.mid": songs[1]}
    content = zipped(files, zipfile.ZIP_STORED).replace(songs[0][:60], bytes(60))
    rows, skipped = read(tmp_path / "a.zip", content, max_record_bytes=1 << 16)
    assert rows == {3: {"member": "c.mid", "music": songs[1]}}
    assert [(line, reason) for line, reason, _ in skipped] == [(1, "malformed"), (2, "too large")]
    assert "max_record_bytes" in skipped[1][2]


def test_a_loose_file_that_only_looks_compressed_is_set_aside(tmp_path):
    rows, skipped = read(tmp_path / "a.mid", b"\x1f\x8b and no more of that")
    assert (rows, skipped[0][:2]) == ({}, (1, "malformed"))


def claiming(size, kind=tarfile.REGTYPE):
    entry = tarfile.TarInfo("notes.txt")
    entry.size, entry.type = size, kind
    return entry.tobuf(tarfile.GNU_FORMAT)


DAMAGE = {
    "in a file": lambda whole: whole[:1100],
    "between files": lambda whole: whole[:1536],
    "a garbled header": lambda whole: whole[:1536] + b"?" * 512 + whole[2048:],
    "an endless file": lambda whole: claiming(1 << 60) + whole,
    "a negative size": lambda whole: claiming(-512) + whole,
    "an endless name": lambda whole: claiming(1 << 40, tarfile.GNUTYPE_LONGNAME) + bytes(17 << 20),
    "cut while compressed": lambda whole: gzip.compress(whole)[:-12],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_tar_is_an_error_and_not_a_short_corpus(tmp_path, songs, damage):
    whole = tarred({"a.mid": songs[0][:1024], "b.mid": songs[1]})
    with pytest.raises(SeqassetsError, match=r"a\.tar is a cut-off or damaged .* again"):
        read(tmp_path / "a.tar", DAMAGE[damage](whole))


@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar", tarred)])
def test_random_damage_to_an_archive_gives_rows_or_a_clear_error(tmp_path, songs, name, pack):
    whole, chance = pack({f"{n}.mid": songs[n][:200] for n in range(3)}), random.Random(0)
    outcomes = set()
    for _ in range(300):
        content = bytearray(whole)
        for _ in range(3):
            content[chance.randrange(len(content))] = chance.randrange(256)
        try:
            outcomes.add(bool(read(tmp_path / name, content)[0]))
        except SeqassetsError as error:
            outcomes.add(str(error).split()[0])
    assert outcomes - {False} == {True, name}


def test_parquet_keeps_its_other_columns(lab, songs):
    table = pa.table({"md5": ["a", "b", "c"], "music": [songs[0], None, songs[1]]})
    pq.write_table(table, lab.folder / "giga.parquet")
    lab.define({"path": "giga.parquet", "format": "midi"}, pieces=PARSE).build()
    assert lab.column("pieces", "md5") == ["a", "c"]
    assert rejects(lab) == [("giga.parquet", 2, "empty file", None)]


def test_another_column_must_be_named_and_hold_bytes(lab, songs):
    pq.write_table(pa.table({"name": ["a"], "file": songs[:1]}), lab.folder / "a.parquet")
    source = {"path": "a.parquet", "format": "midi"}
    with pytest.raises(SeqassetsError, match=r'no column "music".* name, file\. Set column:'):
        lab.define(source, pieces=PARSE).build()
    with pytest.raises(SeqassetsError, match="holds string, not the bytes of MIDI files"):
        lab.define(source, pieces={**PARSE, "column": "name"}).build()
    lab.define(source, pieces={**PARSE, "column": "file"}).build()
    assert lab.asset("pieces").arrow().num_rows == 1


@pytest.mark.parametrize("name", ["plain", "microtiming"])
def test_a_real_jagged_corpus_keeps_its_splits_and_yields_batches(lab, data, name):
    path = data / "midi/jagged" / f"{name}.arr"
    lab.define(
        {"path": str(path), "format": "jagged"},
        kept={"use": "shuffle", "seed": 0},
        pieces=PARSE,
        batches={"use": "midi_batches", "min_tracks": 1, "batches_per_epoch": 1},
    ).build()
    facts = json.loads(path.with_suffix(".expected.json").read_text())
    assert lab.asset("pieces").splits == list(SPLITS)
    for number, split in enumerate(SPLITS):
        notes = sorted(fact["events"] // 2 for fact in facts if fact["split"] == number)
        assert sorted(map(len, lab.column("pieces", "notes", split))) == notes
        live = next(iter(MidiBatches(lab.asset("pieces"), split, min_tracks=1)))
        assert live["input_ids"].tolist() == lab.column("batches", "input_ids", split)


def test_a_damaged_jagged_record_and_unlisted_bytes_are_reported(lab):
    record = jagged_record([[(0, 80, 60, 0), (12, 0, 60, 0)]] * 4)
    block = pa.compress(record, "lz4_raw", asbytes=True)
    places = [(0, 0, len(block), len(record)), (1, len(block), len(block) + 4, 99)]
    lab.write("corpus/a.arr", block + b"junk" + b"unlisted")
    lab.write("corpus/a.arr.header", jagged_header(places))
    lab.define("corpus", pieces=PARSE).build()
    assert list(map(len, lab.column("pieces", "notes"))) == [4]
    assert [reject[:3] for reject in rejects(lab)] == [
        ("corpus/a.arr", line, "malformed") for line in (2, 3)
    ]
    assert "8 bytes are not listed in the header" in rejects(lab)[1][3]
    assert not any("Passed over" in said for said in lab.said)
