"""The report as a whole: one page, with no script, that asks for nothing outside itself."""

import html
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.protected_files import refuse_overwriting, refuse_writing_into_a_store
from seqassets.paths import expand_home
from seqassets.report.diagram import diagram_of
from seqassets.report.rendering import render
from seqassets.report.sections import Section, sections_of


class Report:
    """A project's data at one moment. `Project.report` gives one, and a notebook displays it."""

    def __init__(self, graph: AssetGraph, selection: Sequence[str]) -> None:
        sections = sections_of(graph, graph.select(*selection))
        pipelines: dict[str, list[Section]] = {name: [] for name in graph.pipelines}
        for section in sections:
            pipelines[section.node.pipeline].append(section)
        self._graph, self._title = graph, graph.folder.resolve().name
        self._content = {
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
            file.write_text(page, encoding="utf-8")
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
        return f'<iframe title="Report" sandbox style="{style}" srcdoc="{page}"></iframe>'


def _is_report(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as handle:
        start = handle.read(2048)
    return start.lstrip().startswith(b"<!doctype html>") and b": seqassets report</title>" in start
