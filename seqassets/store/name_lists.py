"""Long lists of names that rows refer to by position. The store keeps each once, by its hash."""

import json
from collections.abc import Sequence

from seqassets.store.hashing import digest
from seqassets.store.layout import REPAIR, DamagedRecord, Store


def name_list_key(names: Sequence[str]) -> str:
    return digest(list(names))[:16]


def name_list_place(key: str) -> str:
    """The list's key in the storage."""
    return f"name_lists/{key}.json"


def save_name_list(store: Store, names: Sequence[str]) -> None:
    store.storage.put(name_list_place(name_list_key(names)), json.dumps(list(names)).encode())


def load_name_list(store: Store, key: str) -> list[str]:
    try:
        names = list(json.loads(store.storage.get(name_list_place(key)) or b""))
    except (OSError, ValueError, TypeError):
        names = None
    if names is None or name_list_key(names) != key:
        place = store.storage.name(name_list_place(key))
        raise DamagedRecord(f"{place}, which the rows refer to, is missing or damaged. {REPAIR}")
    return names
