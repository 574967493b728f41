import json

import pyarrow as pa
import pytest

from seqassets.errors import SeqassetsError, UsageError
from seqassets.midi.columns import parse_jagged_records
from seqassets.midi.jagged import SPLITS, read_jagged
from seqassets.midi.sampler import Sampler
from seqassets.midi.settings import SamplingSettings
from seqassets_tests.midi.handmade import (
    jagged_header,
    jagged_record,
    message,
    table_of,
    timings,
)

BAR = [(0, 80, 60, 0), (12, 0, 60, 0)]
RECORD = jagged_record([BAR] * 4)


def parse(*records):
    return parse_jagged_records(pa.array(records, pa.binary()))


def load(data, name, split=None):
    records = read_jagged(data / "midi/jagged" / f"{name}.arr")
    parsed = parse(*(record.content for record in records if split in (None, record.split)))
    assert not parsed.rejects
    assert not parsed.warnings
    return pa.table(parsed.pieces)


@pytest.mark.parametrize("name", ["plain", "microtiming"])
def test_real_corpora_match_their_facts(data, name):
    expected = json.loads((data / "midi/jagged" / f"{name}.expected.json").read_text())
    records = read_jagged(data / "midi/jagged" / f"{name}.arr")
    for facts, record, row in zip(expected, records, load(data, name).to_pylist(), strict=True):
        assert (record.split, len(record.content)) == (SPLITS[facts["split"]], facts["src_size"])
        assert (len(row["bars"]), 2 * len(row["notes"])) == (facts["bars"], facts["events"])
        meters = {(bar["numerator"], bar["denominator"], bar["steps"] // 12) for bar in row["bars"]}
        assert sorted(map(list, meters)) == facts["beat_lengths"]
        firsts = row["cells"][:: facts["bars"]]
        assert facts["tracks"] == [
            {"instrument": track["instrument"], "type": 10 + track["is_drum"], "onsets": end - at}
            for track, at, end in zip(row["tracks"], firsts[:-1], firsts[1:], strict=True)
        ]
        # The facts count early ends too, whose deltas no encoder uses.
        assert sum(note["residual"] < 0 for note in row["notes"]) <= facts["negative_deltas"]


def test_microtiming_gives_back_the_onsets_of_the_source_file(data):
    def onsets(pieces, index):
        notes = pieces.to_pylist()[index]["notes"]
        return sorted(round(note["onset"] + note["residual"] / 480) % 1440 for note in notes)

    source = onsets(table_of((data / "midi/music21/test09.mid").read_bytes()), 0)
    assert onsets(load(data, "microtiming"), 2) == pytest.approx(source, abs=1)
    assert onsets(load(data, "plain"), 2) != pytest.approx(source, abs=1)


@pytest.mark.parametrize("split", SPLITS)
def test_real_corpora_yield_batches_that_differ_only_in_microtiming(data, split):
    def ids(name, encoder):
        settings = SamplingSettings(encoder=encoder, min_tracks=1 if split == "test" else 2)
        sampler = Sampler(load(data, name, split), settings, split=split)
        return sampler.draw(0, range(32)).arrays()["input_ids"].tolist()

    assert ids("plain", "yellow") == ids("microtiming", "yellow")
    is_on_the_grid = split == "valid"  # its one piece has no onset between steps
    assert (ids("plain", "expressive") == ids("microtiming", "expressive")) == is_on_the_grid


def test_a_split_of_solos_names_the_setting_to_relax(data):
    with pytest.raises(UsageError, match="Lower min_tracks to 1"):
        Sampler(load(data, "plain", "test"), SamplingSettings(), split="test")


@pytest.mark.parametrize("packed", [False, True])
def test_notes_pair_across_bars_whose_length_is_their_meters(packed):
    first = [(0, 80, 60, 0), (3, 70, 62, -8), (21, 0, 62, 0)]
    second = [(6, 90, 60, 0), (6, 0, 60, 0), (9, 0, 60, 0)]
    record = jagged_record([first, second], [[], []], signature=(7, 16), kind=11, packed=packed)
    (row,) = parse(record).pieces.to_pylist()
    assert timings(row) == [(0, 27 * 40, 60), (120, 18 * 40, 62), (240, 120, 60)]
    assert [note["residual"] for note in row["notes"]] == [0, -2 * 480, 0]
    assert row["tracks"] == [{"instrument": 40, "is_drum": 1}]


def test_another_resolution_is_rescaled():
    (row,) = parse(
        jagged_record([[(6, 80, 60, 0), (30, 0, 60, 0)]], resolution=24)
    ).pieces.to_pylist()
    assert timings(row) == [(120, 480, 60)]


def test_dropped_notes_are_reported():
    parsed = parse(jagged_record([[*BAR, (5, 80, 61, 0), (48, 80, 62, 0), (50, 0, 62, 0)]]))
    assert timings(parsed.pieces.to_pylist()[0]) == [(0, 480, 60)]
    assert len(parsed.warnings) == 2


BAD_RECORDS = {
    "not a valid protobuf message": RECORD[:20],
    "no resolution": jagged_record([BAR], resolution=0),
    "a value is out of range": jagged_record([[(0, 80, 128, 0)]]),
    "a bar has no valid meter": jagged_record([BAR], signature=(4, 0)),
    "tracks differ in length": jagged_record([BAR], [BAR, BAR]),
    "a bar lists an event that is not there": message((1, message((1, message((1, 7))))), (3, 12)),
    "no notes": jagged_record([[]]),
}


@pytest.mark.parametrize("reason", BAD_RECORDS)
def test_bad_records_are_set_aside(reason):
    parsed = parse(RECORD, BAD_RECORDS[reason], RECORD)
    assert (parsed.rejects, parsed.rows.tolist()) == ([(1, reason)], [0, 2])


def test_a_damaged_entry_spoils_no_other(tmp_path):
    block = pa.compress(RECORD, "lz4_raw", asbytes=True)
    end, size, wrong = len(block), len(RECORD), "not an LZ4 block of the stated size"
    problems = {
        (0, 0, end, size): None,
        (0, 0, end, size - 1): wrong,
        (0, 0, end, size + 9): wrong,
        (0, end, end + 9, size): wrong,
        (1, 0, end, 2**60): "too large",
        (1, 0, 2**63, size): "outside the .arr file",
        (1, end, 0, size): "outside the .arr file",
        (2, 0, end, size): None,
    }
    (tmp_path / "x.arr").write_bytes(block + b"\xff" * 20)
    (tmp_path / "x.arr.header").write_bytes(jagged_header(problems))
    assert list(read_jagged(tmp_path / "x.arr")) == [
        (SPLITS[split], number, b"" if problem else RECORD, problem, max(0, stop - start))
        for number, ((split, start, stop, _), problem) in enumerate(problems.items(), 1)
    ]


def test_a_missing_or_foreign_header_is_named(tmp_path):
    (tmp_path / "x.arr").touch()
    with pytest.raises(SeqassetsError, match=r"x\.arr\.header: No such file"):
        list(read_jagged(tmp_path / "x.arr"))
    (tmp_path / "x.arr.header").write_text("<html>")
    with pytest.raises(SeqassetsError, match="no Jagged header"):
        list(read_jagged(tmp_path / "x.arr"))
