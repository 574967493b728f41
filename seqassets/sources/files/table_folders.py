"""Delta, Hudi and Iceberg tables, in whose folders old Parquet files lie among the current ones."""

import json
import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from seqassets.errors import SeqassetsError, import_extra
from seqassets.sources.files.choosing import PARTITION, names_below
from seqassets.sources.files.source_file import DeltaFile
from seqassets.sources.formats import format_by_suffix

_DELTA_LOG, _HUDI_LOG, _ICEBERG_LOG = "_delta_log", ".hoodie", "metadata"
_BARE_FORMAT = re.compile(rb'("format":\s*\{\s*"provider":\s*"parquet")\s*\}')
_HUDI_FILE = re.compile(r"(?P<group>.+)_\d+-\d+-\d+_(?P<instant>\d{14,17})\.parquet")
_HUDI_ACTION = re.compile(r"(?P<instant>\d{14,17})(_\d+)?\.(?P<kind>[\w.]+)")
_ICEBERG_VERSION = re.compile(r"v?(\d+)(-[0-9a-f-]+)?(\.gz)?\.metadata\.json(\.gz)?")

Current = dict[Path, DeltaFile | None]


class _Unreadable(Exception):
    """Why a table's current rows cannot be told."""


@dataclass(frozen=True)
class Folders:
    """The folders around an entry's files, on a disk or on a server."""

    named: Path
    """The part of the pattern that is spelled out."""
    pattern: Path
    files_under: Callable[[Collection[Path]], Iterable[Path]]
    """Lists those of some folders that exist, at any depth and with hidden files."""
    read: Callable[[Path], bytes]


def current_files(paths: Sequence[Path], folders: Folders, where: str) -> Current:
    """The paths, less the Parquet files that their table's latest version does not have."""
    parquet = [path for path in paths if format_by_suffix(path) == "parquet"]
    kept: Current = dict.fromkeys(paths)
    for log, log_files in _logs(parquet, folders).items():
        root, (kind, read_log) = log.parent, _KINDS[log.name]
        own = [path for path in parquet if path.is_relative_to(root)]
        try:
            current = read_log(root, own, log_files, folders)
            _refuse_missing(current.keys() - own, root, folders.pattern)
        except _Unreadable as cause:
            raise SeqassetsError(
                f"{where} reaches the {kind} table {root.name}, which cannot be read: {cause}. "
                "Copy it again if it is incomplete, or else export its rows as plain Parquet files."
            ) from cause
        for path in own:
            if path in current:
                kept[path] = current[path]
            else:
                kept.pop(path, None)
    if not kept:
        raise SeqassetsError(
            f"{where} matches only files that their table's latest version does not have. "
            "To read one all the same, name it."
        )
    return kept


def _refuse_missing(not_found: set[Path], root: Path, pattern: Path) -> None:
    """A current file that was not found is missing, unless the pattern leaves it out."""
    from fsspec.utils import glob_translate

    glob = re.compile(glob_translate(str(pattern)))
    for path in sorted(not_found):
        if any(own == pattern or glob.match(str(own)) for own in (path, *path.parents)):
            raise _Unreadable(f"its file {path.relative_to(root)} is missing")


def _logs(files: Sequence[Path], folders: Folders) -> dict[Path, list[Path]]:
    """The folders of the logs that govern these files, each with its own files."""
    places: set[Path] = set()
    for folder, example in {path.parent: path for path in files}.items():
        if _HUDI_FILE.fullmatch(example.name):
            # Its partitions may be plain folders, as in 2024/01/31.
            places.update(root / _HUDI_LOG for root in example.parents[:-1])
        # A table starts above the named path if that names a partition, or Iceberg's data folder.
        while True:
            places.add(folder / _DELTA_LOG)
            if folder.name == "data":
                places.add(folder.parent / _ICEBERG_LOG)
            if not (names_below(folder, folders.named) or PARTITION.fullmatch(folder.name)):
                break
            folder = folder.parent
    logs = defaultdict(list)
    for file in folders.files_under(places):
        log = next(parent for parent in file.parents if parent in places)
        if log.name != _ICEBERG_LOG or _ICEBERG_VERSION.fullmatch(file.name):
            logs[log].append(file)
    return logs


def _delta(root: Path, files: list[Path], log: list[Path], folders: Folders) -> Current:
    import pyarrow as pa

    deltalake = import_extra("deltalake", "delta")
    try:
        with _copy_of_log(root, log, folders) as folder:
            table = deltalake.DeltaTable(folder)
            added, schema = pa.table(table.get_add_actions()), table.schema().to_json()
            # This scan also refuses a table that needs a feature which deltalake lacks.
            vectors = pa.table(table.deletion_vectors())
    # Its errors have no common class.
    except Exception as error:
        raise _Unreadable(str(error).strip().partition("\n")[0].rstrip(".")) from error
    deleted = {}
    for uri, mask in zip(vectors[0].to_pylist(), vectors[1], strict=True):
        places = (~mask.values.to_numpy(zero_copy_only=False)).nonzero()[0].astype("<i8")
        deleted[unquote(uri).removeprefix(unquote(table.table_uri))] = places.tobytes()
    partitions = [None] * len(added)
    if "partition" in added.column_names:
        as_text = pa.struct([(field.name, pa.string()) for field in added["partition"].type])
        partitions = added["partition"].cast(as_text).to_pylist()
    current: Current = {}
    for path, partition in zip(added["path"].to_pylist(), partitions, strict=True):
        if re.match(r"/|\w+:/", name := unquote(path)):
            raise _Unreadable("it has files outside its folder")
        current[root / name] = DeltaFile(schema, partition or {}, deleted.pop(name, b""))
    if deleted:
        raise _Unreadable(f"it has a deletion vector for the unknown file {min(deleted)}")
    return current


@contextmanager
def _copy_of_log(root: Path, log: list[Path], folders: Folders) -> Iterator[Path]:
    """deltalake's own clients lack the hub and `storage_options`, so it reads a local copy."""
    # Nothing before the last checkpoint is needed.
    pointer = root / _DELTA_LOG / "_last_checkpoint"
    first = json.loads(folders.read(pointer))["version"] if pointer in log else 0
    needed = [
        file for file in log if not file.name[:20].isdecimal() or int(file.name[:20]) >= first
    ]
    needed += [file for file in folders.files_under([root]) if file.match("deletion_vector_*.bin")]
    with tempfile.TemporaryDirectory() as scratch:
        for file in needed:
            if ".." not in file.parts:
                copy = scratch / file.relative_to(root)
                copy.parent.mkdir(parents=True, exist_ok=True)
                content = folders.read(file)
                # Some writers leave out the format's empty options, which deltalake insists on.
                if file.suffix == ".json":
                    content = _BARE_FORMAT.sub(rb'\1,"options":{}}', content)
                copy.write_bytes(content)
        yield Path(scratch).resolve()


def _hudi(root: Path, files: list[Path], log: list[Path], folders: Folders) -> Current:
    """Of each group of files, the newest whose commit is complete."""
    timeline = (root / _HUDI_LOG, root / _HUDI_LOG / "timeline")
    matches = (_HUDI_ACTION.fullmatch(file.name) for file in log if file.parent in timeline)
    actions = {(match["instant"], match["kind"]) for match in matches if match}
    kinds = {kind for _, kind in actions}
    if "deltacommit" in kinds:
        raise _Unreadable("it is a merge-on-read table, whose changes lie in logs")
    if "replacecommit" in kinds:
        raise _Unreadable("it was overwritten or clustered, which only Hudi can follow")
    if not (complete := {instant for instant, kind in actions if kind == "commit"}):
        raise _Unreadable("its timeline has no complete commit")
    # Commits older than the timeline were complete, and have been archived.
    start, _ = min(actions)
    newest: dict[tuple[Path, str], tuple[str, Path]] = {}
    # Without the names that commits list, an older file would stand in for a missing one.
    commits = (file for file in log if file.parent in timeline and file.suffix == ".commit")
    listed = [root / name for file in commits for name in _written_by(folders.read(file))]
    for path in (*files, *listed):
        match = _HUDI_FILE.fullmatch(path.name)
        if match and (match["instant"] in complete or match["instant"] < start):
            group, version = (path.parent, match["group"]), (match["instant"], path)
            newest[group] = max(version, newest.get(group, version))
    return dict.fromkeys(path for _, path in newest.values())


def _written_by(commit: bytes) -> list[str]:
    """The files of a Hudi commit, if it is written in JSON and not in Avro."""
    if not commit.startswith(b"{"):
        return []
    try:
        partitions = json.loads(commit).get("partitionToWriteStats", {}).values()
    except ValueError as error:
        raise _Unreadable("one of its commits is damaged") from error
    return [written["path"] for own in partitions for written in own if written.get("path")]


def _iceberg(root: Path, files: list[Path], log: list[Path], folders: Folders) -> Current:
    """All of its files, if its latest snapshot counts as many and has changed none."""
    versions = {int(m[1]): file for file in log if (m := _ICEBERG_VERSION.fullmatch(file.name))}
    latest = versions[max(versions)]
    try:
        table = json.loads(folders.read(latest))
        summaries = {each["snapshot-id"]: each["summary"] for each in table["snapshots"]}
        summary = summaries[table["current-snapshot-id"]]
        count, deletions = int(summary["total-data-files"]), int(summary["total-delete-files"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _Unreadable(f"{latest.name} does not count its current files") from error
    stored = [path for path in folders.files_under([root / "data"]) if path.suffix == ".parquet"]
    if deletions:
        raise _Unreadable("it marks rows as deleted in files of their own")
    if count != len(stored):
        raise _Unreadable(f"its folder has {len(stored):,} files, and its latest version {count:,}")
    if len(table.get("schemas", ())) > 1:
        raise _Unreadable("its columns have been changed")
    return dict.fromkeys(files)


_KINDS = {
    _DELTA_LOG: ("Delta", _delta),
    _HUDI_LOG: ("Hudi", _hudi),
    _ICEBERG_LOG: ("Iceberg", _iceberg),
}
