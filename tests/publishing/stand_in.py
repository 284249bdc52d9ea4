"""As much of the Hub's HTTP interface as its client needs, in memory and on loopback."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

USER, WRITE_TOKEN, READ_TOKEN = "me", "stand-in-write", "stand-in-read"
_REPO = r"(?P<kind>model|space)s/(?P<name>[^/]+/[^/]+)"


class Refusal(Exception):
    def __init__(self, status, message, code=None):
        self.reply = status, {"error": message}, {"X-Error-Code": code} if code else {}


@dataclass
class Repo:
    private: bool = False
    hardware: str | None = None
    commits: list = field(default_factory=lambda: [{".gitattributes": b""}])
    variables: dict = field(default_factory=dict)
    restarts: int = 0
    gated: bool = False

    @property
    def files(self):
        return self.commits[-1]

    @property
    def head(self):
        return f"{len(self.commits) - 1:040d}"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.large_files, self.requests = {}, {}, []
        self.plan, self.unpaid_status = {"zero-a10g"}, 402
        self.loses_large_files = False
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def respond(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        try:
            status, content, headers = self.route(path)
        except Refusal as refusal:
            status, content, headers = refusal.reply
        if not isinstance(content, bytes):
            content, headers["Content-Type"] = json.dumps(content).encode(), "application/json"
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def log_message(self, *_):
        pass

    def route(self, path):
        routes = {
            "POST /api/repos/create": self.create,
            "POST /api/validate-yaml": dict,
            f"GET /api/{_REPO}": self.info,
            f"GET /api/{_REPO}/tree/main": self.tree,
            f"GET /api/{_REPO}/runtime": self.runtime,
            f"POST /api/{_REPO}/hardware": self.change_hardware,
            f"(?:GET|POST) /api/{_REPO}/variables": self.variables,
            f"POST /api/{_REPO}/preupload/main": self.upload_modes,
            "POST /.+/info/lfs/objects/batch": self.upload_addresses,
            "PUT /large/(?P<digest>.+)": self.store,
            f"POST /api/{_REPO}/commit/main": self.commit,
        }
        for pattern, action in routes.items():
            if match := re.fullmatch(pattern, f"{self.command} {path}"):
                return 200, action(**match.groupdict()), {}
        if match := re.fullmatch("/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path):
            return self.download(*match.groups())
        raise Refusal(404, f"The stand-in has no {self.command} {path}")

    def readable(self, kind, name):
        repo = self.server.repos.get((kind, name))
        known = self.token in (READ_TOKEN, WRITE_TOKEN)
        if repo is None or (repo.private and not known):
            raise Refusal(404 if known else 401, "Repository not found", "RepoNotFound")
        return repo

    def check_rights(self, name):
        if self.token not in (READ_TOKEN, WRITE_TOKEN):
            raise Refusal(401, "Invalid credentials in Authorization header")
        if self.token == READ_TOKEN or not name.startswith(f"{USER}/"):
            raise Refusal(403, "You don't have the rights")

    def writable(self, kind, name):
        self.check_rights(name)
        return self.readable(kind, name)

    def check_plan(self, hardware):
        if hardware not in self.server.plan:
            raise Refusal(self.server.unpaid_status, "A subscription is required")

    def create(self):
        asked = json.loads(self.body)
        kind, name = asked.get("type", "model"), f"{asked['organization']}/{asked['name']}"
        self.check_rights(name)
        address = {"url": f"{self.server.url}/{'spaces/' * (kind == 'space')}{name}"}
        if (kind, name) in self.server.repos:
            conflict = Refusal(409, "")
            conflict.reply[1].update(address)
            raise conflict
        if kind == "space":
            self.check_plan(asked.get("hardware", "cpu-basic"))
        private = asked.get("visibility") == "private"
        self.server.repos[kind, name] = Repo(private, asked.get("hardware"))
        return address

    def info(self, kind, name):
        repo = self.readable(kind, name)
        return {"id": name, "sha": repo.head, "private": repo.private, "gated": repo.gated}

    def tree(self, kind, name):
        return [
            {"type": "file", "path": path, "size": len(content), "oid": "0"}
            for path, content in self.readable(kind, name).files.items()
        ]

    def runtime(self, kind, name):
        return {"stage": "RUNNING", "hardware": {"requested": self.readable(kind, name).hardware}}

    def change_hardware(self, kind, name):
        repo, hardware = self.writable(kind, name), json.loads(self.body)["flavor"]
        self.check_plan(hardware)
        repo.hardware, repo.restarts = hardware, repo.restarts + 1
        return self.runtime(kind, name)

    def variables(self, kind, name):
        repo = self.writable(kind, name)
        if self.command == "POST":
            asked = json.loads(self.body)
            repo.variables[asked["key"]] = asked["value"]
            repo.restarts += 1
        return {key: {"value": value} for key, value in repo.variables.items()}

    def upload_modes(self, kind, name):
        self.writable(kind, name)
        modes = {
            file["path"]: "lfs" if b"\0" in base64.b64decode(file["sample"]) else "regular"
            for file in json.loads(self.body)["files"]
        }
        files = [{"path": p, "uploadMode": m, "shouldIgnore": False} for p, m in modes.items()]
        return {"files": files}

    def upload_addresses(self):
        objects = json.loads(self.body)["objects"]
        for each in objects:
            each["actions"] = {"upload": {"href": f"{self.server.url}/large/{each['oid']}"}}
        return {"objects": objects}

    def store(self, digest):
        if self.server.loses_large_files:
            raise Refusal(400, "The file was lost")
        self.server.large_files[digest] = self.body
        return {}

    def commit(self, kind, name):
        repo = self.writable(kind, name)
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.large_files[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        repo.commits.append(files)
        return {"commitUrl": f"{self.server.url}/{name}/commit/{repo.head}", "commitOid": repo.head}

    def download(self, name, revision, path):
        repo = self.readable("model", name)
        commit = repo.head if revision == "main" else revision
        content = repo.commits[int(commit)].get(path)
        if content is None:
            raise Refusal(404, "Entry not found", "EntryNotFound")
        return 200, content, {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": commit}
