"""The report as a whole: one page that asks for nothing outside itself."""

import base64
import hashlib
import html
import os
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.protected_files import refuse_overwriting, refuse_writing_into_a_store
from seqassets.paths import expand_home
from seqassets.report.lookup import MOST_RECORDS
from seqassets.report.rendering import render
from seqassets.report.sections import Section, sections_of

_FRAME = 'title="Report" sandbox="allow-scripts"'
_BOX_WIDTH, _BOX_HEIGHT = 164, 46
_COLUMN, _LANE, _MARGIN = 204, 62, 14


class Report:
    """A project's data at one moment. `Project.report` gives one, and a notebook displays it."""

    def __init__(self, graph: AssetGraph, selection: Sequence[str]) -> None:
        sections = sections_of(graph, graph.select(*selection))
        pipelines: dict[str, list[Section]] = {name: [] for name in graph.pipelines}
        for section in sections:
            pipelines[section.node.pipeline].append(section)
        self._graph, self._title = graph, graph.folder.resolve().name
        script = files(__package__).joinpath("templates/report.js").read_text(encoding="utf-8")
        self._content = {
            "script": script,
            # The page's policy lets no other script run.
            "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            "most_records": MOST_RECORDS,
            "title": self._title,
            "written": datetime.now(UTC),
            "sections": sections,
            "pipelines": {name: own for name, own in pipelines.items() if own},
            "diagram": diagram_of(sections),
        }

    def __repr__(self) -> str:
        return f"<Report {self._title}>"

    @property
    def html(self) -> str:
        """The whole page."""
        return render("page.html", **self._content, is_framed=False)

    def write(self, path: str | os.PathLike[str] = "report.html") -> Path:
        """Save the page as a file, and give its path. It refuses a file that the project needs."""
        file, page = expand_home(path), self.html
        try:
            if _is_report(file):
                # An earlier report may be replaced, even in a folder that a source reads.
                refuse_writing_into_a_store(file)
            else:
                refuse_overwriting(self._graph, self._graph.store, [file])
            file.write_text(page, encoding="utf-8", newline="")
        except OSError as error:
            raise SeqassetsError(
                f"Cannot write {file}: {error.strerror}. Name a file in a folder that exists and "
                "that you may write to."
            ) from error
        return file

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and the notebook's apart.
        page = html.escape(render("page.html", **self._content, is_framed=True))
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe {_FRAME} style="{style}" srcdoc="{page}"></iframe>'


def _is_report(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as handle:
        start = handle.read(2048)
    return start.lstrip().startswith(b"<!doctype html>") and b": seqassets report</title>" in start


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
    """Data flows to the right, and each pipeline has a band. Sections follow their inputs."""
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
