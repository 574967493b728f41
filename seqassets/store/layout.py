"""Where things lie in a store."""

import errno
import gc
import json
import os
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import xxhash
from pydantic import BaseModel, ValidationError

from seqassets.errors import SeqassetsError
from seqassets.paths import expand_home
from seqassets.store.durable import write_file
from seqassets.store.hashing import digest
from seqassets.store.records import Manifest

FORMAT = 2
PRIVATE = ".seqassets"
MANIFEST = "manifest.json"
REPAIR = "Run seqassets verify --repair, and build again."

_SEAL = b',"seal":"'

R = TypeVar("R", bound=BaseModel)

# The parsed records that are still in use, by the hash of their bytes. They are frozen, so a
# second reader of the same bytes can share one.
_PARSED_RECORDS: WeakValueDictionary[tuple[type, int], BaseModel] = WeakValueDictionary()


class DamagedRecord(SeqassetsError):
    """One of the store's JSON files is not as it was written."""


@dataclass(frozen=True)
class Store:
    """A store's folder. Nothing inside it names an absolute path to it, so it can be moved."""

    root: Path
    opened_at: int = field(default_factory=time.time_ns, compare=False, repr=False)
    """In Unix nanoseconds. A file that was last checked before this is checked again."""

    @cached_property
    def private(self) -> Path:
        return self.root / PRIVATE

    @property
    def exists(self) -> bool:
        return self._format_file.exists()

    @property
    def _format_file(self) -> Path:
        return self.private / "store.json"

    def create(self) -> None:
        if self.exists:
            return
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
        write_file(self._format_file, json.dumps({"format": FORMAT}))

    def raise_format(self) -> None:
        """Call it before a shard is stored. A release that could not read it then refuses."""
        if self.check_format() < FORMAT:
            write_file(self._format_file, json.dumps({"format": FORMAT}))

    def check_format(self) -> int:
        """The store's format. It refuses one that is too new."""
        try:
            found = int(json.loads(self._format_file.read_bytes())["format"])
        except (FileNotFoundError, NotADirectoryError):
            return FORMAT
        except (ValueError, KeyError, TypeError) as error:
            raise SeqassetsError(
                f"{self._format_file} is damaged. If no newer release has written to this store, "
                f'make it hold {{"format": {FORMAT}}}.'
            ) from error
        if found > FORMAT:
            raise SeqassetsError(
                f"The store {self.root} has format {found}, and this release reads formats up to "
                f"{FORMAT}. Upgrade seqassets."
            )
        return found

    def shard_folder(self, fingerprint: str) -> Path:
        return self.private / f"shards/{fingerprint[:2]}/{fingerprint}"

    def shard_folders(self) -> list[Path]:
        return sorted((self.private / "shards").glob("*/*"))

    def suspect_folder(self, fingerprint: str) -> Path:
        """Where a repair moves a shard that is whole, but may have been built from damage."""
        return self.private / "suspect" / fingerprint

    def manifest(self, fingerprint: str) -> Manifest | None:
        """The shard's manifest, if the shard has been built."""
        return read_record(Manifest, self.shard_folder(fingerprint) / MANIFEST)

    def asset_folder(self, asset: str) -> Path:
        return self.private / "assets" / asset

    def tokenizer_file(self, tokenizer: str) -> Path:
        """The store's copy of a tokenizer that a column names, so that ids decode offline."""
        return self.private / "tokenizers" / f"{digest(tokenizer)}.json"

    @property
    def dagster_home(self) -> Path:
        """Where Dagster keeps its records, unless the user has a `DAGSTER_HOME`."""
        return self.private / "dagster"

    def cache(self, kind: str) -> Path:
        """A folder of results that can be worked out again."""
        return self.private / "cache" / kind

    def part_cache(self, content: str) -> Path:
        """The cached results about the part with this content hash. `gc` frees both together."""
        return self.cache("parts") / content

    def version_cache(self, asset: str, version: str) -> Path:
        """The cached results about a version. `gc` frees both together."""
        return self.cache("versions") / asset / version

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
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def sweep_scratch(self) -> None:
        """Remove what killed builds on this machine left behind."""
        for folder in (self.private / "scratch").glob("*@*"):
            if has_ended(folder.name.rpartition("@")[0]):
                shutil.rmtree(folder, ignore_errors=True)


def user_cache() -> Path:
    """A folder of results that serve all of the user's stores, and can be worked out again."""
    from platformdirs import user_cache_path

    own = os.environ.get("SEQASSETS_CACHE")
    return expand_home(own) if own else user_cache_path("seqassets")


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
    key = (model, xxhash.xxh3_128_intdigest(content))
    if isinstance(known := _PARSED_RECORDS.get(key), model):
        return known
    body, has_seal, seal = content.rpartition(_SEAL)
    if not has_seal or seal == f'{xxhash.xxh3_64_hexdigest(body)}"}}'.encode():
        with suppress(ValidationError), _collector_paused():
            record = _PARSED_RECORDS[key] = model.model_validate_json(content)
            return record
    raise DamagedRecord(f"{path} is damaged. {REPAIR}")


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


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would slow the parsing of a version of many shards."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@cache
def _machine() -> str:
    """The host name and the PID namespace, since containers can share the name alone."""
    with suppress(OSError):
        return f"{socket.gethostname()}.{Path('/proc/self/ns/pid').stat().st_ino}"
    return socket.gethostname()


def process_name() -> str:
    """This process, in a form that is unique among the machines that share a store."""
    return f"{_machine()}@{os.getpid()}"


def has_ended(process: str, *, if_unknown: bool = False) -> bool:
    """Whether the process of this `process_name` has ended. On another machine, `if_unknown`."""
    import psutil

    host, _, pid = process.rpartition("@")
    if host != _machine():
        return if_unknown
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
