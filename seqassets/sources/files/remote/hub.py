"""The Hugging Face hub, with each repository held at one commit."""

from typing import Any

from huggingface_hub import HfApi, HfFileSystem

Details = dict[str, Any]


class Hub:
    """As much of a file system as a source needs.

    The hub allows few calls to its API. Nothing can change within a commit, so one listing answers
    every later question about a folder's files, and no file is asked about after it is read.
    """

    def __init__(self, system: HfFileSystem) -> None:
        self._system = system
        self._pinned_roots: dict[str, str] = {}

    def invalidate_cache(self) -> None:
        """A commit's listings stay true."""

    def info(self, url: str) -> Details:
        # A bucket has no commits.
        return self._system.info(self._pinned(url), refresh=url.startswith("hf://buckets/"))

    def glob(self, url: str, detail: bool) -> dict[str, Details]:
        return self._as_named(self._system.glob(self._pinned(url), detail=detail), url)

    def find(self, url: str, detail: bool) -> dict[str, Details]:
        return self._as_named(self._system.find(self._pinned(url), detail=detail), url)

    def cat_file(self, url: str, **span: int) -> Any:
        return self._system.cat_file(self._pinned(url), cache_type="none", **span)

    def _pinned(self, url: str) -> str:
        found: Any = self._system.resolve_path(url)
        if found.root not in self._pinned_roots:
            self._pinned_roots[found.root] = self._pin(found)
        return f"{self._pinned_roots[found.root]}/{found.path}".rstrip("/")

    def _pin(self, found: Any) -> str:
        if not hasattr(found, "revision"):
            return str(found.root)
        # It takes a list, though its annotation says one name.
        only_commit: Any = ["sha"]
        commit = HfApi(self._system.endpoint, self._system.token).repo_info(
            found.repo_id, revision=found.revision, repo_type=found.repo_type, expand=only_commit
        )
        return f"{found.root.partition('@')[0]}@{commit.sha}" if commit.sha else str(found.root)

    def _as_named(self, listing: Any, url: str) -> dict[str, Details]:
        """A file's name leaves the commit out, so that a new commit reads only what it changed."""
        root = self._system.resolve_path(url).root
        pinned = self._pinned_roots[root]
        return {root + name.removeprefix(pinned): details for name, details in listing.items()}
