"""Keeping what a command writes away from the project's own files, its sources and the store."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from seqassets.errors import SeqassetsError, UsageError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import SourceNode, StageNode
from seqassets.paths import expand_home
from seqassets.sources.files.finding import find_files
from seqassets.sources.secrets import scheme_of
from seqassets.stage_api.module_source import MODULES_OF
from seqassets.stage_api.setting_types import Role, settings_in_role
from seqassets.store.layout import PRIVATE, Store
from seqassets.store.versions import Versions

_PROJECT_FILES = ("seqassets.yaml", "seqassets.lock")


def refuse_overwriting(
    graph: AssetGraph | None,
    store: Store,
    paths: Iterable[str | os.PathLike[str]],
    *,
    also_new: bool = False,
) -> None:
    """Raise `UsageError` if writing to one of these paths could damage the project.

    Paths are compared by the file that they lead to, so a link or another spelling changes
    nothing. A folder is refused if it holds such a file. Without a `graph`, only the store and
    the sources that it reads in place are known. With `also_new`, no file may be added to a
    folder that the project reads either, where the next build would take it for input.
    """
    protected = _Protected(graph, store)
    for path in map(expand_home, paths):
        if what := protected.describe(path, also_new):
            raise UsageError(f"Will not write to {path}: it {what}. Name another place.")


def refuse_writing_into_a_store(path: Path) -> None:
    """The same where no project is open, as when one is being made."""
    if _is_in_any_store(path):
        raise UsageError(f"Will not write to {path}: it is inside a store. Name another place.")


class _Protected:
    def __init__(self, graph: AssetGraph | None, store: Store) -> None:
        self._graph, self._store = graph, store

    def describe(self, path: Path, also_new: bool) -> str | None:
        """What stands against writing there, as words that follow "it"."""
        real = _real(path)
        if _is_in_any_store(path) or self._is_in_own_store(real):
            return "is inside the store"
        if real.name in _PROJECT_FILES or _is_project_file(real):
            return "is a project file"
        if not real.exists():
            folder = next((up for up in real.parents if also_new and up in self._inputs), None)
            return f"lies in a folder that is {self._inputs[folder]}" if folder else None
        if self._graph and real.suffix == ".py" and real.is_relative_to(_real(self._graph.folder)):
            return "is a module of the project"
        for own, what in self._inputs.items():
            if own.samefile(real) or own in real.parents:
                return f"is {what}"
            if real in own.parents:
                return f"holds {what}"
        return None

    def _is_in_own_store(self, real: Path) -> bool:
        root, graph = self._store.root, self._graph
        if graph and _real(graph.folder).is_relative_to(root):
            # With `store: .`, the project's own files lie beside the store's folders.
            return any(real.is_relative_to(root / name) for name in graph.pipelines)
        return real.is_relative_to(root)

    @cached_property
    def _inputs(self) -> dict[Path, str]:
        """The files and folders that the project reads, with links followed, and what each is."""
        graph = self._graph
        found = dict.fromkeys(_sources_read_in_place(self._store), "a source")
        found[self._store.private] = "the store"
        if graph:
            own = [graph.path, *(graph.folder / name for name in _PROJECT_FILES)]
            found |= dict.fromkeys(filter(None, own), "a project file")
            for source in graph.sources(graph.nodes):
                found |= dict.fromkeys(_source_files(graph, source), f"a source of {source.asset}")
            for stage in graph.stages(graph.nodes):
                found |= _stage_files(graph, stage)
        return {_real(path): what for path, what in found.items() if path.exists()}


def _source_files(graph: AssetGraph, node: SourceNode) -> Iterator[Path]:
    for entry in node.source.entries():
        if scheme_of(entry.pattern):
            continue
        # A source that cannot be read today must be safe too, so patterns count as they stand.
        pattern = expand_home(entry.pattern)
        matches = glob.glob(str(pattern), root_dir=graph.folder, recursive=True)  # noqa: PTH207
        yield from (graph.folder / name for name in [str(pattern), *matches])
        # Listing adds the targets of links in a folder, and the files beside a matrix.
        with suppress(SeqassetsError):
            alone = node.source.model_copy(update={"path": entry.pattern})
            for file in find_files(alone, graph.folder, node.place, graph.store.root):
                yield from (each.path for each in (file, *file.companions.values()))


def _stage_files(graph: AssetGraph, node: StageNode) -> dict[Path, str]:
    found: dict[Path, str] = {}
    for setting, name in settings_in_role(node.stage, Role.FILE, Role.PRETRAINED).items():
        path = graph.folder / expand_home(name)
        found |= dict.fromkeys([path, *path.rglob("*")], f"read by {node.place}.{setting}")
    for base in type(node.stage).__mro__:
        for module in MODULES_OF.get(base, []):
            if file := getattr(sys.modules.get(module), "__file__", None):
                found[Path(file)] = f"the code of {node.asset}"
    return found


def _sources_read_in_place(store: Store) -> Iterator[Path]:
    for versions in Versions.of_all_assets(store):
        if versions.asset.endswith("/raw") and (version := versions.current()):
            yield from (store.root / s.in_place.path for s in version.shards if s.in_place)


def _is_in_any_store(path: Path) -> bool:
    return any(PRIVATE in _real(each).parts for each in (path, path.parent))


def _is_project_file(path: Path) -> bool:
    """A folder may hold several, each opened with -f."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml") and path.is_file()
    return is_yaml and bool(re.search(rb"(?m)^pipelines\s*:", path.read_bytes()))


def _real(path: Path) -> Path:
    # `Path.resolve` raises at a loop of links, which the write itself reports better.
    return Path(os.path.realpath(path))
