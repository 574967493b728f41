"""A project, or a bare store, as Python code sees it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from seqassets.asset import Asset
from seqassets.errors import SeqassetsError, UsageError, suggest
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.document import Document
from seqassets.graph.operation import choose_compute
from seqassets.paths import expand_home
from seqassets.store.layout import Store
from seqassets.store.records import Version
from seqassets.store.snapshot import Snapshot
from seqassets.store.upkeep.leases import hold_for_reading, version_entry
from seqassets.store.versions import Versions

if TYPE_CHECKING:
    import duckdb

    from seqassets.engine.build import Build
    from seqassets.report.page import Report

PROJECT_FILE = "seqassets.yaml"


def open(path: str | os.PathLike[str] = PROJECT_FILE) -> "Project":
    """Open a project by its file or its folder, or a store's folder or URL for reading only.

    >>> seqassets.open("seqassets.yaml").asset("zinc/tokens").dataset("train")
    >>> seqassets.open("s3://lab/store").asset("zinc/tokens").dataset("train")
    """
    store, path = Store.at(path), expand_home(path)
    if store.exists and (store.url or not (path / PROJECT_FILE).exists()):
        store.check_format()
        return Project(store, None)
    if store.url:
        raise UsageError(
            f"There is no store at {store.url}. Check the URL, or set store: to it in a project "
            "file and build."
        )
    graph = AssetGraph.load(path / PROJECT_FILE if path.is_dir() else path)
    return Project(graph.store, graph)


def define(
    pipelines: Mapping[str, Any],
    folder: str | os.PathLike[str] = ".",
    *,
    store: str | os.PathLike[str] = "store",
    compute: Mapping[str, Any] | None = None,
) -> "Project":
    """A project with no file. The arguments hold what the file's keys would, and are checked alike.

    `use` may be a stage's class or `per_row` function itself. Relative paths start at `folder`.

    >>> short = {"use": "filter", "column": "smiles", "max_length": 89}
    >>> seqassets.define({"p": {"source": {"path": "*.csv"}, "stages": {"short": short}}}).build()
    """
    content = _as_written({"pipelines": pipelines, "store": store, "compute": compute or {}})
    graph = AssetGraph.of(Document(content), expand_home(folder).absolute())
    return Project(graph.store, graph)


def _as_written(value: Any) -> Any:
    """A copy, in the types that YAML gives."""
    if isinstance(value, Mapping):
        return {key: _as_written(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_written, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _build_in_dagster(build: "Build", assets: Sequence[str]) -> list[str]:
    from seqassets.defs.run_ranges import runs_to_start

    runs = runs_to_start(build, assets)
    # With nothing due, Dagster is not imported and its instance is not touched.
    if not (first := next(runs, None)):
        return []
    from seqassets.defs.dagster_runs import execute_runs
    from seqassets.defs.instance import open_instance

    with open_instance(build.graph.store) as instance:
        return execute_runs(instance, build, chain([first], runs))


def _done_before_failure(build: "Build") -> dict[str, Any]:
    """The entries of `build --json` for the assets that a failed build published or added to."""
    done = {}
    for asset in build.graph.nodes:
        state = build.states[asset]
        if state.is_published or state.built:
            # An asset that cannot be planned any more must not hide the build's own error.
            with suppress(SeqassetsError, OSError):
                entry = build.result(asset).as_json()
                done[asset] = entry if state.is_published else entry | {"version": None}
    return done


class Project:
    """Builds a project, and opens, queries and traces its assets. `open` or `define` gives one."""

    def __init__(self, store: Store, graph: AssetGraph | None) -> None:
        self._store, self._graph = store, graph

    def __repr__(self) -> str:
        graph = self._graph
        return f"<Project {(graph.path or graph.folder) if graph else self._store.location}>"

    def build(
        self,
        *selection: str,
        workers: int | None = None,
        scheduler: str | None = None,
        shards: Iterable[int] | None = None,
        update: bool = False,
    ) -> dict[str, Any]:
        """Build what is due, in Dagster runs of this process. Gives what `build --json` prints.

        >>> project.build("zinc/tokens", workers=4)["assets"]["zinc/tokens"]["rows"]
        """
        return self._build(selection, workers, scheduler, shards, update, in_dagster=True)

    def _build(
        self,
        selection: Sequence[str] = (),
        workers: int | None = None,
        scheduler: str | None = None,
        shards: Iterable[int] | None = None,
        update: bool = False,
        *,
        in_dagster: bool,
    ) -> dict[str, Any]:
        from seqassets.engine.build import Build
        from seqassets.engine.progress import default_reporter

        # The file may have been edited since it was opened.
        self._graph = graph = self._require_graph().reload()
        self._store, reporter = graph.store, default_reporter()
        compute = choose_compute(graph.compute, workers, scheduler)
        only = shards if shards is None or isinstance(shards, range) else set(shards)
        run_ids: list[str] = []
        with (
            Build(graph, reporter, compute=compute, shards=only) as build,
            reporter.working("Building"),
        ):
            try:
                if in_dagster:
                    run_ids = _build_in_dagster(build, build.select(*selection, update=update))
                results = build.run(*selection, update=update)
            except SeqassetsError as error:
                if done := _done_before_failure(build):
                    left = [asset for asset in graph.select(*selection) if asset not in done]
                    error._build_report = {"assets": done, "not_built": left, "runs": run_ids}
                raise
        assets = {name: result.as_json() for name, result in results.items()}
        return {"assets": assets, "runs": run_ids}

    def asset(self, name: str, *, version: str | None = None, partial: bool = False) -> Asset:
        """The current version of `pipeline/stage`, or an older one.

        With `partial`, and a build running or cut short: the shards that it has finished.

        >>> project.asset("zinc/tokens").arrow("train")
        """
        if partial and version:
            raise UsageError("A version is always whole. Give version or partial, not both.")
        folder = self._graph.folder if self._graph else None
        if partial and (draft := Snapshot.of_draft(self._store, name)):
            return Asset(draft, folder)
        return Asset(Snapshot.of_version(self._store, self._version(name, version)), folder)

    def report(self, *selection: str) -> "Report":
        """A page that shows these pipelines and assets, by default all, from samples of their rows.

        A notebook displays it, and its `write` saves it as one HTML file.

        >>> project.report("zinc").write("zinc.html")
        """
        from seqassets.report.page import Report

        return Report(self._require_graph().reload(), selection)

    def sql(self, query: str, parameters: Any = None) -> pa.Table:
        """Query the catalog and the current rows. `parameters` fill in `?` or `$name`.

        >>> project.sql("select file, line from rejects where reason = ?", ["too_long"])
        """
        from seqassets.catalog.connection import run_query
        from seqassets.catalog.query_outputs import written_paths
        from seqassets.graph.protected_files import refuse_overwriting

        refuse_overwriting(self._graph, self._store, written_paths(query, parameters))
        return run_query(self._store, query, parameters, self._defined_assets(), self._concealed)

    def connect(self) -> "duckdb.DuckDBPyConnection":
        """A DuckDB connection that keeps to the versions current now. It blocks no build.

        >>> project.connect().sql("select count(*) from zinc.tokens").show()
        """
        from seqassets.catalog.connection import open_catalog

        return open_catalog(self._store, self._defined_assets(), self._concealed)

    def trace(
        self,
        name: str,
        *,
        row: int | None = None,
        split: str | None = None,
        version: str | None = None,
        file: str | os.PathLike[str] | None = None,
        line: int | None = None,
    ) -> dict[str, Any]:
        """From an asset's `row` back to its sources, or from a pipeline's `line` to its rows.

        >>> project.trace("zinc/tokens", row=0)["sources"]
        >>> project.trace("zinc", file="data/zinc.csv", line=7)
        """
        from seqassets.catalog.tracing import trace_line, trace_row

        if row is not None and file is None and line is None:
            return trace_row(self._store, self._version(name, version), split, row)
        if line is None or (row, split, version) != (None, None, None):
            raise UsageError("Trace an asset with a row, or a pipeline with a file and a line.")
        pipeline = name.partition("/")[0]
        if pipeline not in (names := [asset.partition("/")[0] for asset in self._asset_names()]):
            raise UsageError(f'There is no pipeline "{pipeline}". {suggest(pipeline, names)}')
        is_defined = self._graph and pipeline in self._graph.pipelines
        assets = list(self._graph.nodes) if self._graph and is_defined else self._asset_names()
        # This holds the pipeline's versions, or says that it has not been built.
        self._version(next(asset for asset in assets if asset.startswith(f"{pipeline}/")))
        folder = self._graph.folder if self._graph else Path.cwd()
        found = trace_line(self._store, pipeline, assets, folder, file, line)
        drops = [(a, drop) for a, own in found["assets"].items() for drop in own["set_aside"]]
        drops += [(drop["asset"], drop) for drop in filter(None, [found["dropped"]])]
        for asset, drop in drops:
            (drop["value"],) = self._concealed(asset, pa.array([drop["value"]], "str")).to_pylist()
        return found

    def diff(
        self,
        name: str,
        other: str | None = None,
        *,
        version: str | None = None,
        against: str | None = None,
        key: str | Sequence[str] = (),
    ) -> dict[str, Any]:
        """How a version of an asset, by default the current, differs from the one before.

        With `other`, a second asset: the rows that only one has, by `key` or else by their source
        lines. `against` is then the version of that one. With only a `key`: the rows that were
        added, removed or changed since the version before.

        >>> project.diff("zinc/raw", "zinc/filtered", key="smiles")
        """
        from seqassets.catalog.compare import compare
        from seqassets.catalog.diff import diff

        new, columns = self._version(name, version), [key] if isinstance(key, str) else list(key)
        if other is not None and other != name:
            return compare(self._store, new, self._version(other, against), columns)
        published = [entry.version for entry in Versions(self._store, name).history()]
        place = len(published) - 1 - published[::-1].index(new.id)
        if against is None and not place:
            raise SeqassetsError(f"{name} has no version before {new.id} to compare it with.")
        old = self._version(name, against or published[place - 1])
        if other or columns:
            return compare(self._store, new, old, columns)
        return diff(self._store, old, new)

    def pin(self, name: str, *, version: str | None = None, remove: bool = False) -> str:
        """Mark a version, by default the current, as one to keep; or unmark it. Gives its id.

        >>> version = project.pin("zinc/embeddings")
        """
        self._require_graph()
        found = self._version(name, version).id
        Versions(self._store, name).set_pinned(found, not remove)
        return found

    def push(
        self,
        name: str,
        destination: str | os.PathLike[str],
        *,
        version: str | None = None,
        dry_run: bool = False,
        replace: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Send a version to a folder or an `s3://`, `gs://` or `hf://datasets/` URL, with its card.

        A destination that holds another asset is refused, unless `replace` is set.
        Gives the names of the files that were `sent`, `kept` and `removed`.

        >>> project.push("zinc/tokens", "s3://lab/zinc-tokens", dry_run=True)["sent"]
        """
        from seqassets.engine.progress import default_reporter
        from seqassets.push.push import Push

        found, address = self._version(name, version), os.fspath(destination)
        options = storage_options or {}
        push = Push(
            self._store, self._graph, found, address, options, default_reporter(), replace=replace
        )
        return push.dry_run() if dry_run else push.run()

    def copy(self, destination: str | os.PathLike[str]) -> dict[str, Any]:
        """Copy the whole store to a folder or an `s3://` or `gs://` URL, with versions and pins.

        Only what the destination lacks is sent. Gives the `files` and `bytes` that were.

        >>> project.copy("s3://lab/store")["versions"]
        """
        from seqassets.engine.progress import default_reporter
        from seqassets.graph.protected_files import refuse_overwriting
        from seqassets.store.upkeep.copying import StoreCopy

        target, reporter = Store.at(destination), default_reporter()
        copy = StoreCopy(self._store, target, reporter.warn)
        if not target.url:
            refuse_overwriting(self._graph, self._store, [target.root], also_new=True)
        with copy, reporter.progress("Copying", copy.size, "bytes") as update:
            return copy.run(update)

    def _require_graph(self) -> AssetGraph:
        if self._graph is None:
            raise UsageError(
                f"{self._store.location} is a store, which opens for reading only. "
                "Open the project file instead."
            )
        return self._graph

    def _concealed(self, asset: str, values: pa.Array) -> pa.Array:
        """What an asset's ledgers quote, less what a later stage such as `mask` hides."""
        from seqassets.graph.concealing import concealer_of

        if not self._graph:
            return values
        return concealer_of(self._graph, asset).of_previews(values).cast(pa.string())

    def _defined_assets(self) -> list[str] | None:
        """Those in the project file, or None for a bare store."""
        return list(self._graph.nodes) if self._graph else None

    def _asset_names(self) -> list[str]:
        """Those in the project file, and then any others that the store still holds."""
        stored = [found.asset for found in Versions.of_all_assets(self._store)]
        return list(dict.fromkeys([*(self._graph.nodes if self._graph else []), *stored]))

    def _version(self, asset: str, version: str | None = None) -> Version:
        if asset not in (names := self._asset_names()):
            raise UsageError(f'There is no asset "{asset}". {suggest(asset, names)}')
        versions = Versions(self._store, asset)
        known = versions.ids()
        if not known:
            raise SeqassetsError(f"{asset} has not been built. Run: seqassets build {asset}")
        if version is not None and version not in known:
            raise UsageError(f'{asset} has no version "{version}". {suggest(version, known)}')
        wanted = version or known[0]
        hold_for_reading(self._store, [version_entry(asset, wanted)])
        if found := versions.get(wanted):
            return found
        if wanted == versions.current_id() or wanted in versions.stored():
            return versions.require(wanted)
        if version is None:  # It was replaced and freed before it could be held.
            return self._version(asset)
        raise SeqassetsError(
            f"Version {version} of {asset} was freed by gc. To keep one, use seqassets pin."
        )
