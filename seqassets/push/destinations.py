"""The places that a version can be pushed to. Each puts a file whole or not at all."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from seqassets.errors import UsageError
from seqassets.paths import expand_home
from seqassets.sources.files.remote.server import Missing, Server
from seqassets.sources.secrets import public_url, scheme_of
from seqassets.store.durable import move_file

NOT_A_FILE = -1
"""The size of a folder or a link."""
DRAFT = ".seqassets-push.part"
"""A file on its way into a folder. It has one name, so a push reuses what a killed one left."""


class Destination(Protocol):
    """Files by their relative names. Changes take effect in the order in which they are made."""

    def sizes(self, folders: Iterable[str]) -> dict[str, int]:
        """The size of all that lies in these folders, and perhaps of more. The top one is ""."""

    def read(self, name: str) -> bytes: ...

    def put(self, name: str, file: Path) -> None: ...

    def copy(self, name: str, new_name: str) -> None:
        """Without sending the bytes again."""

    def remove(self, name: str) -> None: ...

    def finish(self) -> None:
        """Make sure that every change has taken effect."""


def open_destination(address: str, options: dict[str, Any], message: str) -> Destination:
    """Nothing is made until the first `put`. `message` is for a destination that keeps commits."""
    scheme = scheme_of(address)
    if scheme is None:
        return Folder(expand_home(address))
    if scheme not in ("s3", "gs", "hf"):
        raise UsageError(f"Cannot push to {scheme}://. Give a folder, or an s3, gs or hf URL.")
    if public_url(address) != address:
        raise UsageError(f"{scheme}:// takes its keys from the environment, not from the URL.")
    if scheme == "hf":
        from seqassets.push.hub import HubRepository

        return HubRepository(address, options, message)
    return Bucket(address, options)


def folder_of(name: str) -> str:
    return name.rpartition("/")[0]


class Folder:
    def __init__(self, root: Path) -> None:
        if root.exists() and not root.is_dir():
            raise UsageError(f"{root} is a file. Name a folder to push to.")
        self._root = root

    def sizes(self, folders: Iterable[str]) -> dict[str, int]:
        return {
            str(PurePosixPath(folder, path.name)): (
                path.stat().st_size if path.is_file() and not path.is_symlink() else NOT_A_FILE
            )
            for folder in folders
            if (self._root / folder).is_dir()
            for path in (self._root / folder).iterdir()
        }

    def read(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def put(self, name: str, file: Path) -> None:
        draft = self._root / DRAFT
        self._root.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, draft)
        move_file(draft, self._root / name)

    def copy(self, name: str, new_name: str) -> None:
        self.put(new_name, self._root / name)

    def remove(self, name: str) -> None:
        (self._root / name).unlink(missing_ok=True)
        with suppress(OSError):  # Only folders that are now empty go.
            for folder in PurePosixPath(name).parents[:-1]:
                (self._root / folder).rmdir()

    def finish(self) -> None:
        pass


class PushServer(Server):
    """A client whose errors speak of a push."""

    _verb, _again = "push to", "push again; finished files are not sent twice"

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        super().__init__(url, options, "push")

    @property
    def _settings(self) -> tuple[str, str]:
        return "the destination's URL", "storage_options in Python"


class Bucket:
    """A prefix on S3 or Google Cloud Storage. The bucket must exist."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._server = url.rstrip("/"), PushServer(url, options)

    def sizes(self, folders: Iterable[str]) -> dict[str, int]:
        found = {}
        for folder in folders:
            with suppress(Missing):
                for entry in self._call("ls", folder, detail=True, refresh=True):
                    name = str(PurePosixPath(folder, PurePosixPath(entry["name"]).name))
                    found[name] = entry["size"] if entry["type"] == "file" else NOT_A_FILE
        return found

    def read(self, name: str) -> bytes:
        return bytes(self._call("cat_file", name))

    def put(self, name: str, file: Path) -> None:
        url = f"{self._url}/{name}"
        self._server.request(url, lambda system: system.put_file(str(file), url))

    def copy(self, name: str, new_name: str) -> None:
        self._call("cp_file", name, f"{self._url}/{new_name}")

    def remove(self, name: str) -> None:
        self._call("rm_file", name)

    def finish(self) -> None:
        pass

    def _call(self, method: str, name: str, *arguments: Any, **options: Any) -> Any:
        url = f"{self._url}/{name}".rstrip("/")
        return self._server.request(
            url, lambda system: getattr(system, method)(url, *arguments, **options)
        )
