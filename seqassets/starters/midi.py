"""A sample of short songs made by seeded code."""

from pathlib import Path

from seqassets.midi.synthetic import synthetic_song

NOTE = (
    "The songs are synthetic. To hear a training row once it is built: "
    "seqassets show midi/batches --midi row.mid"
)

_SONGS = 60


def write_sample(folder: Path) -> None:
    songs = folder / "synthetic_songs"
    songs.mkdir()
    for number in range(_SONGS):
        (songs / f"song_{number:02}.mid").write_bytes(synthetic_song(number))
    # Real collections have copies and strays, so the sample shows what becomes of them.
    (songs / "song_00_copy.MID").write_bytes(synthetic_song(0))
    (songs / "failed_download.mid").write_text("<html>Not found</html>\n")
