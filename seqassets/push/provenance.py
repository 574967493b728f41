"""What a version was made from, in a form that is fit to publish."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from typing import Any

from seqassets.engine.checks.checker import NOT_RECORDED, Checker, CheckResult
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import SourceNode, StageNode
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.stamps import stamp
from seqassets.sources.secrets import OPTIONS, public_url, scheme_of
from seqassets.store.cache import cached_record
from seqassets.store.hashing import digest
from seqassets.store.layout import Store
from seqassets.store.records import Record, Version, without_credentials
from seqassets.store.versions import Versions

# A push should not take long over reading sources again, for a line of its card.
_MOST_HASHED_BYTES = 10_000_000_000
_WHOLE_PATH = re.compile(r"~?/[^\n]*\w[^\n]*")
_PATH_IN_TEXT = re.compile(r"""(?:^|(?<=[\s'"(=,])|file://)~?(?:/[^\s/'"),]+)+/([^\s/'"),]+)""")


@dataclass(frozen=True)
class SourceLine:
    """A source file, or a group that was read together."""

    files: list[str]
    size: int
    rows: int
    rows_hash: str
    sha256: str | None


@dataclass(frozen=True)
class Step:
    """One of the versions on the way from the sources."""

    version: Version
    settings: dict[str, Any]
    resources: dict[str, str]
    """By setting, a model with its commit, or the hash of a file."""
    sources: list[SourceLine]
    checks: list[CheckResult]


class _FileHash(Record):
    sha256: str


def provenance_of(
    store: Store, graph: AssetGraph | None, version: Version, reporter: Reporter
) -> list[Step]:
    """Each step after its inputs. Without a project file there are no checks or file hashes."""
    with reporter.working("Gathering the lineage"):
        return [
            Step(
                each,
                publishable(each.settings_in_effect),
                publishable(each.recipe.resources),
                list(_source_lines(store, each, _unchanged_files(graph, each))),
                _checks(graph, each),
            )
            for each in _with_ancestors(store, version, {}).values()
        ]


def publishable(value: Any) -> Any:
    """A copy with no credential, and with no more of an absolute path than its last name."""
    if isinstance(value, dict):
        items = without_credentials(value).items()
        return {publishable(key): publishable(inner) for key, inner in items if key != OPTIONS}
    if isinstance(value, list):
        return list(map(publishable, value))
    if not isinstance(value, str):
        return value
    if _WHOLE_PATH.fullmatch(value):
        return f".../{PurePath(value).name}"
    return _PATH_IN_TEXT.sub(r".../\1", without_credentials(public_url(value)))


def _with_ancestors(
    store: Store, version: Version, found: dict[str, Version]
) -> dict[str, Version]:
    for asset, id in version.input_versions.items():
        if f"{asset}@{id}" not in found:
            _with_ancestors(store, Versions(store, asset).require(id), found)
    found[f"{version.asset}@{version.id}"] = version
    return found


def _checks(graph: AssetGraph | None, version: Version) -> list[CheckResult]:
    node = graph and graph.nodes.get(version.asset)
    # The checks of a stage that has since taken this name say nothing about the old rows.
    if not graph or not node or (isinstance(node, StageNode) and node.use != version.recipe.use):
        return []
    results = Checker(graph, version, reads_rows=False).run()
    return [result for result in results if result.message != NOT_RECORDED]


def _unchanged_files(graph: AssetGraph | None, version: Version) -> dict[str, SourceFile]:
    """A source's local files, if they are still those that gave this version."""
    node = graph and graph.nodes.get(version.asset)
    size = sum(sum(reading.sizes) for reading in version.readings)
    if graph and isinstance(node, SourceNode) and size <= _MOST_HASHED_BYTES:
        is_local = not any(scheme_of(entry.pattern) for entry in node.source.entries())
        with suppress(SeqassetsError):
            ingest = Ingest(graph, node, Reporter(lambda _: None)) if is_local else None
            if ingest and (now := ingest.cached_version()) and now.id == version.id:
                return {file.name: file for file in ingest.files}
    return {}


def _source_lines(
    store: Store, version: Version, unchanged: dict[str, SourceFile]
) -> Iterator[SourceLine]:
    shards = iter(version.shards)
    for reading in version.readings:
        parts = [shard.manifest.parts[0].content for shard in islice(shards, reading.shard_count)]
        file = unchanged.get(reading.files[0]) if len(reading.files) == 1 else None
        yield SourceLine(
            publishable(reading.files),
            sum(reading.sizes),
            sum(reading.rows.values()),
            digest(parts),
            _sha256(store, file) if file else None,
        )


def _sha256(store: Store, file: SourceFile) -> str:
    def read() -> _FileHash:
        with file.path.open("rb") as handle:
            return _FileHash(sha256=hashlib.file_digest(handle, "sha256").hexdigest())

    key = store.cache("sha256") / f"{digest(stamp(file).model_dump())}.json"
    return cached_record(store, _FileHash, key, read).sha256
