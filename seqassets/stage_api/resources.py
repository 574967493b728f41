"""What a stage reads besides rows: local files, and hub repositories at a fixed commit."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from seqassets.errors import SeqassetsError
from seqassets.store.layout import cached_record
from seqassets.store.records import Record

if TYPE_CHECKING:
    from huggingface_hub import ModelInfo

Select = Callable[[Sequence[str]], Sequence[str]]

_HUB_SECONDS = 20
"""How long to wait for the hub to say what a repository holds. Its client would wait for ever."""
_TOKENIZER_FILES = (
    *("config.json", "tokenizer*", "vocab*", "merges.txt", "*tokens*.json", "*.model", "*.codes"),
    *("*.tiktoken", "*.spm", "chat_template*", "*.py", "sentence_bert_config.json"),
)


def usual_files(setting: str, names: Sequence[str]) -> Sequence[str]:
    """For a setting called `tokenizer` or `model`, the files that loading one needs; else all."""
    if setting == "tokenizer":
        return _matching(names, *_TOKENIZER_FILES)
    if setting == "model":
        weights = _matching(names, "model*.safetensors*") or _matching(names, "pytorch_model*.bin*")
        return [*_matching(names, "config.json", "*.py"), *weights]
    return names


def _matching(names: Sequence[str], *patterns: str) -> list[str]:
    return [
        name
        for name in names
        if "/" not in name and any(fnmatch(name, pattern) for pattern in patterns)
    ]


def file_state(path: Path) -> tuple[int, ...] | None:
    """What any edit of the file changes, or None if there is no such file."""
    with suppress(FileNotFoundError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


class HashedFile(NamedTuple):
    path: Path
    state: tuple[int, ...] | None
    """From before it was hashed."""
    checksum: str


@dataclass(frozen=True)
class LocalResource:
    identity: str
    path: Path
    hashed: tuple[HashedFile, ...] = ()
    """The user's files that `identity` stands for. Those of an asset never change."""

    def fetch(self, select: Select) -> Path:
        return self.path


class _Listing(Record):
    names: list[str]


@dataclass(frozen=True)
class HubResource:
    repository: str
    commit: str
    cache: Path
    """Where the repository's list of files is kept, so that a later build needs no network."""
    waits: list[float] = field(default_factory=list, compare=False)
    """The seconds that each `fetch` took."""

    @property
    def identity(self) -> str:
        return f"{self.repository}@{self.commit}"

    def fetch(self, select: Select) -> Path:
        from huggingface_hub import hf_hub_download

        started = time.time()
        with _hub_errors(self.repository):
            names = select(self._file_names())
            paths = [hf_hub_download(self.repository, name, revision=self.commit) for name in names]
        self.waits.append(time.time() - started)
        if not paths:
            raise SeqassetsError(
                f"{self.repository} holds none of the files that this stage needs. Check the name."
            )
        return Path(paths[0]).parents[names[0].count("/")]

    def _file_names(self) -> list[str]:
        def ask() -> _Listing:
            files = _hub_info(self.repository, self.commit).siblings or []
            return _Listing(names=[file.rfilename for file in files])

        try:
            return cached_record(_Listing, self.cache / f"{self.commit}.json", ask).names
        except Exception:
            if folder := _downloaded(self.repository, self.commit):
                return list_files(folder)
            raise


Resource = LocalResource | HubResource


def list_files(folder: Path) -> list[str]:
    """The files in and below a folder, less hidden ones."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return sorted(
        path.as_posix() for path in paths if not any(part.startswith(".") for part in path.parts)
    )


def latest_commit(repository: str, revision: str | None, *, fall_back_to_cache: bool) -> str:
    """The commit that the hub gives, or if it does not answer, that of a downloaded copy."""
    with _hub_errors(repository):
        try:
            return str(_hub_info(repository, revision).sha)
        except Exception:
            if fall_back_to_cache and (folder := _downloaded(repository, revision)):
                return folder.name
            raise


def _hub_info(repository: str, revision: str | None) -> "ModelInfo":
    from huggingface_hub import model_info

    return model_info(repository, revision=revision, timeout=_HUB_SECONDS)


def _downloaded(repository: str, revision: str | None) -> Path | None:
    """The folder of this revision in the client's cache, whichever of its files are there."""
    from huggingface_hub import constants

    cached = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    snapshots = {folder.name: folder for folder in cached.glob("snapshots/*")}
    if (branch := cached / "refs" / (revision or "main")).is_file():
        return snapshots.get(branch.read_text().strip())
    if revision and revision != "main":
        return snapshots.get(revision)
    # Files that were fetched by their commit, as they are here, leave no record of a branch.
    is_plain = len(snapshots) == 1 and not any(cached.glob("refs/*"))
    return next(iter(snapshots.values())) if is_plain else None


@contextmanager
def _hub_errors(repository: str) -> Iterator[None]:
    try:
        yield
    except SeqassetsError:
        raise
    # The client raises errors of its own, of its HTTP library and of the system.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise SeqassetsError(
            f'"{repository}" is not a folder, and the Hugging Face hub did not give it ({cause}). '
            "Check the name, the revision and the network; log in with `hf auth login` if it is "
            "private; or give the path of a local copy."
        ) from error
