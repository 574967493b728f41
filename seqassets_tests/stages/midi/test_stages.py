from collections import defaultdict

import pytest
import torch

from seqassets import SeqassetsError
from seqassets.midi import Encoder, MidiBatches, read_midi
from seqassets.stages.midi import midi_batches, parse_midi
from seqassets_tests.midi.handmade import midi_file, quarters, table_of, with_songs

PARSE = {"use": "parse_midi"}


def test_every_real_file_is_a_piece_or_is_set_aside_under_its_name(lab, data):
    lab.define({"path": str(data / "midi"), "format": "midi"}, pieces=PARSE).build()
    pieces = lab.asset("pieces").arrow()
    assert (lab.version("raw").rows, pieces.num_rows) == (183, 165)
    expected = table_of(*pieces["music"].to_pylist())
    assert pieces.select(expected.column_names) == expected
    query = "select parse_filename(file), reason from rejects where reason != 'no notes'"
    assert dict(zip(*lab.project.sql(query).to_pydict().values(), strict=True)) == {
        "test-2-tracks-type-2.mid": "type 2 (independent sequences)",
        "test-empty-file.mid": "empty file",
        "test-not-a-midi-file.mid": "not MIDI",
        "smpte-25fps-40.mid": "SMPTE division (no bars)",
    }
    files = pieces["music"].to_pylist()
    assert pieces["warnings"].to_pylist() == [read_midi(file).warnings for file in files]
    assert lab.version("pieces").counts["flawed"] == 11


@pytest.mark.parametrize(
    ("flawed", "pitches", "warnings"),
    [("warn", [50, 51, 52, 53], 1), ("keep", [50, 51, 52, 53], 0), ("drop", [51, 53], 0)],
)
@pytest.mark.parametrize("shard_rows", [1, 100])
def test_flawed_pieces_are_told_of_until_that_is_settled(
    lab, flawed, pitches, warnings, shard_rows
):
    flute = bytes.fromhex("00 c049")
    files = [midi_file(flute * (n % 2 == 0), quarters([n])) for n in range(50, 54)]
    with_songs(lab, [b"junk", *files]).define(
        {"path": "songs", "shard_rows": shard_rows},
        pieces=PARSE | {"flawed": flawed, "as_midigpt": True},
        sound={"use": "filter", "where": "len(warnings) = 0"},
    ).build(workers=1)
    assert [notes[0]["pitch"] for notes in lab.column("pieces", "notes")] == pitches
    assert lab.column("pieces", "music") == [files[pitch - 50] for pitch in pitches]
    assert lab.version("pieces").set_aside.get("flawed", 0) == 4 - len(pitches)
    assert lab.column("sound", "music") == files[1::2]
    assert sum("instrument" in line and "flawed: keep" in line for line in lab.said) == warnings


def test_copies_of_a_song_stay_in_one_split(lab):
    tunes = [range(40 + n, 56 + n) for n in range(30)]
    files = [midi_file(quarters(tune)) for tune in tunes]
    files += [
        midi_file(quarters(tune, 480, channel=3, velocity=50), division=480) for tune in tunes
    ]
    split = {"use": "split", "splits": {"train": 0.5, "test": 0.5}, "group_by": "notes_hash"}
    with_songs(lab, files).define({"path": "songs", "shard_rows": 25}, pieces=PARSE, splits=split)
    lab.build()
    homes = defaultdict(list)
    for name in ("train", "test"):
        for notes in lab.column("splits", "notes", name):
            homes[notes[0]["pitch"]].append(name)
    assert len(homes) == 30
    assert set(map(tuple, homes.values())) == {("train", "train"), ("test", "test")}


@pytest.mark.parametrize(
    "settings",
    [
        {"seed": 3, "accum_steps": 2, "pad_value": -(1 << 40)},
        {"encoder": "prism", "num_bars": [4, 8], "max_length": 500, "arch": "bert"},
        {"expressive": True, "arch": "xl", "max_length": 900},
    ],
)
def test_stored_batches_equal_live_ones(lab, songs, settings):
    settings = {"batch_size": 4, "batches_per_epoch": 5, **settings}
    with_songs(lab, songs).define(
        {"path": "songs", "shard_rows": 10},
        pieces=PARSE,
        splits={"use": "split", "splits": {"train": 0.7, "valid": 0.3}},
        batches={"use": "midi_batches", **settings},
    ).build()
    assert all(shard.manifest.parts for shard in lab.version("batches").shards)
    for split in ("train", "valid"):
        live = MidiBatches(lab.asset("splits"), split, **settings)
        assert lab.asset("batches").vocab_size == live.encoder.vocab_size
        stored = lab.asset("batches").arrow(split).to_pylist()
        assert {row["batch"] for row in stored} == set(range(5))
        for step, batch in enumerate(live):
            rows = [row for row in stored if row["batch"] == step]
            assert rows[0].keys() == {*batch, "length", "batch", "windows"}
            for name, tensor in batch.items():
                assert [row[name] for row in rows] == tensor.tolist()
            assert [row["windows"] for row in rows] == live.windows(step)


def test_the_general_loader_gives_the_stored_batches_back(corpus):
    live = MidiBatches(corpus.asset("splits"), batch_size=8, batches_per_epoch=5)
    stored = corpus.asset("batches").loader(batch_size=8, shuffle=False)
    for ours, theirs in zip(stored, live, strict=True):
        torch.testing.assert_close(ours, theirs)


def test_rows_are_the_same_for_any_shards_and_blocks(lab, songs, monkeypatch):
    stages = {"pieces": PARSE, "batches": {"use": "midi_batches", "batches": {"train": 3}}}
    with_songs(lab, [b"junk", *songs]).define("songs", **stages).build()
    expected = [lab.asset(name).arrow() for name in stages]
    monkeypatch.setattr(parse_midi.ParseMidi, "batch_rows", 1)
    for module in (parse_midi, midi_batches):
        monkeypatch.setattr(module, "BATCH_BYTES", 1)
    lab.define({"path": "songs", "shard_rows": 4}, **stages).build(workers=1)
    assert [lab.asset(name).arrow() for name in stages] == expected


def test_trace_leads_to_the_file_that_gives_the_row(corpus):
    row = corpus.asset("batches").arrow("valid").to_pylist()[11]
    (source,) = corpus.json("trace", "p/batches", "--split", "valid", "--row", 11)["sources"]
    (window,) = row["windows"]
    infill = [(n, b) for n, bits in enumerate(window["infill"]) for b in range(4) if bits >> b & 1]
    piece = read_midi(corpus.folder / source["file"])
    ids = Encoder().encode(piece, window["start_bar"], window["num_bars"], window["tracks"], infill)
    assert row["input_ids"][: row["length"]] == ids


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"input": "raw"}, 'needs the column "notes" as parse_midi writes it'),
        ({"batches": {"trian": 1}}, 'no split "trian". Did you mean "train"'),
        ({"batches": {"test": 1}}, 'split "test" has no pieces'),
        ({"batches": {"train": 0}}, r"batches\.train"),
        ({"min_tracks": 9}, "Lower min_tracks to 4"),
        ({"num_bars": 12}, "no token for num_bars: 12"),
    ],
)
def test_mistakes_are_explained(lab, songs, settings, message):
    with_songs(lab, songs[:4]).define(
        "songs",
        pieces=PARSE,
        splits={"use": "split", "method": "order", "splits": {"train": 3, "test": 1}},
        kept={"use": "filter", "where": "false", "only_splits": ["test"]},
        batches={"use": "midi_batches", **settings},
    )
    with pytest.raises(SeqassetsError, match=message):
        lab.build()
