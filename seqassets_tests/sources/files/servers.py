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
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote
from urllib.request import urlopen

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
    """Serves each folder in `folder` as a bucket. It gives its address, and a function to call
    after a change to the folder, since the server remembers its listings."""
    port, control = free_port(), f"127.0.0.1:{free_port()}"
    options = ["--addr", f"127.0.0.1:{port}", "--auth-key", f"{KEY},{SECRET}", "--config", ""]
    # With a short cache time, rclone's clean-up timers keep requests from its directory locks.
    options += ["--dir-cache-time", "24h", "--rc", "--rc-addr", control]
    command = [rclone(), "serve", "s3", str(folder), *options]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:

        def is_listening():
            assert process.poll() is None, "rclone ended"
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        def forget_listings():
            urlopen(f"http://{control}/vfs/forget", data=b"").close()

        try:
            wait_until(is_listening)
            yield f"http://127.0.0.1:{port}", forget_listings
        finally:
            process.kill()


class Web(ThreadingHTTPServer):
    """Serves `files` by name. It also answers as the hub does for the data set `a/b`, and as
    S3 does to those who may not list a bucket."""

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
        self.fault_headers = {}
        self.api_faults = []
        """Statuses for the next calls to the hub's API."""
        self.requests = []
        """The method and path of each."""
        self.missing_status = 404
        self.head_length = None
        """What it answers HEAD with, whatever the file's length and content."""
        self.commits = {}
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
        web.requests.append((self.command, path))
        if self.command == "HEAD" and web.head_length is not None:
            return self._answer(200, bytes(web.head_length), {"ETag": '"always the same"'})
        if path.startswith("/api/"):
            if web.api_faults:
                return self._answer(web.api_faults.pop(0), headers=web.fault_headers)
            return self._hub(unquote(path), query)
        found = re.fullmatch(r"(?:/datasets/a/b/resolve/([^/]+))?/(.*)", unquote(path))
        files, name = web.commits.get(found[1], web.files), found[2]
        if (content := files.get(f"{name}?{query}", files.get(name))) is None:
            return self._answer(web.missing_status)
        fault = web.faults.pop(0) if web.faults and self.command == "GET" else None
        if isinstance(fault, int):
            return self._answer(fault, headers=web.fault_headers)
        status, headers = 200, {"ETag": f'"{_tag(content)}"'} if web.tags else {}
        if content.startswith(b"<html"):
            headers["Content-Type"] = "text/html; charset=utf-8"
        if web.ranges and (span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            start, stop = int(span[1]), min(int(span[2]) + 1, len(content))
            if start >= len(content):
                return self._answer(416)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{len(content)}"
            status, content = 206, content[start:stop]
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
        web = self.server
        if not (call := re.search(r"/(tree|paths-info)/([^/]+)/?(.*)", path)):
            commit = _tag(repr(web.files).encode())
            web.commits[commit] = dict(web.files)
            return self._answer(200, json.dumps({"id": "a/b", "sha": commit}).encode())
        files = web.commits.get(call[2], web.files)
        folders = {str(folder) for name in files for folder in PurePosixPath(name).parents} - {"."}
        entries = [{"type": "directory", "path": name, "oid": "0"} for name in sorted(folders)]
        entries += [
            {"type": "file", "path": name, "size": len(content), "oid": _tag(content)}
            for name, content in files.items()
        ]
        if call[1] == "paths-info":
            asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
            entries = [entry for entry in entries if entry["path"] in asked]
        elif call[3] and call[3] not in folders:
            return self._answer(404, headers={"X-Error-Code": "EntryNotFound"})
        else:
            rest = ".+" if "recursive=true" in query.lower() else "[^/]+"
            inside = re.compile(f"{re.escape(call[3])}/{rest}".lstrip("/"))
            entries = [entry for entry in entries if inside.fullmatch(entry["path"])]
        return self._answer(200, json.dumps(entries).encode())


def _tag(content):
    return hashlib.sha1(content).hexdigest()
