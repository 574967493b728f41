"""A stand-in on 127.0.0.1 for as much of the Hub as its client needs to commit to `a/b`."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.created = None
        """What the repository was created with."""
        self.commits = [{}]
        """The files after each commit."""
        self.large_files = {}
        self.commit_faults = []
        self.ignored = set()
        """The files that the repository's .gitignore names."""
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()


def _is_large(name):
    return name.endswith((".parquet", ".bin"))


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        hub, path = self.server, unquote(self.path.partition("?")[0])
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        files = hub.commits[-1]
        if path.startswith("/upload/"):
            hub.large_files[hashlib.sha256(body).hexdigest()] = body
            return self._answer({})
        if self.headers["Authorization"] != "Bearer dummy-token":
            return self._answer({}, 403)
        if path == "/api/repos/create":
            hub.created = json.loads(body)
            return self._answer({"url": f"{hub.url}/datasets/a/b"})
        if not hub.created:
            return self._answer({}, 404, {"X-Error-Code": "RepoNotFound"})
        if "/tree/" in path or "/paths-info/" in path:
            asked = parse_qs(body.decode()).get("paths", files)
            return self._answer([self._entry(name, files[name]) for name in asked if name in files])
        if "/resolve/" in path:
            content = files[path.split("/", 6)[-1]]
            marks = {"ETag": hashlib.sha1(content).hexdigest(), "X-Repo-Commit": "0" * 40}
            return self._answer(content, 200, marks)
        if "/preupload/" in path:
            modes = [
                {"path": name, "uploadMode": "lfs" if _is_large(name) else "regular"}
                for name in (file["path"] for file in json.loads(body)["files"])
            ]
            answers = [mode | {"shouldIgnore": mode["path"] in hub.ignored} for mode in modes]
            return self._answer({"files": answers})
        if path.endswith("/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{hub.url}/upload/"}}}
            objects = json.loads(body)["objects"]
            wanted = [each | ({} if each["oid"] in hub.large_files else upload) for each in objects]
            return self._answer({"objects": wanted})
        if "/commit/" in path:
            return self._commit(dict(files), map(json.loads, body.splitlines()))
        return self._answer({"id": "a/b", "sha": "0" * 40})

    do_HEAD = do_POST = do_PUT = do_GET

    def _entry(self, name, content):
        oid = hashlib.sha256(content).hexdigest()
        entry = {"type": "file", "path": name, "size": len(content), "oid": oid}
        large = {"oid": oid, "size": len(content), "pointerSize": 1}
        return entry | ({"lfs": large} if _is_large(name) else {})

    def _commit(self, files, operations):
        hub = self.server
        if hub.commit_faults and (status := hub.commit_faults.pop(0)):
            return self._answer({}, status)
        for operation in operations:
            kind, value = operation["key"], operation["value"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = hub.large_files[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        hub.commits.append(files)
        return self._answer({"commitUrl": f"{hub.url}/datasets/a/b/commit/0", "commitOid": "0"})

    def _answer(self, body, status=200, headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
