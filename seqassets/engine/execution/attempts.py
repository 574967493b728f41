"""How often scheduled builds have tried each shard, so that they give up on one that keeps failing.

An attempt is counted when it starts, since a shard that runs out of memory leaves no error.
"""

from pathlib import Path

from seqassets.store.layout import Store

_NO_ERROR = "its process was killed or cancelled"


class Attempts:
    """Failed attempts by fingerprint, so new input, settings or code start the count again."""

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
