"""Servers on 127.0.0.1 for the tests of URLs: a real S3 one, and a web one that can misbehave."""

import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote

from seqassets_tests.lab import wait_until

KEY, SECRET = "dummy-key-id", "dummy-secret-value"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def rclone():
    """The one that `.ci/run` installs, or else the one on the path, if it can serve S3."""
    own = Path(__file__).parents[3] / "build/tools/bin"
    found = shutil.which("rclone", path=f"{own}{os.pathsep}{os.environ['PATH']}")
    usage = found and subprocess.run([found, "serve", "s3", "--help"], capture_output=True).stdout
    return found if usage and b"--auth-key" in usage else None


@contextmanager
def s3_server(folder):
    """Serves each folder in `folder` as a bucket, and gives its address."""
    port = free_port()
    options = ["--addr", f"127.0.0.1:{port}", "--auth-key", f"{KEY},{SECRET}", "--config", ""]
    command = [rclone(), "serve", "s3", str(folder), *options, "--dir-cache-time", "0s"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:

        def is_listening():
            assert process.poll() is None, "rclone ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


class Web(ThreadingHTTPServer):
    """Serves `files` by name. It also answers as the hub does for the data set `a/b`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.ranges = self.lengths = self.tags = True
        self.authorization = None
        self.faults = []
        """For the next GETs: a status to answer with, "cut" to hang up half way, or None."""
        self.gets = []
        """The size of each body sent."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def handle_error(self, request, address):
        """Clients hang up once they have read enough."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        web = self.server
        path, _, query = self.path.partition("?")
        if web.authorization not in (None, self.headers["Authorization"]):
            return self._answer(403)
        if path.startswith("/api/"):
            return self._answer(200, json.dumps(self._hub(unquote(path), query)).encode())
        name = unquote(path).removeprefix("/datasets/a/b/resolve/main")[1:]
        if (content := web.files.get(f"{name}?{query}", web.files.get(name))) is None:
            return self._answer(404)
        fault = web.faults.pop(0) if web.faults and self.command == "GET" else None
        if isinstance(fault, int):
            return self._answer(fault)
        status, headers = 200, {"ETag": f'"{_tag(content)}"'} if web.tags else {}
        if content.startswith(b"<html"):
            headers["Content-Type"] = "text/html; charset=utf-8"
        if web.ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            status, content = 206, content[int(span[1]) : int(span[2]) + 1]
        if self.command == "GET":
            web.gets.append(len(content))
        return self._answer(status, content, headers, cut=fault == "cut")

    do_HEAD = do_POST = do_GET

    def _answer(self, status, body=b"", headers={}, cut=False):  # noqa: B006
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        if self.server.lengths:
            self.send_header("Content-Length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def _hub(self, path, query):
        files = [
            {"type": "file", "path": name, "size": len(content), "oid": _tag(content)}
            for name, content in self.server.files.items()
        ]
        if "/paths-info/" in path:
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            return [file for file in files if file["path"] in asked]
        return files if "/tree/" in path else {"id": "a/b"}


def _tag(content):
    return hashlib.sha1(content).hexdigest()
