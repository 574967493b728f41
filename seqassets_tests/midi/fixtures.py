import pytest

from seqassets.midi.synthetic import synthetic_song
from seqassets_tests.lab import Lab
from seqassets_tests.midi.handmade import table_of, with_songs


@pytest.fixture(scope="session")
def songs():
    return [synthetic_song(seed) for seed in range(24)]


@pytest.fixture(scope="session")
def pieces(songs):
    return table_of(*songs)


@pytest.fixture(scope="session")
def real_songs(data):
    """The paths of whole songs, as opposed to files that test one feature."""
    folders = ("midigpt-edge", "music21", "openmsx", "simutrans")
    paths = sorted(path for name in folders for path in (data / "midi" / name).glob("*.mid"))
    assert len(paths) == 114
    return [path for path in paths if path.name != "empty.mid"]


@pytest.fixture(scope="session")
def corpus(songs, tmp_path_factory):
    """A built project that no test changes, with `pieces`, `splits` and `batches`."""
    lab = with_songs(Lab(tmp_path_factory.mktemp("corpus")), songs)
    lab.define(
        {"path": "songs", "shard_rows": 10},
        pieces={"use": "parse_midi", "drop": ["music"]},
        splits={"use": "split", "splits": {"train": 0.7, "valid": 0.3}, "group_by": "notes_hash"},
        batches={"use": "midi_batches", "batch_size": 8, "batches": {"train": 5, "valid": 2}},
    ).build()
    return lab
