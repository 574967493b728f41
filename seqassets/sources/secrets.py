"""Keeping a source's credentials out of whatever is stored or shown."""

import re
from typing import Any

OPTIONS = "storage_options"
HIDDEN = "***"

_SCHEME = re.compile(r"([a-z][a-z0-9+]+)://", re.IGNORECASE)
# A password may hold any character, but a port is none, and hf://name@revision has no user.
_USER = re.compile(r"(?<=://)[^/:\s]*:(?!\d+/)[^?\n]*@|(?<=://)(?<!hf://)[^/?\s]*@")
_QUERY = re.compile(r"(https?://[^?#\s]*)[?#][^\s'\"]*", re.IGNORECASE)
_PUBLIC_OPTIONS = ("anon", "endpoint", "endpoint_url", "project", "requester_pays")


def scheme_of(pattern: str) -> str | None:
    """`s3` for s3://bucket/key, and None for a local path."""
    return match[1].lower() if (match := _SCHEME.match(pattern)) else None


def public_url(text: str) -> str:
    """The text, with each URL in it less its user, password and query."""
    return _QUERY.sub(r"\1", _USER.sub("", text))


def redacted(settings: Any) -> Any:
    """A source's settings as they were written, less everything that may be a credential."""
    if isinstance(settings, str):
        return public_url(settings)
    if isinstance(settings, list):
        return list(map(redacted, settings))
    if isinstance(settings, dict):
        return {
            key: _redacted_options(value) if key == OPTIONS else redacted(value)
            for key, value in settings.items()
        }
    return settings


def _redacted_options(options: Any) -> Any:
    if not isinstance(options, dict):
        return HIDDEN
    return {k: redacted(v) if k in _PUBLIC_OPTIONS else HIDDEN for k, v in options.items()}
