"""A stand-in for the Hugging Face hub and its storage host, on loopback.

It follows the hub's documented replies: small files are served in place and named by their git id;
large ones redirect to another host and are named by their SHA-256."""

import hashlib
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

REPOSITORY = "owner/tiny"
LARGE = (".safetensors", ".bin", ".gguf")


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]

    @property
    def file(self) -> str:
        return unquote(self.target.rsplit("/", 1)[-1])


@dataclass
class Response:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    cut_after: int | None = None  # the connection drops after this many bytes of the body


class Server:
    """Answers by `respond`, then lets a test's `tamper` change or replace the response."""

    def __init__(self, respond: Callable[[Request], Response], tls: ssl.SSLContext | None = None):
        self.requests: list[Request] = []
        self.tamper: Callable[[Request, Response], Response | None] = lambda *_: None
        server = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Request(self.command, self.path, headers)
                server.requests.append(request)
                response = respond(request)
                response = server.tamper(request, response) or response
                self.send_response(response.status)
                length = {"Content-Length": str(len(response.body))}
                for name, value in (length | response.headers).items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(response.body[: response.cut_after])
                    self.close_connection = response.cut_after is not None

            do_HEAD = do_GET

            def log_message(self, *_: object) -> None:
                pass

        self.http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.http.handle_error = lambda *_: None  # xfrun hangs up on replies that it refuses
        if tls:
            self.http.socket = tls.wrap_socket(self.http.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.http.server_port}"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self.http.shutdown()
        self.http.server_close()


def etag(name: str, data: bytes) -> str:
    if name.endswith(LARGE):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


def ranged(request: Request, data: bytes, headers: dict[str, str]) -> Response:
    if "range" not in request.headers:
        return Response(200, headers, data)
    first = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
    if first >= len(data):
        return Response(416)
    part = {"Content-Range": f"bytes {first}-{len(data) - 1}/{len(data)}"}
    return Response(206, headers | part, data[first:])


def read_folder(folder: Path) -> dict[str, bytes]:
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


class MockHub:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.repository = REPOSITORY
        self.refs: dict[str, str] = {}
        self.commits: dict[str, dict[str, bytes]] = {}
        self.blobs: dict[str, bytes] = {}
        self.front = Server(self.resolve, tls)
        self.storage = Server(self.serve_blob, tls)

    def publish(self, files: dict[str, bytes], revision: str = "main") -> str:
        commit = hashlib.sha1(b"%d" % len(self.commits)).hexdigest()
        self.refs[revision] = commit
        self.commits[commit] = files
        self.blobs |= {etag(name, data): data for name, data in files.items()}
        return commit

    def resolve(self, request: Request) -> Response:
        repository, _, rest = urlsplit(request.target).path[1:].partition("/resolve/")
        revision, _, name = map(unquote, rest.partition("/"))
        commit = self.refs.get(revision, revision)
        if repository != self.repository:
            return Response(401, {"X-Error-Code": "RepoNotFound"})
        if commit not in self.commits:
            return Response(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        if name not in self.commits[commit]:
            return Response(404, headers | {"X-Error-Code": "EntryNotFound"})
        data = self.commits[commit][name]
        tag = etag(name, data)
        if not name.endswith(LARGE):
            return ranged(request, data, headers | {"ETag": f'W/"{tag}"'})
        headers |= {"X-Linked-Etag": f'"{tag}"', "X-Linked-Size": str(len(data))}
        return Response(302, headers | {"Location": f"{self.storage.url}/{tag}"}, b"Found")

    def serve_blob(self, request: Request) -> Response:
        return ranged(request, self.blobs[request.file], {"ETag": '"of-the-storage-host"'})

    def close(self) -> None:
        self.front.close()
        self.storage.close()
