"""Where the graph's boxes and arrows go. Data flows to the right, and each pipeline has a band."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from seqassets.report.sections import Section

_BOX_WIDTH, _BOX_HEIGHT = 164, 46
_COLUMN, _LANE, _MARGIN = 204, 62, 14


class Box(NamedTuple):
    section: Section
    x: int
    y: int
    width: int = _BOX_WIDTH
    height: int = _BOX_HEIGHT


class Diagram(NamedTuple):
    width: int
    height: int
    boxes: list[Box]
    arrows: list[str]
    """As SVG paths."""


def diagram_of(sections: Sequence[Section]) -> Diagram:
    """Every section comes after its inputs."""
    columns: dict[str, int] = {}
    bands = defaultdict(list)
    for section in sections:
        node = section.node
        columns[node.asset] = max((columns[input] + 1 for input in node.inputs), default=0)
        bands[node.pipeline].append(section)

    lanes: dict[str, int] = {}
    taken: set[tuple[int, int]] = set()
    boxes = {}
    for band in bands.values():
        top = max(lanes.values(), default=-1) + 1
        for section in band:
            asset = section.node.asset
            near = [lanes[input] for input in section.node.inputs if lanes.get(input, -1) >= top]
            lane = min(near, default=top)
            while (columns[asset], lane) in taken:
                lane += 1
            taken.add((columns[asset], lane))
            lanes[asset] = lane
            boxes[asset] = Box(section, 1 + columns[asset] * _COLUMN, _MARGIN + lane * _LANE)
    return Diagram(
        max(box.x for box in boxes.values()) + _BOX_WIDTH + 1,
        max(box.y for box in boxes.values()) + _BOX_HEIGHT + _MARGIN,
        list(boxes.values()),
        [_arrow(boxes[input], box) for box in boxes.values() for input in box.section.node.inputs],
    )


def _arrow(start: Box, end: Box) -> str:
    x, y, gap = start.x + _BOX_WIDTH, start.y + _BOX_HEIGHT // 2, _COLUMN - _BOX_WIDTH
    stops = [(end.x, end.y + _BOX_HEIGHT // 2)]
    if end.x - x > gap:
        # An arrow that passes columns runs between two lanes, where no box is.
        between = start.y + (_BOX_HEIGHT + (_LANE if end.y >= start.y else -_LANE)) // 2
        stops = [(x + gap, between), (end.x - gap, between), *stops]
    path = f"M{x} {y}"
    for next_x, next_y in stops:
        middle = (x + next_x) // 2
        path += f"C{middle} {y} {middle} {next_y} {next_x} {next_y}"
        x, y = next_x, next_y
    return path
