"""Servers on loopback that count their own connections and bytes."""

import contextlib
import hashlib
import io
import socket
import socketserver
import ssl
import threading
import time
from collections import Counter
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from support import process, tools

# The length of a request of workloads/network.c, and of the alert that ends a TLS session.
REQUEST = 100
ALERT = 24

# What keeps a client of S3 from looking for keys or a region anywhere else.
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required",
}


class Server(socketserver.ThreadingTCPServer):
    """Its `counts` have the names of the client's counters, and are whole once it has stopped."""

    request_queue_size = 128

    def __init__(self, handler: type[socketserver.BaseRequestHandler]) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        self.port: int = self.server_address[1]
        self.counts: Counter[str] = Counter()
        # For S3: the objects by path, the seconds before each reply, and TLS if it is wanted.
        self.objects: dict[str, bytes] = {}
        self.delay = 0.0
        self.tls: ssl.SSLContext | None = None
        self._lock = threading.Lock()

    def count(self, **amounts: int) -> None:
        with self._lock:
            self.counts.update(amounts)

    def use_tls(self, folder: Path) -> Path:
        """Speak TLS as `localhost`, and return the certificate."""
        key, certificate = folder / "key.pem", folder / "certificate.pem"
        make = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost"
        )
        names: list[process.Argument] = [
            "-addext",
            "subjectAltName=DNS:localhost",
            "-keyout",
            key,
            "-out",
            certificate,
        ]
        process.run([tools.need("openssl"), *make.split(), *names], {}, folder)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate, key)
        return certificate


@contextlib.contextmanager
def serving(handler: type[socketserver.BaseRequestHandler]) -> Iterator[Server]:
    """A server that runs until the block ends and its clients have gone."""
    with Server(handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Wire(io.RawIOBase):
    """A connection whose bytes are counted as they pass the socket, and so beneath any TLS."""

    def __init__(self, connection: socket.socket, server: Server) -> None:
        self._socket, self._server = connection, server
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server.count(connections=1)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = server.tls and server.tls.wrap_bio(self._incoming, self._outgoing, True)

    def readable(self) -> bool:
        return True

    def _receive(self, most: int) -> bytes:
        try:
            data = self._socket.recv(most)
        except ConnectionError:
            return b""
        self._server.count(bytes_written=len(data))
        return data

    def _send(self, data: bytes) -> None:
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(data)
            self._server.count(bytes_read=len(data))

    def readinto(self, buffer: Any) -> int:
        data = self._decrypt(self._tls, len(buffer)) if self._tls else self._receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _decrypt(self, tls: ssl.SSLObject, most: int) -> bytes:
        while True:
            try:
                return tls.read(most)
            except ssl.SSLWantReadError:
                self._send(self._outgoing.read())
                if not self._incoming.write(self._receive(1 << 16)):
                    return b""

    def write(self, data: Any) -> int:
        if self._tls:
            self._tls.write(data)
        self._send(self._outgoing.read() if self._tls else data)
        return len(data)


class Replies(socketserver.BaseRequestHandler):
    """Does what each request of workloads/network.c says."""

    server: Server

    def handle(self) -> None:
        wire = _Wire(self.request, self.server)
        requests = io.BufferedReader(wire)
        while request := requests.read(REQUEST):
            size, delay, pause, linger = map(int, request.split())
            if delay < 0:
                wire.write(bytes(size // 2))
                continue
            self.server.count(round_trips=1)
            for milliseconds, part in ((delay, size // 2), (pause, size - size // 2)):
                time.sleep(milliseconds / 1000)
                wire.write(bytes(part))
            if linger:
                time.sleep(linger / 1000)
                wire.write(bytes(ALERT))
                return


class S3(BaseHTTPRequestHandler):
    """As much of S3 as getting and putting whole objects and ranges takes."""

    server: Server
    protocol_version = "HTTP/1.1"

    def setup(self) -> None:
        wire: Any = _Wire(self.request, self.server)
        self.rfile, self.wfile = io.BufferedReader(wire), wire

    def finish(self) -> None:
        pass

    def log_message(self, *_: Any) -> None:
        pass

    def _reply(self, status: int, body: bytes, headers: dict[str, str]) -> None:
        self.server.count(requests=1)
        time.sleep(self.server.delay)
        self.send_response(status)
        fixed = {"Content-Length": str(len(body)), "Last-Modified": self.date_time_string(0)}
        for name, value in (fixed | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _tag(self) -> dict[str, str]:
        body = self.server.objects[urlsplit(self.path).path]
        return {"ETag": f'"{hashlib.md5(body).hexdigest()}"'}

    def do_GET(self) -> None:
        body = self.server.objects.get(urlsplit(self.path).path)
        if body is None:
            self._reply(404, b"", {})
        elif wanted := self.headers["Range"]:
            first, last = map(int, wanted.removeprefix("bytes=").split("-"))
            part = body[first : last + 1]
            where = f"bytes {first}-{first + len(part) - 1}/{len(body)}"
            self._reply(206, part, self._tag() | {"Content-Range": where})
        else:
            self._reply(200, body, self._tag())

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_PUT(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.objects[urlsplit(self.path).path] = body
        self._reply(200, b"", self._tag())
