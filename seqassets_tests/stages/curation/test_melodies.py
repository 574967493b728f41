"""The measure `notes`, on real songs and the copies that symusic saves of them."""

import shutil
from collections import defaultdict
from zipfile import ZipFile

from symusic import Score, Track

from seqassets_tests.engine.checks.test_leakage import leakage

PARSE = {"use": "parse_midi", "drop": ["music"], "flawed": "keep"}
STAGE = {"use": "near_dedupe", "column": "notes"}
SPLIT = {"use": "split", "method": "balanced", "splits": {"train": 0.7, "test": 0.3}}


def transposed(song):
    for track in song.tracks:
        if not track.is_drum:
            track.shift_pitch(-2 if min(n.pitch for n in track.notes) > 1 else 0, inplace=True)
    return song


def retimed(song):
    """Half as long again, after some silence, and at a coarse resolution."""
    song.ticks_per_quarter = song.ticks_per_quarter * 2 // 3
    return song.shift_time(700).resample(96, min_dur=1)


def merged(song):
    """On one piano, after the drums."""
    piano = Track()
    for track in song.tracks:
        if not track.is_drum:
            piano.notes.extend(track.notes)
    piano.notes.sort()
    song.tracks = [*(track for track in song.tracks if track.is_drum), piano]
    return song


def write_songs(lab, paths):
    with ZipFile(lab.folder / "songs.zip", "w") as archive:
        for path in sorted(paths):
            archive.write(path, f"{path.stem}/original.mid")
            for edit in (transposed, retimed, merged):
                song = Score(path)
                song.tracks = [track for track in song.tracks if len(track.notes)]
                archive.writestr(f"{path.stem}/{edit.__name__}.mid", edit(song).dumps_midi())


def source(**settings):
    return {"path": "songs.zip", "format": "midi"} | settings


def test_copies_of_real_songs_share_a_cluster_and_different_songs_do_not(lab, data):
    paths = [
        path for own in ("openmsx", "simutrans") for path in (data / "midi" / own).glob("*.mid")
    ]
    write_songs(lab, paths)
    lab.define(source(), pieces=PARSE, songs=STAGE | {"action": "mark"}).build(workers=1)
    clusters = defaultdict(list)
    for file, cluster in zip(*(lab.column("songs", n) for n in ("member", "cluster")), strict=True):
        clusters[cluster].append(file.split("/")[-2])
    assert sorted(clusters.values()) == sorted([path.stem] * 4 for path in paths)


def test_the_leakage_check_finds_a_copy_and_shards_change_nothing(lab, data):
    write_songs(lab, sorted((data / "midi/openmsx").glob("c*.mid")))
    stages = {
        "pieces": PARSE,
        "songs": STAGE | {"action": "mark"},
        "honest": SPLIT | {"group_by": "cluster"},
        "naive": SPLIT | {"input": "songs", "group_by": "member", "checks": {"leakage": "warn"}},
        "distinct": STAGE | {"input": "pieces"},
    }
    found = []
    for shard_rows in (100, 3):
        shutil.rmtree(lab.store, ignore_errors=True)
        lab.define(source(shard_rows=shard_rows), **stages).build(workers=1)
        found.append([lab.column("songs", "cluster"), lab.column("distinct", "member")])
    assert found[0] == found[1] and len(found[0][1]) == len(set(found[0][0])) == 5
    honest, naive = leakage(lab, "honest"), leakage(lab, "naive")
    assert honest.passed and "intervals" in honest.message
    assert not naive.passed and "1.00" in naive.message
