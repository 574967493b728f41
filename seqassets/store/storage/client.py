"""Requests through s3fs or gcsfs. A failure names its remedy, and shows no credential."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from seqassets.errors import SeqassetsError, import_extra, remember_secret

T = TypeVar("T")

CONNECTIONS = 64
CLIENTS = {"s3": ("s3fs", "s3"), "gs": ("gcsfs", "gcs")}
"""By scheme, the module and the extra that installs it."""
_KEYS_FROM = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
}
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")

# A forked child makes its own clients. It keeps its parent's, since closing one would close
# connections that the parent still uses.
_clients: dict[tuple[object, ...], Any] = {}
_locks: dict[int, "threading.RLock"] = {}


class BucketError(SeqassetsError):
    """A request to a store's bucket failed, after the client's own retries."""


class ReadOnlyBucket(BucketError, PermissionError):
    """The bucket refused a write. It is an `OSError`, as the refusal of a read-only folder is."""


class Conflict(BucketError):
    """Another conditional put of the same key was under way. Trying again settles it."""


def request(url: str, ask: Callable[[Any], T], *, writes: bool = False) -> T:
    """Call `ask` with the fsspec file system of the store at `url`.

    A missing key raises `FileNotFoundError`, a failed condition `FileExistsError`, and a range that
    starts after the key's end `EOFError`.
    """
    try:
        return ask(_client(url.partition("://")[0]))
    except SeqassetsError:
        raise
    # Each client has errors of its own, and of its HTTP library.
    except Exception as error:
        failure = _explained(url, error, writes)
    # Outside the handler, since a traceback would show the client's own message too.
    raise failure


def _client(scheme: str) -> Any:
    # A long-lived process, such as a notebook's, may be given other keys or another endpoint.
    names = ("AWS_ENDPOINT_URL", "AWS_PROFILE", "STORAGE_EMULATOR_HOST", *_SECRET_VARIABLES)
    key = (os.getpid(), scheme, *map(os.environ.get, names))
    with _locks.setdefault(os.getpid(), threading.RLock()):
        if key not in _clients:
            import fsspec

            import_extra(*CLIENTS[scheme])
            for name in _SECRET_VARIABLES:
                remember_secret(os.environ.get(name, ""))
            # With more concurrency, s3fs asks for a key's size before each read of it.
            own = {"max_concurrency": 1, "config_kwargs": {"max_pool_connections": CONNECTIONS}}
            client = fsspec.filesystem(
                scheme,
                skip_instance_cache=True,
                use_listings_cache=False,
                **(own if scheme == "s3" else {"cache_timeout": 0}),
            )
            if scheme == "s3":
                # Threads that all made the first request would each set up a session.
                client.connect()
            _clients[key] = client
        return _clients[key]


def _explained(url: str, error: Exception, writes: bool) -> Exception:
    scheme, _, path = url.partition("://")
    root: BaseException = error
    while root.__cause__:
        root = root.__cause__
    response = getattr(root, "response", None)
    code = response.get("Error", {}).get("Code") if isinstance(response, dict) else None
    code = code or getattr(root, "code", None)
    cause = (str(error).strip().partition("\n")[0] or type(error).__name__).rstrip(".")
    if code == "NoSuchBucket" or "bucket does not exist" in cause:
        return missing_bucket(url)
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(url)
    if isinstance(error, FileExistsError) or code in ("PreconditionFailed", 412):
        return FileExistsError(url)
    if code in ("InvalidRange", 416):
        return EOFError(url)
    if code == "ConditionalRequestConflict":
        return Conflict(f"Too many builds are writing to {url} at once. Build again.")
    is_denied = isinstance(error, PermissionError) or code == 401 or cause.startswith("Forbidden")
    if is_denied or "Credential" in type(root).__name__:
        verb, kind = ("write to", ReadOnlyBucket) if writes else ("read", BucketError)
        return kind(
            f"No access to {verb} the store {url} ({cause}). Check {_KEYS_FROM[scheme]}, and that "
            f"they may list, read, write and delete in {path}."
        )
    if isinstance(error, OSError) and error.filename:
        # This is a failure of the local disk, and not of the bucket.
        return error
    endpoint = "AWS_ENDPOINT_URL and the network" if scheme == "s3" else "the network"
    return BucketError(
        f"A request to the store {url} failed ({cause}). Check {endpoint}, and run the command "
        "again; finished shards stay."
    )


def missing_bucket(url: str) -> BucketError:
    scheme, _, path = url.partition("://")
    hint = " and AWS_ENDPOINT_URL" if scheme == "s3" else ""
    return BucketError(
        f'The bucket "{path.partition("/")[0]}" of the store {url} does not exist. Create it, or '
        f"check its name{hint}."
    )
