import pytest

from seqassets.midi.synthetic import synthetic_song
from seqassets_tests.midi.handmade import table_of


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
