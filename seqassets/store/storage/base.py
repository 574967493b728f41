"""The operations on keys that the store is built from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple, TypeVar

from seqassets.errors import SeqassetsError

T = TypeVar("T")
U = TypeVar("U")

Ranges = Sequence[tuple[int, int]]
"""Each is the offset of a first byte, and the offset after a last one."""


class DamagedObject(SeqassetsError):
    """What was fetched from a bucket does not have its checksums."""


class Entry(NamedTuple):
    """A key that exists."""

    key: str
    size: int
    """The bytes that it takes up, which in a bucket are compressed."""
    modified: float
    """In Unix seconds, by the storage's own clock."""


class Storage(ABC):
    """Bytes under keys such as `objects/ab/abcd`. A reader sees a whole put, or none of it.

    A storage can be pickled, holds no credential, and goes on working in a forked process.
    """

    @abstractmethod
    def name(self, key: str) -> str:
        """The key's path or URL, for messages."""

    @abstractmethod
    def get(self, key: str) -> bytes | None:
        """All of the key's bytes, or None if there is no such key."""

    @abstractmethod
    def put(self, key: str, content: bytes, *, durable: bool = True) -> None:
        """Unless `durable`, a power cut may lose the bytes or cut them short."""

    @abstractmethod
    def put_if_absent(self, key: str, content: bytes) -> bool:
        """Of all who put one key, at most one gets True, and the key holds the first one's bytes.

        The first one may get False too, when its request was sent again after a lost answer.
        """

    @abstractmethod
    def put_file(
        self, key: str, draft: Path, cuts: Iterable[int] = (), *, durable: bool = True
    ) -> None:
        """Put a file of any size, and take `draft` away. It must lie in the store's scratch folder.

        `cuts` are the offsets at which the ranges that readers will ask for start and stop.
        """

    @abstractmethod
    def local_file(self, key: str, ranges: Ranges | None = None) -> AbstractContextManager[Path]:
        """A file on this machine that holds these ranges of what `put_file` put, or all of it.

        Open or map the file inside the block, since it may be evicted afterwards. Bytes outside
        the ranges may be zeros. A missing key raises `FileNotFoundError`.
        """

    @abstractmethod
    def blocks(self, key: str) -> Iterator[memoryview]:
        """All that `put_file` put, from the storage itself and never from a local copy."""

    @abstractmethod
    def stat(self, key: str) -> Entry | None: ...

    @abstractmethod
    def list(self, prefix: str) -> Sequence[Entry]:
        """The keys at any depth under `prefix/`, in order."""

    @abstractmethod
    def children(self, prefix: str) -> Sequence[str]:
        """The names that come directly after `prefix/` in some key, in order."""

    @abstractmethod
    def delete(self, keys: Iterable[str]) -> None:
        """Delete those of these keys that exist."""

    def get_range(self, key: str, start: int, stop: int) -> bytes:
        """Some of the bytes that `put_file` put."""
        with self.local_file(key, [(start, stop)]) as path, path.open("rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def remembering(self, prefixes: Collection[str]) -> AbstractContextManager[None]:
        """Inside the block, what others did under these prefixes may be seen a moment late.

        Where requests are slow, one listing then answers many questions. Any put or delete by
        this process, such as that of a lease, makes the next answer a fresh one.
        """
        return nullcontext()

    def each(self, function: Callable[[T], U], items: Iterable[T]) -> Sequence[U]:
        """The result of `function` for each item. Where requests are slow, many run at once."""
        return [function(item) for item in items]
