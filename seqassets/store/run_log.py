"""The log of builds: one record for each asset that a run worked on."""

import uuid
from datetime import datetime

from seqassets.store.durable import write_file
from seqassets.store.layout import Store, dump_record, read_record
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
        found = (read_record(RunRecord, path) for path in (store.private / "runs").glob("*.json"))
        return sorted(filter(None, found), key=lambda record: record.started)

    def save(self, store: Store) -> None:
        write_file(store.private / "runs" / f"{uuid.uuid4().hex}.json", dump_record(self))
