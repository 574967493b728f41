"""The log of builds: one record for each asset that a run worked on."""

import uuid
from datetime import datetime
from functools import partial

from seqassets.store.layout import Store
from seqassets.store.records import Record


class RunRecord(Record):
    run_id: str | None
    """Dagster's."""
    asset: str
    started: datetime
    seconds: float
    built: int
    reused: int
    version: str | None
    error: str | None

    @staticmethod
    def all_in(store: Store) -> list["RunRecord"]:
        keys = [f"runs/{name}" for name in store.storage.children("runs")]
        found = store.storage.each(partial(store.read, RunRecord), keys)
        return sorted(filter(None, found), key=lambda record: record.started)

    def save(self, store: Store) -> None:
        store.write(f"runs/{uuid.uuid4().hex}.json", self)
