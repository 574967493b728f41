"""A stand-in for an OpenAI-compatible server on 127.0.0.1, which misbehaves as a test tells it."""

import asyncio
import json
import socket
import threading
import time
from contextlib import contextmanager

from aiohttp import web


def completion(text, finish_reason="stop", **message):
    choice = {"message": {"role": "assistant", "content": text, **message}}
    usage = {"prompt_tokens": 7, "completion_tokens": 3}
    return web.json_response(
        {"choices": [choice | {"finish_reason": finish_reason}], "usage": usage}
    )


def error(status, message, code=None, **headers):
    body = {"error": {"message": message, "code": code}}
    return web.json_response(body, status=status, headers=headers)


async def echo(prompt, request):
    return completion(prompt.upper())


class StandIn:
    """`answer(prompt, request)` gives each response. The prompt is the last message's text."""

    def __init__(self, port):
        self.url, self.answer = f"http://127.0.0.1:{port}/v1", echo
        self.bodies, self.times = [], []
        self.active = self.peak = 0

    @property
    def prompts(self):
        return [body["messages"][-1]["content"] for body in self.bodies]

    def take(self):
        """The prompts since the last call, sorted."""
        prompts, self.bodies = sorted(self.prompts), []
        return prompts

    async def handle(self, request):
        self.bodies.append(body := json.loads(await request.read()))
        self.times.append(time.monotonic())
        self.active += 1
        self.peak = max(self.peak, self.active)
        try:
            return await self.answer(body["messages"][-1]["content"], request)
        finally:
            self.active -= 1


@contextmanager
def stand_in():
    listener = socket.create_server(("127.0.0.1", 0))
    server, app, loop = (
        StandIn(listener.getsockname()[1]),
        web.Application(),
        asyncio.new_event_loop(),
    )
    app.router.add_post("/v1/chat/completions", server.handle)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.SockSite(runner, listener).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield server
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result(60)
        loop.call_soon_threadsafe(loop.stop)
        thread.join(60)
        loop.close()
