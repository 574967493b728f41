"""What has failed: each asset's last failure, and the attempts of scheduled builds at each shard.

Both are kept in the store's cache, so losing them loses no data.
"""

from collections.abc import Iterable
from pathlib import PurePath

from seqassets.engine.checks.checker import CheckResult
from seqassets.store.cache import read_cached_record
from seqassets.store.layout import Store
from seqassets.store.records import Record

_ATTEMPTS = "cache/attempts"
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
        return read_cached_record(store, Failure, _failure_key(asset))

    @staticmethod
    def forget(store: Store, asset: str) -> None:
        # A read-only bucket refuses even to delete a key that it does not have.
        if store.storage.get(key := str(_failure_key(asset))) is not None:
            store.storage.delete([key])

    def save(self, store: Store, asset: str) -> None:
        store.write(str(_failure_key(asset)), self)


def _failure_key(asset: str) -> PurePath:
    return PurePath(f"cache/failures/{asset.replace('/', '.')}.json")


class Attempts:
    """How often scheduled builds have tried each shard, so that they can give up on it.

    Attempts are kept by fingerprint, so new input, settings or code start the count again. One is
    counted when it starts, because a shard that runs out of memory leaves no error.
    """

    def __init__(self, store: Store) -> None:
        self._storage = store.storage

    def begin(self, fingerprint: str) -> None:
        self._write(fingerprint, [*self.errors(fingerprint), _NO_ERROR])

    def fail(self, fingerprint: str, error: str) -> None:
        self._write(fingerprint, [*self.errors(fingerprint)[:-1], " ".join(error.split())])

    def forget(self, fingerprint: str) -> None:
        self._storage.delete([f"{_ATTEMPTS}/{fingerprint}"])

    def was_killed(self, fingerprint: str) -> bool:
        return self.errors(fingerprint)[-1:] == [_NO_ERROR]

    def errors(self, fingerprint: str) -> list[str]:
        """How each attempt ended."""
        content = self._storage.get(f"{_ATTEMPTS}/{fingerprint}") or b""
        return content.decode(errors="replace").splitlines()

    def errors_of(self, fingerprints: Iterable[str]) -> dict[str, list[str]]:
        """`errors` for those of these shards that have been tried."""
        if not (wanted := set(fingerprints)):
            return {}
        tried = [name for name in self._storage.children(_ATTEMPTS) if name in wanted]
        return dict(zip(tried, self._storage.each(self.errors, tried), strict=True))

    def _write(self, fingerprint: str, errors: list[str]) -> None:
        content = "\n".join(errors).encode(errors="replace")
        self._storage.put(f"{_ATTEMPTS}/{fingerprint}", content, durable=False)
