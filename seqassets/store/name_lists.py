"""Long lists of names that rows refer to by position. The store keeps each once, by its hash."""

import json
from collections.abc import Sequence
from pathlib import Path

from seqassets.store.durable import write_file
from seqassets.store.hashing import digest
from seqassets.store.layout import REPAIR, DamagedRecord, Store


def name_list_key(names: Sequence[str]) -> str:
    return digest(list(names))[:16]


def name_list_file(store: Store, key: str) -> Path:
    return store.private / "name_lists" / f"{key}.json"


def save_name_list(store: Store, names: Sequence[str]) -> None:
    write_file(name_list_file(store, name_list_key(names)), json.dumps(list(names)))


def load_name_list(store: Store, key: str) -> list[str]:
    path = name_list_file(store, key)
    try:
        names = list(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        names = None
    if names is None or name_list_key(names) != key:
        raise DamagedRecord(f"{path}, which the rows refer to, is missing or damaged. {REPAIR}")
    return names
