"""Binding a stage to the files, models and assets that its settings name, and naming the result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from seqassets.engine.planning.pins import Pins
from seqassets.errors import UsageError, suggest
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import StageNode
from seqassets.graph.recorded_settings import fingerprint_settings
from seqassets.paths import expand_home
from seqassets.stage_api.context import Context
from seqassets.stage_api.resources import (
    HashedFile,
    HubResource,
    LocalResource,
    Resource,
    Select,
    file_state,
    list_files,
)
from seqassets.stage_api.setting_types import Role, asset_references, settings_in_role
from seqassets.stage_api.stage import Stage
from seqassets.store.file_names import public_names
from seqassets.store.hashing import checksum, digest
from seqassets.store.layout import Store, cached_record
from seqassets.store.records import Recipe, Record, Version
from seqassets.store.shards.rows import AssetFiles
from seqassets.store.versions import Versions

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def recipe_of(node: StageNode, context: Context) -> Recipe:
    """All that decides a stage's output, apart from its input rows.

    A setting at its default is left out, so a release that adds one rebuilds nothing.
    """
    named = {name: found.identity for name, found in sorted(context.resources.items())}
    return Recipe(
        use=node.use,
        code=node.code,
        settings=fingerprint_settings(node.stage),
        resources=named | {name: _release(name, node, context) for name in node.stage.libraries()},
    )


def _release(library: str, node: StageNode, context: Context) -> str:
    from importlib import metadata

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        # A machine without the library can still go on from what another machine built.
        current = Versions(context.store, node.asset).current()
        return (current.recipe.resources if current else {}).get(library, "not installed")


@dataclass(frozen=True, kw_only=True)
class _AssetResource(LocalResource):
    """A version's public folder, or a file or folder in it. It is checked when a stage asks."""

    versions: Versions
    version_id: str
    name: str
    """Within the folder."""

    def fetch(self, select: Select) -> Path:
        # A worker that reads a bucket has the folder in a place of its own.
        return self.versions.checked_path(self.versions.require(self.version_id), self.name)


class _FileChecksum(Record):
    checksum: str


class ResourceResolver:
    """Turns the names in a stage's settings into resources."""

    def __init__(self, graph: AssetGraph) -> None:
        self._graph, self._store = graph, graph.store
        self._pins = Pins(graph.folder)

    def pin(self, node: StageNode, *, update: bool = False) -> None:
        """Check that the stage's files exist, and fix its hub names to commits."""
        for repository in self._hub_names(node).values():
            self._pins.pin(repository, _revision(node), update=update)

    def unpinned(self, node: StageNode) -> list[str]:
        names = self._hub_names(node).values()
        return [name for name in names if not self._pins.commit(name, _revision(node))]

    def context(self, node: StageNode, upstream: Mapping[str, Version]) -> Context:
        """`upstream` has the versions of the assets that the settings name."""
        resources: dict[str, Resource] = {}
        for setting, name in self._hub_names(node).items():
            commit = self._pins.commit(name, _revision(node))
            assert commit, "pin comes first"
            resources[setting] = HubResource(name, commit, self._store.local_cache("hub"))
        for setting, name in settings_in_role(node.stage, Role.FILE, Role.PRETRAINED).items():
            if setting not in resources and setting not in node.file_inputs:
                resources[setting] = local_resource(
                    self._store, node.stage, setting, self._path(name)
                )
        for setting, asset in {**node.file_inputs, **node.lookups}.items():
            resources[setting] = self._asset(node, setting, upstream[asset])
        lookups = {
            s: AssetFiles.of_version(self._store, upstream[a]) for s, a in node.lookups.items()
        }
        return Context(self._store, resources, lookups)

    def _asset(self, node: StageNode, setting: str, version: Version) -> LocalResource:
        versions = Versions(self._store, version.asset)

        def resource(identity: str, name: str = "") -> LocalResource:
            path = versions.data_folder(version.id) / name
            return _AssetResource(
                identity, path, versions=versions, version_id=version.id, name=name
            )

        if not (reference := asset_references(node.stage).get(setting)):
            return resource(content_of(version))
        files = {name: file for name, _, file in public_names(version)}
        name = reference.file
        if not name and len(files) == 1 and setting in settings_in_role(node.stage, Role.FILE):
            (name,) = files
        if not name and not version.is_in_place:
            return resource(f"asset:{content_of(version)}")
        if name in files:
            return resource(f"asset:{files[name].checksum}", name)
        if name and (any(file.startswith(f"{name}/") for file in files) or name in version.splits):
            return resource(f"asset:{digest([content_of(version), name])}", name)
        hint = suggest(str(name), files) if files else "Name a stage that writes files."
        lacks = f'file "{name}"' if name else "folder"
        raise UsageError(f"{node.place}.{setting}: {version.asset} has no {lacks}. {hint}")

    def _path(self, name: str) -> Path:
        return self._graph.folder / expand_home(name)

    def _hub_names(self, node: StageNode) -> dict[str, str]:
        pretrained = settings_in_role(node.stage, Role.PRETRAINED)
        on_hub, file = {}, self._graph.path
        for setting, name in {**settings_in_role(node.stage, Role.FILE), **pretrained}.items():
            if setting in node.file_inputs or self._path(name).exists():
                continue
            if setting not in pretrained or not _HUB_NAME.fullmatch(name):
                raise UsageError(
                    f"{node.place}.{setting}: {self._path(name)} does not exist. A relative path "
                    f"starts at {f'the folder of {file.name}' if file else self._graph.folder}."
                )
            on_hub[setting] = name
        if _revision(node) and pretrained and not on_hub:
            raise UsageError(f"{node.place}.revision: a local folder has none. Remove this.")
        return on_hub


def local_resource(store: Store, stage: Stage, setting: str, path: Path) -> LocalResource:
    if path.is_file():
        file = _hashed(store, path)
        return LocalResource(f"file:{file.checksum}", path, (file,))
    names = sorted(stage.select_files(setting, list_files(path)))
    files = {name: _hashed(store, path / name) for name in names}
    content = digest([[name, file.checksum] for name, file in files.items()])
    return LocalResource(f"folder:{content}", path, tuple(files.values()))


def _hashed(store: Store, path: Path) -> HashedFile:
    """A model can be many gigabytes, so it is hashed once for each state it is seen in."""
    state = file_state(path)
    if not (state and store.exists):
        return HashedFile(path, state, checksum(path))
    cached = store.local_cache("checksums") / f"{digest(state)}.json"
    found = cached_record(_FileChecksum, cached, lambda: _FileChecksum(checksum=checksum(path)))
    return HashedFile(path, state, found.checksum)


def _revision(node: StageNode) -> str | None:
    return getattr(node.stage, "revision", None)


def content_of(version: Version) -> str:
    """A hash of the rows and files that a version holds, whatever they were made from."""
    manifests = [shard.manifest for shard in version.shards]
    parts = [[part.split, part.content] for manifest in manifests for part in manifest.parts]
    files = [[name, file.checksum] for m in manifests for name, file in m.own_files.items()]
    return digest([parts, files])
