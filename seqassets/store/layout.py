"""Where things lie in a store."""

import errno
import json
import math
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import xxhash
from pydantic import BaseModel, ValidationError

from seqassets.errors import SeqassetsError, UsageError
from seqassets.paths import expand_home, user_cache
from seqassets.store.durable import write_file
from seqassets.store.full_disk import PRIVATE as PRIVATE
from seqassets.store.full_disk import noting_if_full
from seqassets.store.garbage_collector import collector_paused
from seqassets.store.hashing import digest
from seqassets.store.records import Manifest
from seqassets.store.storage.base import Storage
from seqassets.store.storage.client import missing_bucket
from seqassets.store.storage.folder import FolderStorage

FORMAT = 2
MANIFEST = "manifest.json"
REPAIR = "Run seqassets verify --repair, and build again."

_FORMAT_KEY = "store.json"
# A URL that has been through `Path` has lost one of its slashes.
_URL = re.compile(r"([a-z][a-z0-9+]+(?=://)|s3|gs)://?(.*)", re.IGNORECASE | re.DOTALL)
_BUCKET_AND_PREFIX = re.compile(r"[\w.-]+(/(?!\.\.?(/|$))[^/?#*\[\\\s]+)*")
_SEAL = b',"seal":"'

R = TypeVar("R", bound=BaseModel)

# The parsed records that are still in use, by the hash of their bytes. They are frozen, so a
# second reader of the same bytes can share one.
_PARSED_RECORDS: WeakValueDictionary[tuple[type, int], BaseModel] = WeakValueDictionary()


class DamagedRecord(SeqassetsError):
    """One of the store's JSON files is not as it was written."""


@dataclass(frozen=True)
class Store:
    """A store in a folder or a bucket. Nothing inside it names its place, so it can be moved.

    What it holds is reached through `storage`, by key. Paths are for what serves one machine only.
    """

    root: Path
    """The store's folder. For a bucket, a folder in the user's cache that no other machine sees."""
    url: str | None = None
    """None for a store in a folder."""
    opened_at: int = field(default_factory=time.time_ns, compare=False, repr=False)
    """In Unix nanoseconds. A file that was last checked before this is checked again."""
    answers_in: "Store | None" = field(default=None, compare=False, repr=False)
    """For a store that will be thrown away: the one that keeps the answers which it pays for."""

    @staticmethod
    def at(location: str | os.PathLike[str], start: Path = Path()) -> "Store":
        """The store at a URL, or at a path, which may be relative to `start`."""
        if not (found := _URL.fullmatch(os.fspath(location))):
            return Store((start / expand_home(location)).resolve())
        scheme, path = found[1].lower(), found[2].rstrip("/")
        if scheme not in ("s3", "gs"):
            raise UsageError(
                f"{scheme}:// cannot hold a store. Give a folder, or an s3:// or gs:// URL."
            )
        if not _BUCKET_AND_PREFIX.fullmatch(path):
            # The URL is not shown, since it may hold a password.
            raise UsageError(
                f"{scheme}://bucket/prefix is the form of a store's URL. Take out any space, "
                "wildcard or key: keys come from the environment."
            )
        return _in_bucket(f"{scheme}://{path}", time.time_ns())

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker on another machine keeps its local files in its own cache."""
        if self.url:
            return _in_bucket, (self.url, self.opened_at)
        return Store, (self.root, None, self.opened_at)

    @property
    def location(self) -> str:
        """The URL or the folder, as messages show it and as `at` takes it."""
        return self.url or str(self.root)

    @cached_property
    def private(self) -> Path:
        return self.root / PRIVATE

    @cached_property
    def storage(self) -> Storage:
        if not self.url:
            return FolderStorage(self.private)
        from seqassets.store.storage.bucket import BucketStorage

        return BucketStorage(self.url, PRIVATE)

    @cached_property
    def local(self) -> "Store":
        """The store in the folder `root`. For a bucket, it has what must be a lasting file on this
        machine: plain folders, the objects that they link to, and large results that are mapped."""
        return Store(self.root, None, self.opened_at) if self.url else self

    def read(self, model: type[R], key: str) -> R | None:
        """The record, or None if there is none. A damaged one raises `DamagedRecord`."""
        content = self.storage.get(key)
        return None if content is None else parse_record(model, content, self.storage.name(key))

    def write(self, key: str, record: BaseModel) -> None:
        self.storage.put(key, dump_record(record).encode())

    @property
    def exists(self) -> bool:
        return self._format_file() is not None

    def _format_file(self) -> bytes | None:
        """A bucket is asked only until it has one."""
        content: bytes | None = vars(self).get("_format") or self.storage.get(_FORMAT_KEY)
        if self.url:
            vars(self)["_format"] = content
        return content

    def create(self) -> None:
        self.private.mkdir(parents=True, exist_ok=True)
        if self.exists:
            return
        if self.url:
            self._require_conditional_puts()
        else:
            self._require_links()
        self._write_format()

    def _require_conditional_puts(self) -> None:
        key = f"probes/{uuid.uuid4().hex}"
        try:
            self.storage.put_if_absent(key, b"first")
        except FileNotFoundError:
            # Google's client does not tell a missing bucket from a missing key.
            raise missing_bucket(self.location) from None
        is_overwritten = self.storage.put_if_absent(key, b"second")
        self.storage.delete([key])
        if is_overwritten:
            raise SeqassetsError(
                f"The server of {self.url} ignores the condition of a put-if-absent, so two "
                "builds could overwrite each other's versions. Set store: to a folder, or to a "
                "bucket on a server that has conditional writes."
            )

    def _require_links(self) -> None:
        with self.scratch() as folder:
            try:
                (folder / "link").symlink_to("target")
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP):
                    raise
                raise SeqassetsError(
                    f"{self.root} is on a file system without symbolic links, which a store "
                    "needs. Set store: in the project file to a folder on another disk."
                ) from error

    def _write_format(self) -> None:
        self.storage.put(_FORMAT_KEY, json.dumps({"format": FORMAT}).encode())

    def raise_format(self) -> None:
        """Call it before a shard is stored. A release that could not read it then refuses."""
        # No bucket is made with an earlier format.
        if not self.url and self.check_format() < FORMAT:
            self._write_format()

    def check_format(self) -> int:
        """The store's format. It refuses one that is too new."""
        if (content := self._format_file()) is None:
            return FORMAT
        try:
            found = int(json.loads(content)["format"])
        except (ValueError, KeyError, TypeError) as error:
            raise SeqassetsError(
                f"{self.storage.name(_FORMAT_KEY)} is damaged. If no newer release has written to "
                f'this store, make it hold {{"format": {FORMAT}}}.'
            ) from error
        if found > FORMAT:
            raise SeqassetsError(
                f"The store {self.location} has format {found}, and this release reads formats "
                f"up to {FORMAT}. Upgrade seqassets."
            )
        return found

    def manifest(self, fingerprint: str) -> Manifest | None:
        """The shard's manifest, if the shard has been built."""
        return self.read(Manifest, manifest_key(fingerprint))

    def manifests(self, fingerprints: Iterable[str]) -> Sequence[Manifest | None]:
        return self.storage.each(self.manifest, fingerprints)

    def remembering(self, assets: Iterable[str]) -> AbstractContextManager[None]:
        """`Storage.remembering` for the records of these assets, and of their last failures."""
        return self.storage.remembering(["cache/failures", *(f"assets/{name}" for name in assets)])

    @property
    def dagster_home(self) -> Path:
        """Where Dagster keeps its records, unless the user has a `DAGSTER_HOME`."""
        return self.private / "dagster"

    def cache(self, kind: str) -> PurePosixPath:
        """The prefix of some results that can be worked out again, for the functions in `cache`."""
        return PurePosixPath("cache", kind)

    def local_cache(self, kind: str) -> Path:
        """A folder of such results that hold on this machine only."""
        return self.private / self.cache(kind)

    def part_cache(self, content: str) -> PurePosixPath:
        """The cached results about the part with this content hash. `gc` frees both together."""
        return self.cache("parts") / content

    def version_cache(self, asset: str, version: str) -> PurePosixPath:
        """The cached results about a version. `gc` frees both together."""
        return self.cache("versions") / asset / version

    def delete_under(self, prefix: str) -> None:
        """Delete all keys under a prefix, and what this machine keeps there."""
        self.discard(self.private / prefix)
        self.storage.delete(entry.key for entry in self.storage.list(prefix))

    def discard(self, folder: Path) -> None:
        """Delete a folder. It is renamed first, so that no reader sees it half deleted."""
        with self.scratch() as trash, suppress(FileNotFoundError):
            folder.rename(trash / folder.name)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A new folder on the store's file system, removed afterwards unless it was moved."""
        folder = self.private / f"scratch/{process_name()}@{uuid.uuid4().hex}"
        folder.mkdir(parents=True)
        try:
            with noting_if_full(folder):
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def sweep_scratch(self) -> None:
        """Remove what killed builds on this machine left behind."""
        for folder in (self.private / "scratch").glob("*@*"):
            if has_ended(folder.name.rpartition("@")[0]):
                shutil.rmtree(folder, ignore_errors=True)


def _in_bucket(url: str, opened_at: int) -> Store:
    # Two servers may each have a bucket of this name.
    name = digest([url, os.environ.get("AWS_ENDPOINT_URL")])[:16]
    return Store(user_cache().absolute() / "stores" / name, url, opened_at)


def manifest_key(fingerprint: str) -> str:
    return f"shards/{fingerprint[:2]}/{fingerprint}/{MANIFEST}"


def dump_record(record: BaseModel) -> str:
    """The record as JSON. Its last key, `seal`, holds the checksum of the text before that key."""
    body = record.model_dump_json().removesuffix("}")
    return f'{body}{_SEAL.decode()}{xxhash.xxh3_64_hexdigest(body.encode())}"}}'


def read_record(model: type[R], path: Path) -> R | None:
    """The record at `path`, or None if there is none. A damaged one raises `DamagedRecord`."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return None
    return parse_record(model, content, str(path))


def parse_record(model: type[R], content: bytes, name: str) -> R:
    key = (model, xxhash.xxh3_128_intdigest(content))
    if isinstance(known := _PARSED_RECORDS.get(key), model):
        return known
    body, has_seal, seal = content.rpartition(_SEAL)
    if not has_seal or seal == f'{xxhash.xxh3_64_hexdigest(body)}"}}'.encode():
        # The garbage collector would slow the parsing of a version of many shards.
        with suppress(ValidationError), collector_paused():
            record = _PARSED_RECORDS[key] = model.model_validate_json(content)
            return record
    raise DamagedRecord(f"{name} is damaged. {REPAIR}")


def read_cached_record(model: type[R], path: Path) -> R | None:
    """A record in the cache, where a damaged one counts as absent."""
    with suppress(DamagedRecord):
        return read_record(model, path)
    return None


def cached_record(model: type[R], path: Path, make: Callable[[], R]) -> R:
    """A record in the cache. One that is missing or damaged is made again."""
    if known := read_cached_record(model, path):
        return known
    record = make()
    with suppress(OSError):  # A store may be read-only.
        write_file(path, dump_record(record))
    return record


@cache
def _machine() -> str:
    """The host name and the PID namespace, since containers can share the name alone."""
    with suppress(OSError):
        return f"{socket.gethostname()}.{Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname()


def process_name() -> str:
    """This process, in a form that is unique among the machines that share a store."""
    return f"{_machine()}@{os.getpid()}"


def has_ended(process: str, *, if_unknown: bool = False, last_seen: float = math.inf) -> bool:
    """Whether the process of this `process_name` has ended. On another machine, `if_unknown`.

    One that began after `last_seen` only has its number, as is usual when a container restarts.
    """
    import psutil

    host, _, pid = process.rpartition("@")
    if host != _machine():
        return if_unknown
    try:
        found = psutil.Process(int(pid))
        return found.status() == psutil.STATUS_ZOMBIE or found.create_time() > last_seen
    except psutil.NoSuchProcess:
        return True
