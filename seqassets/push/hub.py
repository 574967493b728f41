"""A dataset repository on the Hugging Face Hub, as a `Destination`."""

import re
import tempfile
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from huggingface_hub import CommitOperationAdd, CommitOperationCopy, CommitOperationDelete, HfApi
from huggingface_hub.hf_api import RepoFile

from seqassets.errors import UsageError
from seqassets.push.destinations import NOT_A_FILE, PushServer

T = TypeVar("T")
Operation = CommitOperationAdd | CommitOperationCopy | CommitOperationDelete

# The Hub advises this many changes a commit, since a longer one can time out.
_COMMIT_FILES = 100


class _HubServer(PushServer):
    @cached_property
    def _file_system(self) -> HfApi:
        return HfApi(self._options.get("endpoint"), self._options.get("token"))


class HubRepository:
    """Uploads each large file at once, and gathers the changes into few commits."""

    def __init__(self, url: str, options: dict[str, Any], message: str) -> None:
        if not (found := re.fullmatch(r"hf://datasets/([\w.-]+/[\w.-]+)/?", url)):
            raise UsageError(f"Cannot push to {url}. Write hf://datasets/OWNER/NAME.")
        self._url, self._server, self._message = url, _HubServer(url, options), message
        self._repository: dict[str, Any] = {"repo_id": found[1], "repo_type": "dataset"}
        self._exists = self._ask(lambda api: api.repo_exists(**self._repository))
        self._waiting: dict[str, Operation] = {}

    def sizes(self, folders: Iterable[str]) -> dict[str, int]:
        """One listing of the whole repository takes fewer calls than one for each folder."""
        if not self._exists:
            return {}
        listing = self._ask(
            lambda api: list(api.list_repo_tree(recursive=True, **self._repository))
        )
        return {e.path: e.size if isinstance(e, RepoFile) else NOT_A_FILE for e in listing}

    def read(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            place = {"filename": name, "local_dir": folder, **self._repository}
            return Path(self._ask(lambda api: api.hf_hub_download(**place))).read_bytes()

    def put(self, name: str, file: Path) -> None:
        if not self._exists:
            self._ask(lambda api: api.create_repo(private=True, exist_ok=True, **self._repository))
            self._exists = True
        added = CommitOperationAdd(name, file)
        self._ask(lambda api: api.preupload_lfs_files(additions=[added], **self._repository))
        # A small file goes with its commit, and by then its path may hold another.
        if isinstance(added.path_or_fileobj, str):
            added.path_or_fileobj = file.read_bytes()
        self._add(added)

    def copy(self, name: str, new_name: str) -> None:
        if name in self._waiting:
            self.finish()
        self._add(CommitOperationCopy(name, new_name))

    def remove(self, name: str) -> None:
        if name in self._waiting:
            self.finish()
        self._add(CommitOperationDelete(name))

    def finish(self) -> None:
        if self._waiting:
            commit = {"commit_message": self._message, **self._repository}
            # The client marks the operations that it is given, and a retry needs them as they were.
            operations = self._waiting.values()
            self._ask(lambda api: api.create_commit(operations=map(copy, operations), **commit))
            self._waiting = {}

    def _add(self, operation: Operation) -> None:
        self._waiting[operation.path_in_repo] = operation
        if len(self._waiting) >= _COMMIT_FILES:
            self.finish()

    def _ask(self, call: Callable[[HfApi], T]) -> T:
        return self._server.request(self._url, call)
