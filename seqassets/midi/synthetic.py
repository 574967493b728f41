"""Short songs made by seeded code, for samples that need no download and no licence."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from seqassets.midi.file_bytes import DRUM_CHANNEL, QUARTER, meter_event, midi_file

_EIGHTH = QUARTER // 2
_KICK, _SNARE, _HI_HAT = 36, 38, 42
_SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10))
_PROGRESSIONS = ((0, 4, 5, 3), (0, 5, 3, 4), (0, 3, 0, 4), (5, 3, 0, 4), (0, 5, 1, 4))


class _Note(NamedTuple):
    start: int
    length: int
    pitch: int
    velocity: int


@dataclass(frozen=True)
class _Style:
    tonic: int
    scale: Sequence[int]
    beats: int
    chance: random.Random

    def pitch(self, degree: int) -> int:
        octave, step = divmod(degree, len(self.scale))
        return self.tonic + 12 * octave + self.scale[step]


# Given the degree of a chord's root, the notes of one bar.
_Part = Callable[[_Style, int], Iterator[_Note]]


def synthetic_song(seed: int) -> bytes:
    """A MIDI file of 16 to 32 bars: melody, chords, bass and, most often, drums."""
    chance = random.Random(seed)
    style = _Style(chance.randint(55, 66), chance.choice(_SCALES), chance.choice((3, 4, 4)), chance)
    verse, chorus = chance.sample(_PROGRESSIONS, 2)
    form = chance.choice(((0, 0, 1, 0), (0, 0, 1, 1, 0, 1), (0, 0, 1, 1) * 2))
    band: list[tuple[_Part, int, int]] = [
        (_melody, 0, chance.choice((11, 40, 65, 73))),
        (_chords, 1, chance.choice((0, 4, 24, 48))),
        (_bass, 2, chance.choice((32, 33, 38))),
    ]
    if chance.random() < 0.8:
        band.append((_drums, DRUM_CHANNEL, 0))

    tempo = (60_000_000 // chance.randint(84, 140)).to_bytes(3, "big")
    tracks = [[(0, b"\xff\x51\x03" + tempo), (0, meter_event(style.beats, 4))]]
    for part, channel, program in band:
        sections = [[list(part(style, root)) for root in roots] for roots in (verse, chorus)]
        events = [(0, bytes([0xC0 | channel, program]))]
        for number, bar in enumerate(bar for section in form for bar in sections[section]):
            for note in bar:
                start = number * style.beats * QUARTER + note.start
                velocity = note.velocity + chance.randint(-6, 6)
                events.append((start, bytes([0x90 | channel, note.pitch, velocity])))
                events.append((start + note.length, bytes([0x80 | channel, note.pitch, 0])))
        tracks.append(events)
    return midi_file(tracks)


def _melody(style: _Style, root: int) -> Iterator[_Note]:
    degree = root + style.chance.choice((2, 4, 7))
    start, end = 0, style.beats * QUARTER
    while start < end:
        length = min(style.chance.choice((1, 1, 2, 2, 3, 4)) * _EIGHTH, end - start)
        yield _Note(start, length, style.pitch(degree), 96)
        degree += style.chance.choice((-2, -1, -1, 1, 1, 2))
        start += length


def _chords(style: _Style, root: int) -> Iterator[_Note]:
    beats = style.chance.choice((1, style.beats))
    for beat in range(0, style.beats, beats):
        for interval in (0, 2, 4):
            yield _Note(beat * QUARTER, beats * QUARTER, style.pitch(root + interval - 7), 64)


def _bass(style: _Style, root: int) -> Iterator[_Note]:
    for beat in range(style.beats):
        interval = style.chance.choice((0, 2, 4)) if beat else 0
        yield _Note(beat * QUARTER, QUARTER, style.pitch(root + interval - 14), 84)


def _drums(style: _Style, _root: int) -> Iterator[_Note]:
    for beat in range(style.beats):
        yield _Note(beat * QUARTER, _EIGHTH, _SNARE if beat % 2 else _KICK, 100)
        yield _Note(beat * QUARTER, _EIGHTH, _HI_HAT, 72)
        if style.chance.random() < 0.7:
            yield _Note(beat * QUARTER + _EIGHTH, _EIGHTH, _HI_HAT, 56)
