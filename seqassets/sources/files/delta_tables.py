"""Which Parquet files of a Delta table are current. Those of its older versions lie among them."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from seqassets.errors import SeqassetsError
from seqassets.sources.files.layout import PARTITION, names_below
from seqassets.sources.formats import format_by_suffix

_LOG = "_delta_log"
_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")
_NEEDED = ("add.path", "add.partitionValues", "add.deletionVector", "metaData", "sidecar")

Action = dict[str, Any]


class _Unsupported(Exception):
    """Why the table's rows are not simply those of its current files."""


def current_files(
    paths: Sequence[Path],
    named: Path,
    where: str,
    files_in: Callable[[Collection[Path]], Iterable[Path]],
    read: Callable[[Path], bytes],
) -> list[Path]:
    """The paths, less the Parquet files of a Delta table that its latest version does not have.

    `files_in` lists those of some folders that exist, and `read` gives a file's bytes.
    """
    tables = [path for path in paths if format_by_suffix(path) == "parquet"]
    folders = {
        root for folder in {path.parent for path in tables} for root in _roots(folder, named)
    }
    logs = defaultdict(list)
    for file in files_in([folder / _LOG for folder in folders]):
        logs[file.parent.parent].append(file)
    outdated: set[Path] = set()
    for root, log in logs.items():
        try:
            current = {root / name for name in _replay(_versions(log, read))}
        except _Unsupported as cause:
            raise SeqassetsError(
                f"{where} reaches the Delta table {root.name}, which cannot be read: {cause}. "
                "Export its rows as plain Parquet files."
            ) from cause
        outdated |= {path for path in tables if path.is_relative_to(root)} - current
    if not (kept := [path for path in paths if path not in outdated]):
        raise SeqassetsError(
            f"{where} matches only files that their Delta table's latest version does not have. "
            "To read one all the same, name it."
        )
    return kept


def _roots(folder: Path, named: Path) -> Iterator[Path]:
    """Where the table of a folder's files may start: above the named path too, in a partition."""
    yield folder
    while names_below(folder, named) or PARTITION.fullmatch(folder.name):
        yield (folder := folder.parent)


def _versions(log: list[Path], read: Callable[[Path], bytes]) -> Iterator[list[Action]]:
    """The actions of the newest whole checkpoint, and then those of each later commit."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    commits = {int(match[1]): file for file in log if (match := _COMMIT.fullmatch(file.name))}
    checkpoints = defaultdict(list)
    for file in log:
        if match := _CHECKPOINT.fullmatch(file.name):
            checkpoints[int(match[1]), int(match[2] or 1)].append(file)
    whole = (key for key, parts in checkpoints.items() if len(parts) == key[1])
    start, count = max(whole, default=(-1, 0))
    try:
        for file in checkpoints[start, count]:
            yield pq.ParquetFile(pa.BufferReader(read(file))).read(_NEEDED).to_pylist()
        for version in range(start + 1, max([*commits, start, 0]) + 1):
            if version not in commits:
                raise _Unsupported(f"its log lacks version {version}")
            file = commits[version]
            yield [dict(json.loads(line)) for line in read(file).splitlines() if line.strip()]
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        raise _Unsupported(f"{_LOG}/{file.name} is unreadable ({error})") from error


def _replay(versions: Iterable[list[Action]]) -> list[str]:
    """The current files, relative to the table's folder."""
    current: dict[str, Action] = {}
    settings: dict[str, str] = {}
    for actions in versions:
        # One commit may remove a file and add it again, in either order.
        for removed in _of_kind(actions, "remove"):
            current.pop(unquote(removed["path"]), None)
        current |= {unquote(added["path"]): added for added in _of_kind(actions, "add")}
        for table in _of_kind(actions, "metaData"):
            settings = dict(table.get("configuration") or {})
        if _of_kind(actions, "sidecar"):
            raise _Unsupported("its checkpoint has sidecar files")
    if settings.get("delta.columnMapping.mode", "none") != "none":
        raise _Unsupported("it uses column mapping")
    for name, added in current.items():
        if added.get("deletionVector"):
            raise _Unsupported("it uses deletion vectors")
        if re.match(r"/|\w+:/", name):
            raise _Unsupported("it has files outside its folder")
        if name.count("=") < len(added.get("partitionValues") or ()):
            raise _Unsupported("its partitions are not key=value folders")
    return list(current)


def _of_kind(actions: list[Action], kind: str) -> list[Action]:
    return [action[kind] for action in actions if action.get(kind)]
