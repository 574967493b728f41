"""From a URL in `path:` to files, by the rules for local ones."""

import re
from pathlib import Path
from typing import Any

from seqassets.errors import SeqassetsError
from seqassets.sources.files.choosing import (
    choose,
    natural_order,
    refuse_saved_datasets,
    saved_datasets,
)
from seqassets.sources.files.remote.files import RemoteFile, RemotePath
from seqassets.sources.files.remote.server import Server
from seqassets.sources.files.source_file import SourceFile, format_by_name
from seqassets.sources.formats import FORMATS
from seqassets.sources.settings import Entry, Source

_WILDCARD = re.compile(r"[*?[]")

Listing = dict[Path, dict[str, Any]]
"""fsspec's details of each file or folder, by its URL less the scheme."""


def find_remote(entry: Entry, source: Source, place: str) -> tuple[list[SourceFile], list[str]]:
    """The files that an entry takes, and the names of those that it passes over."""
    server = Server(entry.pattern, entry.settings.storage_options, place)
    url = f"{server.scheme}://{entry.pattern.partition('://')[2]}"
    if not server.has_folders:
        return [_web_file(RemotePath(server, url), entry, place)], []
    pattern = RemotePath(server, url.rstrip("/"))
    where = f'"{pattern}" in {place}.path'

    def at(key: Path) -> RemotePath:
        return RemotePath(server, f"{server.scheme}://{key.as_posix()}")

    matches = _matches(pattern)
    folders = [
        at(key) for key in sorted(matches, key=natural_order) if matches[key]["type"] != "file"
    ]
    if saved := saved_datasets(folders, entry, source, place):
        return [_source_file(path.stat(), split, entry) for split, path in saved], []
    direct = {key: details for key, details in matches.items() if details["type"] == "file"}
    inside = {key: details for folder in folders for key, details in _within(folder).items()}
    refuse_saved_datasets(map(at, inside), where)
    if not (listed := direct | inside):
        raise SeqassetsError(f"{where} matches no file. Check it, and that you may list it.")
    taken, passed_over = choose(set(direct), inside.keys() - direct, entry, where)
    files = [RemoteFile.described(at(key), listed[key]) for key in taken]
    names = [str(at(key)) for key in passed_over]
    return [_source_file(file, entry.split, entry) for file in files], names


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
    unmarked = (
        f"{name} comes without an ETag or a time, so a change that keeps its size goes unnoticed. "
        "Download it if it may change."
    )
    warnings = () if file.mark else (unmarked,)
    found = SourceFile(Path(name), name, split, entry.settings, warnings, file)
    if (format := format_by_name(found)) and (index := FORMATS[format].index_suffix):
        raise SeqassetsError(f"{name} cannot be read at a URL. Download it and its {index} file.")
    return found


def _matches(pattern: RemotePath) -> Listing:
    if not _WILDCARD.search(pattern.url):
        return {Path(pattern.url.partition("://")[2]): pattern.details()}
    found = pattern.server.request(str(pattern), lambda s: s.glob(pattern.url, detail=True))
    return _visible(found, pattern)


def _within(folder: RemotePath) -> Listing:
    found = folder.server.request(str(folder), lambda s: s.find(folder.url, detail=True))
    return {key: about for key, about in _visible(found, folder).items() if about["type"] == "file"}


def _visible(found: dict[str, dict[str, Any]], named: RemotePath) -> Listing:
    """Less what is hidden and not named, and the empty objects that stand for folders."""
    spelled = set(named.url.split("/"))
    return {
        Path(key): details
        for key, details in found.items()
        if not key.endswith("/")
        and not any(part.startswith(".") and part not in spelled for part in key.split("/"))
    }
