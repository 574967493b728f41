"""`seqassets.lock`: the commit that each hub name stands for."""

import json
from pathlib import Path

from seqassets.errors import UsageError
from seqassets.stage_api.resources import latest_commit
from seqassets.store.durable import write_file


class Pins:
    """Reads and extends a project's lock file."""

    def __init__(self, project_folder: Path) -> None:
        self._path = project_folder / "seqassets.lock"
        self._updated: set[str] = set()

    def commit(self, repository: str, revision: str | None) -> str | None:
        return self._read().get(_key(repository, revision))

    def pin(self, repository: str, revision: str | None, *, update: bool) -> None:
        """Resolve the name, unless it is pinned and may not move."""
        key, pinned = _key(repository, revision), self.commit(repository, revision)
        if key in self._updated or (pinned and not update):
            return
        commit = latest_commit(repository, revision, fall_back_to_cache=not update)
        self._updated.add(key)
        if commit != pinned:
            commits = dict(sorted({**self._read(), key: commit}.items()))
            write_file(self._path, json.dumps({"hub": commits}, indent=2) + "\n")

    def _read(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._path.read_bytes())["hub"])
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(
                f"{self._path} is damaged ({error}). Restore it, or delete it to take the hub's "
                "newest commits."
            ) from error


def _key(repository: str, revision: str | None) -> str:
    return f"{repository}@{revision}" if revision else repository
