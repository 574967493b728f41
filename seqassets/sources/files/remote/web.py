"""What a web server says of a file."""

from http import HTTPStatus
from typing import Any


def web_details(system: Any, url: str) -> dict[str, Any]:
    """As fsspec's `info`, but from a GET of one byte.

    Many servers answer HEAD by other code than GET, with a length of 0 or another page's headers.
    """
    from fsspec.asyn import sync

    response = sync(system.loop, _headers_only, system, url, {"Range": "bytes=0-0"})
    if response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
        # An empty file has no first byte.
        response = sync(system.loop, _headers_only, system, url, {})
    response.raise_for_status()
    headers = response.headers
    if response.status == HTTPStatus.PARTIAL_CONTENT or "Content-Range" in headers:
        length = headers.get("Content-Range", "").rpartition("/")[2]
    else:
        length = headers.get("Content-Length", "")
    # The length of an encoded answer is not that of the file.
    is_known = length.isdecimal() and headers.get("Content-Encoding", "") in ("", "identity")
    details = {name: headers.get(name) for name in ("ETag", "Last-Modified")}
    size = int(length) if is_known else None
    return details | {"type": "file", "size": size, "mimetype": response.content_type}


async def _headers_only(system: Any, url: str, headers: dict[str, str]) -> Any:
    options = system.kwargs | {"headers": system.kwargs["headers"] | headers}
    session = await system.set_session()
    async with session.get(system.encode_url(url), **options) as response:
        return response
