"""What a server answered, from wherever aiohttp, gcsfs, the hub's client or botocore keeps it."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime


def causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    found = [getattr(error, "status", None)]
    if type(error).__module__.startswith("gcsfs"):
        found.append(getattr(error, "code", None))
    if isinstance(response, dict):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    found.append(getattr(response, "status_code", None))
    return next((n for n in found if isinstance(n, int) and 400 <= n < 600), None)


def seconds_to_wait(error: BaseException) -> float:
    """How long the server asks to be left alone, or 0."""
    response = getattr(error, "response", error)
    if isinstance(response, dict):
        headers = response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
    else:
        headers = getattr(response, "headers", None) or {}
    if (asked := headers.get("retry-after", "").strip()).isdecimal():
        return float(asked)
    with suppress(ValueError):
        return max(parsedate_to_datetime(asked).replace(tzinfo=UTC).timestamp() - time.time(), 0)
    if "ratelimit" in headers:
        # The hub says there when its window of five minutes ends.
        from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

        if (limit := parse_ratelimit_headers(headers)) and not limit.remaining:
            return limit.reset_in_seconds
    return 0
