"""Folders that Hugging Face's `save_to_disk` wrote, in any of its releases."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from seqassets.errors import SeqassetsError
from seqassets.sources.files.remote.files import RemotePath
from seqassets.sources.settings import Entry, Source

P = TypeVar("P", Path, RemotePath)
_STATE = "state.json"
_SPLITS = "dataset_dict.json"


def saved_datasets(
    folders: Sequence[P], entry: Entry, source: Source, place: str
) -> list[tuple[str | None, P]]:
    """The splits and files of these `save_to_disk` folders, if they are such."""
    if entry.settings.format not in (None, "arrow"):
        return []
    found = [file for folder in folders for file in saved_files(folder) or []]
    if source.names_splits and any(split for split, _ in found):
        raise SeqassetsError(
            f'"{entry.pattern}" in {place}.path has splits of its own. Give it as the whole path, '
            f"or name one of its splits, as in {entry.pattern}/{found[0][0]}."
        )
    if found and (other := next((f for f in folders if saved_files(f) is None), None)):
        raise SeqassetsError(
            f'"{entry.pattern}" in {place}.path matches saved datasets, and also {other.name}. '
            "Narrow it, or list a pattern for each."
        )
    return found


def refuse_saved_datasets(inside: Iterable[P], where: str) -> None:
    """Taken as loose files, a saved dataset would lose its splits and gain its caches."""
    for folder in (path.parent for path in inside if path.name == "state.json"):
        if saved_files(folder) is not None:
            raise SeqassetsError(f"{where} holds the saved dataset {folder}. Name that itself.")


def saved_files(folder: P) -> list[tuple[str | None, P]] | None:
    """The folder's data files in row order, each with its split if it names one.

    None if it is no such folder. The caches that `map` and `shuffle` leave there are not data.
    """
    if (folder / _SPLITS).is_file():
        splits = _entry(folder / _SPLITS, "splits")
        return [(split, path) for split in splits for path in _data_files(folder / split)]
    if (folder / _STATE).is_file() and b'"_data_files"' in (folder / _STATE).read_bytes():
        return [(None, path) for path in _data_files(folder)]
    return None


def saved_features(folder: P, file_name: str) -> Any:
    """The features that the folder declares for this file, if it is one of its data files."""
    info = folder / "dataset_info.json"
    if not info.is_file() or (None, folder / file_name) not in (saved_files(folder) or []):
        return None
    return _read(info).get("features")


def _data_files(folder: P) -> list[P]:
    state = folder / _STATE
    if _read(state).get("_indices_data_files"):
        raise SeqassetsError(
            f"{folder} was saved with an index that reorders or selects its rows. Save it again "
            "after flatten_indices(), or name its .arrow file to take every row that it stores."
        )
    return [folder / entry["filename"] for entry in _entry(state, "_data_files")]


def _entry(path: Path | RemotePath, key: str) -> list[Any]:
    if not isinstance(value := _read(path).get(key), list):
        raise SeqassetsError(f'{path} has no list "{key}". Save the dataset again.')
    return value


def _read(path: Path | RemotePath) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise SeqassetsError(f"{path} cannot be read ({error}). Save the dataset again.") from error
