"""What has failed: each asset's last failure, and the attempts of scheduled builds at each shard.

Both are kept in the store's cache, so losing them loses no data.
"""

from pathlib import Path

from seqassets.engine.checks.checker import CheckResult
from seqassets.store.durable import write_file
from seqassets.store.layout import Store, dump_record, read_cached_record
from seqassets.store.records import Record

_NO_ERROR = "its process was killed or cancelled"


class Failure(Record):
    """Why an asset's last build failed. It is kept until the asset is published, for the UI."""

    run_id: str
    """The id of the build, or of its Dagster run."""
    error: str
    shards: list[int]
    """The shards that it could not build. It is empty if the whole asset failed."""
    checks: list[CheckResult]

    @staticmethod
    def of(store: Store, asset: str) -> "Failure | None":
        return read_cached_record(Failure, _failure_file(store, asset))

    @staticmethod
    def forget(store: Store, asset: str) -> None:
        # A read-only store refuses even to delete a file that it does not have.
        if (file := _failure_file(store, asset)).exists():
            file.unlink(missing_ok=True)

    def save(self, store: Store, asset: str) -> None:
        write_file(_failure_file(store, asset), dump_record(self))


def _failure_file(store: Store, asset: str) -> Path:
    return store.cache("failures") / f"{asset.replace('/', '.')}.json"


class Attempts:
    """How often scheduled builds have tried each shard, so that they can give up on it.

    Attempts are kept by fingerprint, so new input, settings or code start the count again. One is
    counted when it starts, because a shard that runs out of memory leaves no error.
    """

    def __init__(self, store: Store) -> None:
        self._folder = store.cache("attempts")

    def begin(self, fingerprint: str) -> None:
        self._write(fingerprint, [*self.errors(fingerprint), _NO_ERROR])

    def fail(self, fingerprint: str, error: str) -> None:
        self._write(fingerprint, [*self.errors(fingerprint)[:-1], " ".join(error.split())])

    def forget(self, fingerprint: str) -> None:
        self._path(fingerprint).unlink(missing_ok=True)

    def was_killed(self, fingerprint: str) -> bool:
        return self.errors(fingerprint)[-1:] == [_NO_ERROR]

    def errors(self, fingerprint: str) -> list[str]:
        """How each attempt ended."""
        try:
            return self._path(fingerprint).read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []

    def _write(self, fingerprint: str, errors: list[str]) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._path(fingerprint).write_text("\n".join(errors), errors="replace")

    def _path(self, fingerprint: str) -> Path:
        return self._folder / fingerprint
