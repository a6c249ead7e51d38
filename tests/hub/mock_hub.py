"""A hub and its content network, on two loopback addresses, that answer as huggingface.co does."""

import gzip
import hashlib
import re
import secrets
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from urllib.parse import quote, unquote, urlsplit

NAME = "owner/tiny"
OLD_NAME = "owner/renamed"
COMMIT = "c0" * 20
TOKEN = "hf_secret_word"
XET_HASH = "e7" * 32  # it looks like a file's SHA-256, and is not
LARGEST_REPLY = 1 << 30  # the real one is 50 GB, more than a test may ask of a disk


@dataclass(frozen=True)
class Request:
    server: str
    method: str
    file: str
    authorization: str | None
    range: str | None


def etag_of(file: str, content: bytes) -> str:
    if file.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    hub: "MockHub"
    role: str

    def log_message(self, *_: object) -> None:
        pass

    def start(self, status: int, headers: Mapping[str, object]) -> None:
        self.send_response(status)
        quota = {"RateLimit": '"resolvers";r=2999;t=299'} if self.role == "hub" else {}
        for name, value in {**quota, **headers, **self.hub.forced_headers}.items():
            self.send_header(name, str(value))
        self.end_headers()

    def answer(self, status: int, headers: Mapping[str, object]) -> None:
        self.start(status, {**headers, "Content-Length": 0})

    def refuse(self, status: int, code: str, reason: str = "") -> None:
        self.answer(status, {"X-Error-Code": code, "X-Error-Message": reason})

    def resolve(self, name: str, revision: str, file: str) -> None:
        hub, signed = self.hub, self.headers["Authorization"]
        hub.revisions_asked.append(revision)
        if hub.refusals and (refusal := hub.refusals.pop(0)):
            self.answer(*refusal)
        elif file in hub.file_refusals:
            self.answer(*hub.file_refusals[file])
        elif signed not in (None, f"Bearer {TOKEN}"):
            self.refuse(HTTPStatus.UNAUTHORIZED, "", "Invalid credentials in Authorization header")
        elif name == OLD_NAME:
            moved = self.path.replace(OLD_NAME, NAME)
            self.answer(HTTPStatus.TEMPORARY_REDIRECT, {"Location": moved})
        elif name != NAME and signed:
            self.refuse(HTTPStatus.NOT_FOUND, "RepoNotFound")
        elif name != NAME or (hub.private and not signed):
            self.refuse(HTTPStatus.UNAUTHORIZED, "", "Invalid username or password.")
        elif hub.gate:
            self.refuse(
                HTTPStatus.FORBIDDEN if signed else HTTPStatus.UNAUTHORIZED, "GatedRepo", hub.gate
            )
        elif revision not in hub.revisions:
            self.refuse(HTTPStatus.NOT_FOUND, "RevisionNotFound")
        elif file not in hub.files:
            missing = {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": hub.commit}
            self.answer(HTTPStatus.NOT_FOUND, missing)
        else:
            self.redirect(file)

    def redirect(self, file: str) -> None:
        hub = self.hub
        headers: dict[str, object] = {
            "X-Repo-Commit": hub.commit,
            "X-Linked-Etag": f'"{etag_of(file, hub.files[file])}"',
        }
        if file.endswith(".safetensors"):
            hub.signatures.add(signature := secrets.token_hex())
            headers["X-Linked-Size"] = hub.size_of(file)
            headers["X-Xet-Hash"] = XET_HASH
            location = f"{hub.cdn}/{quote(file)}?{signature}"
            self.answer(HTTPStatus.FOUND, {**headers, "Location": location})
        else:
            location = f"{hub.small_files}/api/resolve-cache/{quote(file)}"
            self.answer(HTTPStatus.TEMPORARY_REDIRECT, {**headers, "Location": location})

    def serve_signed(self, file: str, signature: str) -> None:
        """A signed address expires: here, after one use."""
        if signature not in self.hub.signatures:
            self.answer(HTTPStatus.FORBIDDEN, {})
        elif self.hub.size_of(file) > LARGEST_REPLY and not self.headers["Range"]:
            self.answer(HTTPStatus.BAD_REQUEST, {})
        else:
            self.hub.signatures.remove(signature)
            self.serve(file)

    def serve(self, file: str) -> None:
        body = self.hub.files[file]
        etag = f'W/"{etag_of(file, body)}"' if self.role == "hub" else f'"{XET_HASH}"'
        status = HTTPStatus.OK
        headers: dict[str, object] = {"ETag": etag, "Content-Length": len(body)}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if wanted and self.hub.honours_ranges:
            first, size = int(wanted[1]), self.hub.size_of(file)
            last = min(int(wanted[2] or size), size - 1)
            body = body[first : last + 1]
            status = HTTPStatus.PARTIAL_CONTENT
            headers["Content-Range"] = f"bytes {first}-{last}/{size}"
            headers["Content-Length"] = last + 1 - first
        elif self.role == "hub" and self.hub.always_compresses:
            body = gzip.compress(body)
            headers = {"ETag": etag, "Content-Encoding": "gzip"}
        if self.role == "hub":
            headers["X-Repo-Commit"] = self.hub.commit
        self.start(status, headers)
        if self.command == "GET":
            faults = self.hub.faults if self.role == "cdn" else []
            (faults.pop(0) if faults else Handler.send)(self, body)

    def send(self, body: bytes) -> None:
        self.wfile.write(body)

    def cut_short(self, body: bytes) -> None:
        self.send(body[: len(body) // 2])

    def send_largest_reply(self, _: bytes) -> None:
        zeros = bytes(1 << 20)
        for _chunk in range(LARGEST_REPLY // len(zeros)):
            self.send(zeros)

    def hang_up(self, _: bytes) -> None:
        pass

    def corrupt(self, body: bytes) -> None:
        self.send(body[:-1] + bytes([body[-1] ^ 1]))

    def stall(self, body: bytes) -> None:
        """Send half, and the rest only once the test allows it."""
        self.cut_short(body)
        self.hub.stalled.set()
        self.hub.release.wait()
        self.send(body[len(body) // 2 :])

    def do_GET(self) -> None:
        address = urlsplit(self.path)
        parts = [unquote(part) for part in address.path.split("/")[1:]]
        start = 4 if parts[2:3] == ["resolve"] else 2 if parts[0] == "api" else 0
        file, headers = "/".join(parts[start:]), self.headers
        self.hub.requests.append(
            Request(self.role, self.command, file, headers["Authorization"], headers["Range"])
        )
        try:
            if parts[2:3] == ["resolve"]:
                self.resolve("/".join(parts[:2]), parts[3], file)
            elif parts[0] == "api":
                self.serve(file)
            else:
                self.serve_signed(file, address.query)
        except ConnectionError:
            pass  # the test stopped the client

    def do_HEAD(self) -> None:
        self.do_GET()


class Listener(ThreadingTCPServer):
    """Unlike http.server's, it does not wait for a name server to tell it its own name."""

    allow_reuse_address = True
    daemon_threads = True


class MockHub:
    """Serves the files of `folder` as the model NAME."""

    def __init__(self, folder: Path) -> None:
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.commit = COMMIT
        self.revisions = {"main", COMMIT}
        self.requests: list[Request] = []
        self.revisions_asked: list[str] = []
        self.stated_sizes: dict[str, int] = {}  # of large files, in place of their own
        self.private = False
        self.gate = ""  # why the model may not be read
        self.signatures: set[str] = set()
        # Each is a status and its headers for one request, or None to let it through.
        self.refusals: list[tuple[int, dict[str, object]] | None] = []
        self.file_refusals: dict[str, tuple[int, dict[str, object]]] = {}  # for every request
        self.faults: list[Callable[[Handler, bytes], None]] = []  # each sends one large file
        self.forced_headers: dict[str, str] = {}
        self.honours_ranges = True
        self.always_compresses = False
        self.stalled = threading.Event()
        self.release = threading.Event()
        self.servers: list[Listener] = []
        self.endpoint = self.listen("hub")
        self.cdn = self.listen("cdn", "127.0.0.2")  # where weights are redirected to
        self.small_files = ""  # and the rest: by default to the hub itself

    def listen(self, role: str, host: str = "127.0.0.1", port: int = 0) -> str:
        handler = type("Bound", (Handler,), {"hub": self, "role": role})
        server = Listener((host, port), handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.servers.append(server)
        return f"http://{host}:{server.server_address[1]}"

    def size_of(self, file: str) -> int:
        return self.stated_sizes.get(file, len(self.files[file]))

    def downloaded(self) -> set[str]:
        return {request.file for request in self.requests if request.method == "GET"}

    def close(self) -> None:
        self.release.set()
        for server in self.servers:
            server.shutdown()
            server.server_close()
