"""A musician can read a MIDI asset, in the UI and in `show`."""

import pytest
from playwright.sync_api import expect

from seqassets.catalog.instruments import PROGRAMS
from seqassets_tests.defs.servers import graphql, ui
from seqassets_tests.lab import wait_until
from seqassets_tests.midi.handmade import meter, midi_file, play

VIOLIN = bytes([0, 0xC0, 40])
TUNE = [(0, 96, 64), (0, 96, 60), (96, 96, 70), (576, 96, 72)]
WALTZ = midi_file(meter(3, 4), play([(48, 24, 36)], channel=9), VIOLIN + play(TUNE))
OPENING = "Violin, from bar 1: C4+E4 Bb4 | rest | C5"
SUMMARY = "3 bars, 5 notes in 3/4: Drums (1), Violin (4)"


@pytest.fixture
def songs(lab):
    """A file that is not MIDI lies between two that are."""
    for name, content in {"a": WALTZ, "b": b"ID3", "c": WALTZ}.items():
        lab.write(f"songs/{name}.mid", content)
    return lab.define({"path": "songs", "format": "midi"}, pieces={"use": "parse_midi"})


@pytest.mark.slow
def test_the_preview_names_instruments_meters_and_notes(songs, page):
    songs.run("build")
    with ui(songs) as (port, _):
        wait_until(lambda: (graphql(port, "{ assetNodes { id } }") or {}).get("assetNodes"))
        for asset, other in (("raw", "No notes can be read"), ("pieces", "3 of 3/4")):
            page.goto(f"http://127.0.0.1:{port}/assets/p/{asset}")
            preview = page.get_by_role("row", name="preview")
            # Dagster shows short Markdown in place, and the rest behind a link.
            if "Show Markdown" in preview.inner_text():
                preview.get_by_text("Show Markdown").click()
                preview = page.get_by_role("dialog")
            for text in (OPENING, SUMMARY, other):
                expect(preview).to_contain_text(text, timeout=60_000)
            assert "onset" not in preview.inner_text()
            page.reload()
            page.get_by_role("row", name="piano roll").get_by_text("Markdown").click()
            expect(page.get_by_role("img", name="piano roll")).to_be_visible(timeout=60_000)


def test_show_has_words_and_its_json_keeps_the_numbers(songs):
    songs.build()
    for asset in ("p/raw", "p/pieces"):
        rows = songs.run("show", asset).stdout.partition("Row 0")[2]
        assert OPENING in rows and SUMMARY in rows and "onset" not in rows
    assert songs.json("show", "p/pieces")["first_rows"][0]["notes"][0]["pitch"] == 36


def test_programs_have_their_general_midi_names():
    families = "Piano Celesta Organ Guitar Bass Violin Ensemble Trumpet Sax Piccolo Lead Pad Rain"
    words = [*families.split(), "Sitar", "Bell", "Fret"]
    assert all(word in name for word, name in zip(words, PROGRAMS[::8], strict=True))
    assert PROGRAMS[127:] == ["Gunshot"]
