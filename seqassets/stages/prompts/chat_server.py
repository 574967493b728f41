"""Talking to an OpenAI-compatible server, and telling a row's fault from the server's.

A request that fails is blamed on its row only if the server then answers something else: another
row's request, or a trivial one. A server that answers neither stops the build.
"""

import asyncio
import html
import json
import logging
import math
import os
import random
import re
import time
from base64 import b64encode
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from seqassets.stage_api import SeqassetsError, SetAside, UsageError, import_extra

USUAL_KEY_VARIABLE = "OPENAI_API_KEY"

_TRIVIAL = [{"role": "user", "content": "Say OK."}]
_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_RETRY_AFTER = 0.25, 30, 300
# After a 429, each answer allows this many more requests at once.
_GROWTH = 0.1
# A request that alone has made the others pause this often is treated as one that failed.
_MOST_PAUSES = 10
# A server is down if it fails this many trivial requests, over at least so many seconds. One that
# has answered before may be restarting, or at its limit for this minute, so it gets longer.
_LEAST_PROBES, _SECONDS_AT_FIRST, _SECONDS_LATER, _SECONDS_THROTTLED = 3, 5, 20, 70
_PROBE_TIMEOUT = 60
# A shorter key, such as the "ollama" that some local servers take, may be a word of an answer.
_SHORTEST_REAL_KEY = 12
# Hiding a stand-in for a key, such as "x", would garble every message.
_SHORTEST_HIDDEN = 4
_NAME_OF_A_KEY = re.compile(r"(?i)key|token|secret|passw|sig|auth|code")
_RANDOM_STEP = re.compile(r"(?=.*\d)[\w-]{20,}")


class _Failure(Exception):
    """One attempt gave no answer. It holds none of the client's objects, which hold the key."""

    def __init__(self, reason: str, detail: str, retry_after: float = 0) -> None:
        self.reason, self.detail, self.retry_after = reason, detail, retry_after


class ChatServer:
    """One connection pool, for use on one event loop."""

    def __init__(
        self, url: str, key_env: str, concurrency: int, timeout: float, retries: int
    ) -> None:
        self._openai, self._httpx = (import_extra(m, "generate") for m in ("openai", "httpx2"))
        self._broken = (self._httpx.HTTPError, import_extra("aiohttp", "generate").ClientError)
        parts = urlsplit(url)
        path = f"{parts.path.rstrip('/').removesuffix('/chat/completions')}/chat/completions"
        login, _, host = parts.netloc.rpartition("@")
        self._url = self._httpx.URL(parts._replace(netloc=host, path=path).geturl())
        self._name = f"The server at {host}"
        self._key_env, self._key = key_env, os.environ.get(key_env, "").strip()
        user, _, password = map(unquote, login.partition(":"))
        self._login = login and b64encode(f"{user}:{password}".encode()).decode()
        self._keys = _spellings([self._key, password or user, self._login, *_keys_in(parts.query)])
        # A long step of the path may be a key. It may also be a model's name, so answers keep it.
        steps = filter(_RANDOM_STEP.fullmatch, parts.path.split("/"))
        self._secrets = [*self._keys, *steps]
        self._concurrency, self._timeout, self._retries = concurrency, timeout, retries
        self._client: Any = None
        self._allowed, self._active = float(concurrency), 0
        self._pauses = 0
        """How many there have been since the last answer."""
        self._answered_at = self._paused_at = self._resumes_at = -math.inf
        self._probing = asyncio.Lock()
        self._down: str | None = None

    async def complete(self, body: dict[str, Any], counts: Counter[str]) -> str:
        """The text of a whole answer. Raises `SetAside` for a row, and else stops the build."""
        failures = pauses = 0
        while True:
            await self._wait_for_turn()
            started = time.monotonic()
            try:
                return self._text_of(await self._send(body, self._timeout, counts))
            except _Failure as raised:
                failure, failed_at = raised, time.monotonic()
            if failure.reason == "throttled":
                pauses += self._slow_down(started, failure.retry_after)
            if failure.reason != "throttled" or pauses > _MOST_PAUSES:
                await asyncio.sleep(max(failure.retry_after, _pause(failures)))
                await self._require_answer_since(failed_at, body, counts)
                failures += 1
                if failure.reason == "bad_request" or failures > self._retries:
                    raise SetAside(failure.reason, failure.detail)
            counts["retries"] += 1

    async def close(self) -> None:
        if client := self._client:
            self._client = None
            logging.getLogger(self._httpx.__name__).removeFilter(self._hide_in_log)
            await client.aclose()

    async def _wait_for_turn(self) -> None:
        while not self._down:
            left = self._resumes_at - time.monotonic()
            if left <= 0 and self._active + 1 <= self._allowed:
                return
            await asyncio.sleep(max(left, 0.02))
        raise SeqassetsError(self._down)

    def _slow_down(self, sent_at: float, retry_after: float) -> bool:
        """Pause all requests, and halve their number. False if that was done since `sent_at`."""
        now, is_news = time.monotonic(), sent_at > self._paused_at
        if is_news:
            self._allowed = max(min(self._allowed, self._active + 1) / 2, 1)
            retry_after = max(retry_after, _pause(self._pauses) if self._pauses else 0)
            self._paused_at, self._pauses = now, self._pauses + 1
        self._resumes_at = max(self._resumes_at, now + (retry_after or _FIRST_PAUSE))
        return is_news

    async def _require_answer_since(
        self, moment: float, body: dict[str, Any], counts: Counter[str]
    ) -> None:
        async with self._probing:
            for probes in count(1):
                if self._down:
                    raise SeqassetsError(self._down)
                if self._answered_at > moment:
                    return
                try:
                    probe = body | {"messages": _TRIVIAL}
                    await self._send(probe, min(self._timeout, _PROBE_TIMEOUT), counts)
                    return
                except _Failure as raised:
                    failure = raised
                patience = _SECONDS_THROTTLED if failure.reason == "throttled" else _SECONDS_LATER
                patience = patience if self._answered_at > -math.inf else _SECONDS_AT_FIRST
                is_late = probes >= _LEAST_PROBES and time.monotonic() - moment > patience
                if not (is_late or failure.reason == "bad_request"):
                    await asyncio.sleep(max(failure.retry_after, _pause(0)))
                elif self._answered_at <= moment:
                    self._down = (
                        f"{self._name} does not answer even a trivial request: {failure.detail} "
                        "Check the server, url: and the model's settings, and build again. "
                        "The answers so far are kept."
                    )

    async def _send(
        self, body: dict[str, Any], timeout: float, counts: Counter[str]
    ) -> dict[str, Any]:
        """One attempt, which gives the completion's first choice."""
        client = self._client = self._client or self._connect()
        # The client's own `post` would merge the URL, the headers and the cookies each time.
        request = self._httpx.Request(
            "POST", self._url, headers=client.headers, content=json.dumps(body)
        )
        self._active += 1
        try:
            # The client's own timeout starts again with every byte that arrives.
            async with asyncio.timeout(timeout):
                response = await client.send(request)
        except TimeoutError:
            raise _Failure("timeout", f"no answer came in {timeout:g} s.") from None
        except self._broken as error:
            cause = self._shown(str(error) or type(error).__name__)
            raise _Failure("server_error", f"the connection failed: {cause}") from None
        finally:
            self._active -= 1
        if not response.is_success:
            raise self._explained(response)
        try:
            completion = json.loads(response.content)
            choice: dict[str, Any] = completion["choices"][0]
            usage = completion.get("usage") or {}
            for name in ("prompt_tokens", "completion_tokens"):
                counts[name] += int(usage.get(name) or 0)
            is_whole = choice.get("finish_reason") not in ("error", "abort")
            is_whole &= isinstance(choice["message"], dict)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            is_whole = False
        if not is_whole:
            shown = self._shown(response.text)
            raise _Failure("server_error", f"it sent no chat completion, but: {shown}")
        self._answered_at, self._pauses = time.monotonic(), 0
        self._allowed = min(self._allowed + _GROWTH, self._concurrency)
        return choice

    def _connect(self) -> Any:
        """The key is needed only now, so a build from kept answers goes without."""
        if not (self._key.isascii() and self._key.isprintable()):
            raise UsageError(f"{self._key_env} has a character that no key has. Set it again.")
        if not self._key and self._key_env != USUAL_KEY_VARIABLE:
            raise UsageError(f"{self._key_env} is not set. Put the key in it.", setting="key_env")
        # Requests go straight to the library's HTTP client. The layer above it doubles their
        # processor time, and its retries would hide a 429 from the other requests.
        client = self._openai.DefaultAioHttpClient(
            limits=self._httpx.Limits(max_connections=self._concurrency),
            timeout=self._httpx.Timeout(None, connect=10),
        )
        api = self._openai.AsyncOpenAI(
            base_url=self._url, api_key=self._key or "none", http_client=client
        )
        for name, value in (api.default_headers | api.auth_headers).items():
            # The headers that describe this machine are left out.
            if isinstance(value, str) and "Stainless" not in name:
                client.headers[name] = value
        if self._login:
            client.headers["Authorization"] = f"Basic {self._login}"
        # The client logs each request's URL, for a program that has turned logging on.
        logging.getLogger(self._httpx.__name__).addFilter(self._hide_in_log)
        return client

    def _hide_in_log(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self._hidden(record.getMessage()), ()
        return True

    def _explained(self, response: Any) -> Exception:
        status, text, code = response.status_code, response.text, None
        with suppress(ValueError, LookupError, TypeError):
            error = json.loads(text)["error"]
            text, code = str(error["message"]), error.get("code")
        detail = f"HTTP {status}: {self._shown(text)}"
        if status == 401:
            return UsageError(
                f"{self._name} refuses the key. {detail} Put a valid one in {self._key_env}, or "
                "name another variable with key_env:."
            )
        if status in (404, 405):
            return UsageError(
                f"{self._name} has no such model or path. {detail} Check model:, and url:, which "
                "most often ends in /v1."
            )
        if status == 402 or code == "insufficient_quota":
            return SeqassetsError(
                f"{self._name} wants more credit. {detail} Add some and build again. The answers "
                "so far are kept."
            )
        reason = "server_error" if status in (408, 409) or status >= 500 else "bad_request"
        return _Failure("throttled" if status == 429 else reason, detail, _retry_after(response))

    def _text_of(self, choice: dict[str, Any]) -> str:
        message, ending = choice["message"], choice.get("finish_reason")
        text = message.get("content")
        if isinstance(text, list):
            text = "".join(part.get("text") or "" for part in text if isinstance(part, dict))
        if message.get("refusal") or ending == "content_filter":
            raise SetAside("refused", self._shown(str(message.get("refusal") or ending)))
        if ending == "length":
            raise SetAside("cut_off", self._shown(str(text or "")))
        if not (isinstance(text, str) and text.strip()):
            raise SetAside("empty_answer")
        if any(len(key) >= _SHORTEST_REAL_KEY and key in text for key in self._keys):
            raise SetAside("invalid_answer", f"it repeats the key: {self._shown(text)}")
        return text

    def _shown(self, text: str) -> str:
        """The start of a server's text as a sentence. The key goes before the text is cut."""
        text = " ".join(self._hidden(text).split())[:300].encode(errors="replace").decode()
        return text if text.endswith((".", "!", "?")) else f"{text}."

    def _hidden(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


def _keys_in(query: str) -> Iterator[str]:
    """The values of arguments such as `api-key`."""
    for name, _, value in (argument.partition("=") for argument in query.split("&")):
        if _NAME_OF_A_KEY.search(name):
            yield from (value, unquote(value))


def _spellings(secrets: list[str]) -> list[str]:
    """As a server may repeat them: in JSON, a URL or HTML. One may hold a later one."""
    found = {
        spelling
        for secret in secrets
        if len(secret) >= _SHORTEST_HIDDEN
        for spelling in (secret, secret.replace("/", r"\/"), quote(secret, ""), html.escape(secret))
    }
    return sorted(found, key=len, reverse=True)


def _pause(earlier: int) -> float:
    """Pauses double, and vary so that requests which failed together do not return together."""
    return min(_FIRST_PAUSE * 2.0 ** min(earlier, 16), _LONGEST_PAUSE) * random.uniform(1, 1.25)


def _retry_after(response: Any) -> float:
    """The seconds that the server asks for, or 0."""
    value, seconds = response.headers.get("retry-after", ""), 0.0
    with suppress(ValueError):
        seconds = parsedate_to_datetime(value).timestamp() - time.time()
    with suppress(ValueError):
        seconds = float(value)
    with suppress(ValueError):
        seconds = float(response.headers.get("retry-after-ms", "")) / 1000
    return min(seconds, _LONGEST_RETRY_AFTER) if seconds > 0 else 0
