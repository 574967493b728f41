"""From a URL in `path:` to files, by the rules for local ones."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from seqassets.errors import SeqassetsError
from seqassets.sources.files.choosing import (
    WILDCARD,
    choose,
    fixed_part,
    names_below,
    natural_order,
    without_bookkeeping,
)
from seqassets.sources.files.remote.files import RemoteFile, RemotePath
from seqassets.sources.files.remote.server import Denied, Missing, Server
from seqassets.sources.files.saved_datasets import refuse_saved_datasets, saved_datasets
from seqassets.sources.files.source_file import SourceFile, format_by_name
from seqassets.sources.files.table_folders import Current, Folders, current_files
from seqassets.sources.formats import FORMATS
from seqassets.sources.settings import Entry, Source

Listing = dict[Path, dict[str, Any]]
"""fsspec's details of each file or folder, by its URL less the scheme."""


def find_remote(
    server: Server, entry: Entry, source: Source, place: str
) -> tuple[list[SourceFile], list[str]]:
    """The files that an entry takes, and the names of those that it passes over."""
    url = f"{server.scheme}://{entry.pattern.partition('://')[2]}"
    if not server.has_folders:
        return [_web_file(RemotePath(server, url), entry, place)], []
    pattern = RemotePath(server, url.rstrip("/"))
    where = f'"{pattern}" in {place}.path'
    named = fixed_part(_key(pattern))
    at = partial(_at, server)

    def source_file(file: RemoteFile, split: str | None = None) -> SourceFile:
        found = _source_file(file, split or entry.split, entry)
        found_as = names_below(_key(file.path), named)
        return replace(found, found_as=found_as, is_saved_split=bool(split))

    matches = _matches(pattern)
    folders = [
        at(key) for key in sorted(matches, key=natural_order) if matches[key]["type"] != "file"
    ]
    if saved := saved_datasets(folders, entry, source, place):
        return [source_file(path.stat(), split) for split, path in saved], []
    direct = {key: details for key, details in matches.items() if details["type"] == "file"}
    inside = {key: details for folder in folders for key, details in _within(folder).items()}
    listed = direct | inside
    if not (kept := without_bookkeeping(listed, named, url)):
        raise SeqassetsError(f"{where} matches no file. Check it, and that you may list it.")
    refuse_saved_datasets((at(key) for key in inside if key in kept), where)
    taken, passed_over = choose(kept & direct.keys(), kept - direct.keys(), entry, where)
    current: Current = dict.fromkeys(taken)
    if named not in direct:
        files_under = partial(_files_under, at(named))
        around = Folders(named, _key(pattern), files_under, lambda key: at(key).read_bytes())
        current = current_files(taken, around, where)
    files = [
        replace(source_file(RemoteFile.described(at(key), listed[key])), delta=delta)
        for key, delta in current.items()
    ]
    return files, [str(at(key)) for key in passed_over]


def _at(server: Server, key: Path) -> RemotePath:
    return RemotePath(server, f"{server.scheme}://{key.as_posix()}")


def _key(path: RemotePath) -> Path:
    return Path(path.url.partition("://")[2])


def _files_under(named: RemotePath, folders: Collection[Path]) -> set[Path]:
    """One listing of the named folder answers for all the folders below it."""
    # A folder above the bucket or the repository would be another one's.
    wanted = {folder for folder in folders if len(folder.parts) > _root_depth(named)}
    below = {folder for folder in wanted if folder.is_relative_to(_key(named))}
    found: set[Path] = set()
    for top in (wanted - below) | {_key(named)} if len(below) > 1 else wanted:
        # The right to list may end at the named folder.
        with suppress(Denied, Missing):
            listing = _listing(_at(named.server, top))
            found.update(Path(key) for key in listing if not key.endswith("/"))
    return {key for key in found if not wanted.isdisjoint(key.parents)}


def _root_depth(path: RemotePath) -> int:
    if path.server.scheme != "hf":
        return 1
    return 3 if _key(path).parts[0] in ("datasets", "spaces", "buckets") else 2


def _web_file(path: RemotePath, entry: Entry, place: str) -> SourceFile:
    if "*" in str(path):
        raise SeqassetsError(f"{path}: a web server cannot list files. Name each in {place}.path.")
    details = path.details()
    if details.get("mimetype") == "text/html":
        raise SeqassetsError(
            f"{path} is a web page, such as a preview or a login. Set path: in {place} to the "
            "address that downloads the file itself."
        )
    return _source_file(RemoteFile.described(path, details), entry.split, entry)


def _source_file(file: RemoteFile, split: str, entry: Entry) -> SourceFile:
    name = str(file.path)
    found = SourceFile(Path(name), name, split, entry.settings, remote=file)
    if (format := format_by_name(found)) and (index := FORMATS[format].index_suffix):
        raise SeqassetsError(f"{name} cannot be read at a URL. Download it and its {index} file.")
    return found


def _matches(pattern: RemotePath) -> Listing:
    if not WILDCARD.search(pattern.url):
        return {_key(pattern): pattern.details()}
    found = pattern.server.request(str(pattern), lambda s: s.glob(pattern.url, detail=True))
    return _visible(found, pattern)


def _within(folder: RemotePath) -> Listing:
    return {k: v for k, v in _visible(_listing(folder), folder).items() if v["type"] == "file"}


def _listing(folder: RemotePath) -> dict[str, dict[str, Any]]:
    return dict(folder.server.request(str(folder), lambda s: s.find(folder.url, detail=True)))


def _visible(found: dict[str, dict[str, Any]], named: RemotePath) -> Listing:
    """Less what is hidden and not named, and the empty objects that stand for folders."""
    spelled = set(named.url.split("/"))
    return {
        Path(key): details
        for key, details in found.items()
        if not key.endswith("/")
        and not any(part.startswith(".") and part not in spelled for part in key.split("/"))
    }
