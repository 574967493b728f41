"""The local files that a stage's settings name: getting them to workers, and watching for edits."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path, PurePath

from seqassets.errors import SeqassetsError
from seqassets.paths import user_cache
from seqassets.stage_api.context import Context
from seqassets.stage_api.resources import (
    HashedFile,
    HubResource,
    LocalResource,
    Resource,
    file_state,
)
from seqassets.store.cache import cached_file, caching, is_cached
from seqassets.store.hashing import checksum, digest
from seqassets.store.layout import Store, process_name

# A setting's files travel inside the job up to this size in all. A key file is thus never stored.
_IN_JOB_BYTES = 1 << 20
# A stage may check files that it does not depend on, such as a model's tokenizer.
_UNSELECTED_BYTES = 50 << 20


class FileWatch:
    """Follows the local files that a stage's settings name, from before the stage reads them.

    A shard is stored under those files' hashes. One made from other content would be reused as
    soon as the edit was undone.
    """

    def __init__(self, context: Context) -> None:
        self._states = {file: file_state(file.path) for file in hashed_files(context)}
        for file, state in self._states.items():
            if state and not _is_here(file):
                raise _changed(file.path)

    def check(self) -> None:
        for file, state in self._states.items():
            if file_state(file.path) != state:
                raise _changed(file.path)


def hashed_files(context: Context) -> list[HashedFile]:
    local = (each for each in context.resources.values() if isinstance(each, LocalResource))
    return [file for each in local for file in each.hashed]


def are_here(files: list[HashedFile]) -> bool:
    """Whether this machine has these files, under the same paths and with the same content."""
    return all(map(_is_here, files))


def _is_here(file: HashedFile) -> bool:
    with suppress(OSError):
        state = file_state(file.path)
        return state == file.state or _checksum_in(file.path, state) == file.checksum
    return False


@lru_cache(maxsize=1024)
def _checksum_in(path: Path, state: tuple[int, ...] | None) -> str:
    return checksum(path)


@dataclass(frozen=True)
class SentFile:
    checksum: str
    size: int
    content: bytes | None
    """None for a file that lies in the store's cache."""


SentFiles = Mapping[str, Mapping[Path, SentFile]]
"""By setting, and by each file's path on the build's machine."""


def send_files(context: Context) -> SentFiles:
    """Make the named files available to other machines. The store takes each content once."""
    return {
        setting: _send(context.store, resource)
        for setting, resource in context.resources.items()
        if isinstance(resource, LocalResource) and resource.hashed
    }


def _send(store: Store, resource: LocalResource) -> dict[Path, SentFile]:
    checksums = {file.path: file.checksum for file in resource.hashed}
    for folder in {path.parent for path in checksums} if resource.path.is_dir() else ():
        for path in set(folder.glob("[!.]*")) - checksums.keys():
            if path.is_file() and path.stat().st_size <= _UNSELECTED_BYTES:
                checksums[path] = _checksum_in(path, file_state(path))
    sizes = {path: path.stat().st_size for path in checksums}
    is_small = sum(sizes.values()) <= _IN_JOB_BYTES

    def send(path: Path) -> SentFile:
        file = SentFile(checksums[path], sizes[path], path.read_bytes() if is_small else None)
        if not is_small and not is_cached(store, key := _key(store, file)):
            with caching(store, key) as draft:
                if checksum(shutil.copyfile(path, draft)) != file.checksum:
                    raise _changed(path)
        return file

    return {path: send(path) for path in checksums}


def _key(store: Store, file: SentFile) -> PurePath:
    """`gc` frees these whenever no build is running."""
    return store.cache("sent") / file.checksum


def with_received_files(context: Context, sent: SentFiles) -> Context:
    """The context for a worker. It uses the originals where it can see them, and else copies."""

    def here(setting: str, resource: Resource) -> Resource:
        if isinstance(resource, HubResource):
            return replace(resource, cache=context.store.local_cache("hub"))
        if are_here(list(resource.hashed)):
            return resource
        if setting not in sent:
            raise SeqassetsError(
                f"The worker {process_name()} lacks {resource.path} as it was when the build "
                "began. Build again, and it will be sent."
            )
        return _received(context.store, resource, sent[setting])

    resources = {setting: here(setting, each) for setting, each in context.resources.items()}
    return replace(context, resources=resources)


def _received(store: Store, resource: LocalResource, files: Mapping[Path, SentFile]) -> Resource:
    names = {path: path.relative_to(resource.path.parent) for path in files}
    with received_folder(sorted([str(names[p]), f.checksum] for p, f in files.items())) as folder:
        for path, file in files.items():
            if not _is_here(HashedFile(copy := folder / names[path], (), file.checksum)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                _fetch(store, path, file, copy)
    copies = {folder / names[file.path]: file.checksum for file in resource.hashed}
    hashed = (HashedFile(copy, file_state(copy), content) for copy, content in copies.items())
    return LocalResource(resource.identity, folder / resource.path.name, tuple(hashed))


def _fetch(store: Store, path: Path, file: SentFile, copy: Path) -> None:
    if file.content is not None:
        copy.write_bytes(file.content)
    else:
        with cached_file(store, _key(store, file)) as cached:
            if not cached:
                raise SeqassetsError(f"The store's copy of {path} was lost. Build again.")
            # A cached file ends with a seal.
            with shutil.copyfile(cached, copy).open("r+b") as sealed:
                sealed.truncate(file.size)
    if _checksum_in(copy, file_state(copy)) != file.checksum:
        raise _changed(path)


@contextmanager
def received_folder(content: object) -> Iterator[Path]:
    """Where this machine keeps some files that a build has sent, of which `content` tells all.

    Fill it inside the block, for which the machine's other workers wait.
    """
    from filelock import FileLock

    (top := user_cache().absolute() / "received").mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(top / f"{digest(content)}.lock"):
        yield top / digest(content)


def _changed(path: Path) -> SeqassetsError:
    return SeqassetsError(
        f"{path} is not as it was when the build began. Build again once it is complete."
    )
