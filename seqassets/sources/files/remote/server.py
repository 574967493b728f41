"""A client for one entry's server. Its failures name their remedy, and show no credential."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from seqassets.errors import SeqassetsError, UsageError, import_extra
from seqassets.sources.secrets import HIDDEN, OPTIONS, public_url, redacted, scheme_of
from seqassets.store.full_disk import describe_full_disk, is_out_of_space

T = TypeVar("T")

FIRST_WAIT_SECONDS = 0.5
_TRIES = 5
_SILENCE_SECONDS = 60
_BUSY_STATUSES = (408, 429)
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "HF_TOKEN")
_KEYS_FROM = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or for a public bucket anon: true under",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS, or for a public bucket token: anon under",
    "hf": "HF_TOKEN, or token: under",
}
_WITHOUT_LISTING = (
    " Without s3:ListBucket, a folder, a glob or a missing file gets this answer too."
)


def _is_from_variables(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_from_variables, value.values()))
    return bool(_VARIABLE.search(str(value)))


class Missing(SeqassetsError):
    """The server has no such file or folder."""


class Denied(SeqassetsError):
    """The server does not grant this request."""


class RetryableError(SeqassetsError):
    """A failure that another try may not have."""


class Server:
    """Makes the requests for the URLs that share a `key`. `place` is their source's."""

    _verb, _again = "read", "build again; finished files are not read twice"

    def __init__(self, url: str, options: dict[str, Any], place: str) -> None:
        self.scheme, self._url, self._place = str(scheme_of(url)), url, place
        self.has_folders = self.scheme not in ("http", "https")
        self._as_written, self._options = options, self._with_variables(options)
        self.key = repr([self.scheme if self.has_folders else url, options])

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets no client, and takes credentials from its own environment."""
        return {k: v for k, v in vars(self).items() if k not in ("_options", "_file_system")}

    @cached_property
    def _options(self) -> dict[str, Any]:
        return dict(self._with_variables(self._as_written))

    @property
    def holds_credential(self) -> bool:
        """Whether its URL or its options, as they are pickled, may have one written in them."""
        options = {k: v for k, v in self._as_written.items() if not _is_from_variables(v)}
        written = {"url": self._url, OPTIONS: options}
        return bool(redacted(written) != written)

    @property
    def _settings(self) -> tuple[str, str]:
        """What errors tell the user to check: where the URL is given, and where the options are."""
        return f"path: in {self._place}", f"{OPTIONS}: in {self._place}"

    def request(self, name: str, ask: Callable[[Any], T]) -> T:
        """Call `ask` with the fsspec file system."""
        import tenacity

        # The clients of S3 and Google retry by themselves. aiohttp and the hub's API calls do not.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(RetryableError),
            wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS),
            stop=tenacity.stop_after_attempt(1 if self.scheme in ("s3", "gs") else _TRIES),
            reraise=True,
        )
        answer: T = retrying(self._try, name, ask)
        return answer

    def _try(self, name: str, ask: Callable[[Any], T]) -> T:
        try:
            return ask(self._file_system)
        except SeqassetsError:
            raise
        # Each client has errors of its own, and of its HTTP library.
        except Exception as error:
            failure = self._explained(name, error)
        # Outside the handler, since a traceback would show the client's own message too.
        raise failure

    @cached_property
    def _file_system(self) -> Any:
        import fsspec

        options = dict(self._options)
        if self.scheme == "s3":
            import_extra("s3fs", "s3")
        elif self.scheme == "gs":
            import_extra("gcsfs", "gcs")
        elif not self.has_folders:
            # By default it gives up on any download after five minutes, and ignores proxies.
            timeout = import_extra("aiohttp", "http").ClientTimeout(
                sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS
            )
            client = {"timeout": timeout, "trust_env": True}
            options["client_kwargs"] = client | options.get("client_kwargs", {})
            # Sizes and ranges must count the file's own bytes.
            options["headers"] = {"Accept-Encoding": "identity"} | options.get("headers", {})
            # Spelling a signed URL anew would spoil its signature.
            options.setdefault("encoded", self._url.isascii() and " " not in self._url)
        # A shared instance would remember listings from one build to the next.
        system = fsspec.filesystem(self.scheme, skip_instance_cache=True, **options)
        if self.scheme == "hf":
            from seqassets.sources.files.remote.hub import Hub

            return Hub(system)
        return system

    def _with_variables(self, value: Any) -> Any:
        def lookup(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                raise UsageError(
                    f"{self._place}.{OPTIONS} needs the environment variable {match[1]}. Set it."
                )
            return os.environ[match[1]]

        if isinstance(value, dict):
            return {key: self._with_variables(inner) for key, inner in value.items()}
        return _VARIABLE.sub(lookup, value) if isinstance(value, str) else value

    def _explained(self, name: str, error: Exception) -> SeqassetsError:
        chain: list[BaseException] = [error]
        while reason := chain[-1].__cause__:
            chain.append(reason)
        status = next(filter(None, map(http_status, chain)), None)
        root, (path, options) = chain[-1], self._settings
        failed = f"Cannot {self._verb} {name}"
        if is_out_of_space(root):
            return SeqassetsError(f"{failed}. {describe_full_disk(root)}")
        # The HTTP client calls every failure a missing file, with the real one as its cause.
        told = chain[1] if isinstance(error, FileNotFoundError) and len(chain) > 1 else error
        cause = f"HTTP {status}" if status else self._without_secrets(told)
        if status == 404 or (not status and isinstance(root, FileNotFoundError)):
            return Missing(f"{name} is not on its server. Check {path}.")
        if status in (401, 403) or "Credential" in type(root).__name__:
            keys = _KEYS_FROM.get(self.scheme, "the URL's password or signature, or headers: under")
            hint = _WITHOUT_LISTING if status == 403 and self.scheme == "s3" else ""
            return Denied(f"No access to {name} ({cause}). Check {keys} {options}.{hint}")
        is_refused = status is not None and status < 500 and status not in _BUSY_STATUSES
        if is_refused or isinstance(root, TypeError | ValueError | LookupError):
            return SeqassetsError(f"{failed} ({cause}). Check {path} and {options}.")
        return RetryableError(
            f"{failed} ({cause}). Check the address and the network, and {self._again}."
        )

    def _without_secrets(self, error: BaseException) -> str:
        text = str(error).strip().partition("\n")[0] or type(error).__name__
        secrets = [*_texts(self._options), *map(os.environ.get, _SECRET_VARIABLES)]
        if not self.has_folders:
            user = self._url.partition("://")[2].rpartition("@")[0]
            secrets += [*user.split(":", 1), urlsplit(self._url).query]
        text = public_url(text)
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            if not scheme_of(secret):
                for spelling in (secret, unquote(secret), repr(secret)[1:-1]):
                    text = text.replace(spelling, HIDDEN)
        return text[:200].rstrip(".")


def http_status(error: BaseException) -> int | None:
    """From wherever aiohttp, gcsfs, the hub's client or botocore keeps it."""
    response = getattr(error, "response", None)
    found = [getattr(error, "status", None), getattr(response, "status_code", None)]
    if type(error).__module__.startswith("gcsfs"):
        found.append(getattr(error, "code", None))
    if isinstance(response, dict):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((n for n in found if isinstance(n, int) and 400 <= n < 600), None)


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [text for inner in value.values() for text in _texts(inner)]
    return [value] if isinstance(value, str) else []
