"""What a version was made from, in a form that is fit to publish."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from seqassets.engine.checks.checker import NOT_RECORDED, Checker, CheckResult
from seqassets.engine.ingest.ingest import Ingest
from seqassets.engine.progress import Reporter
from seqassets.errors import SeqassetsError
from seqassets.graph.asset_graph import AssetGraph
from seqassets.graph.nodes import SourceNode, StageNode
from seqassets.graph.stage_classes import find_stage
from seqassets.sources.files.source_file import SourceFile
from seqassets.sources.files.stamps import stamp
from seqassets.sources.secrets import HIDDEN, OPTIONS, public_url, scheme_of
from seqassets.stage_api.setting_types import OnlyFor, Role, setting_notes, settings_in_role
from seqassets.stages import BUILT_IN
from seqassets.store.hashing import digest
from seqassets.store.layout import Store, cached_record
from seqassets.store.records import Record, Version
from seqassets.store.versions import Versions

# A push should not take long over reading sources again, for a line of its card.
_MOST_HASHED_BYTES = 10_000_000_000
_SECRET_KEY = re.compile(
    r"(?i)secret|passw|credential|authorization|cookie|(api|access|private)[-_]?key"
    r"|(^|[-_])auth$"
    # Any token is taken for a credential, but for a tokenizer's special ones.
    r"|^(?!(bos|eos|pad|unk|sep|cls|mask|start|end|stop)_).*token$"
)
_TOKEN = re.compile(r"\b(hf_|sk-|ghp_|AKIA)[\w-]{16,}")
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
                publishable(_settings_in_effect(each)),
                publishable(each.recipe.resources),
                list(_source_lines(store, each, _unchanged_files(graph, each))),
                _checks(graph, each),
            )
            for each in _with_ancestors(store, version, {}).values()
        ]


def publishable(value: Any) -> Any:
    """A copy with no credential, and with no more of an absolute path than its last name."""
    if isinstance(value, dict):
        return {
            publishable(key): HIDDEN if _SECRET_KEY.search(str(key)) else publishable(inner)
            for key, inner in value.items()
            if key != OPTIONS
        }
    if isinstance(value, list):
        return list(map(publishable, value))
    if not isinstance(value, str):
        return value
    if _WHOLE_PATH.fullmatch(value):
        return f".../{PurePath(value).name}"
    return _PATH_IN_TEXT.sub(r".../\1", _TOKEN.sub(HIDDEN, public_url(value)))


def _settings_in_effect(version: Version) -> dict[str, Any]:
    """A version leaves out the defaults. Those of a built-in stage never change, so are added."""
    written = {name: value for name, value in version.settings.items() if name != "use"}
    if version.recipe.use not in BUILT_IN:
        return written
    stage = find_stage(version.recipe.use, Path()).model_construct()
    defaults = stage.model_dump(mode="json", exclude=set(settings_in_role(stage, Role.RUN_ONLY)))
    settings = defaults | written
    idle = {
        name
        for name, only in setting_notes(stage, OnlyFor)
        if settings.get(only.setting) not in only.values
    }
    in_effect = (n for n, v in defaults.items() if n not in idle and v not in (None, "", [], {}))
    return written | {name: settings[name] for name in in_effect}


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

    path = store.cache("sha256") / f"{digest(stamp(file).model_dump())}.json"
    return cached_record(_FileHash, path, read).sha256
