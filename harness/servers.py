"""An HTTP server and an S3 server on loopback, which count what they send and fail on demand."""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from werkzeug import Request, Response
from werkzeug.serving import WSGIRequestHandler, make_server
from werkzeug.utils import redirect, send_from_directory

# An HTTP status, or "drop" (close without an answer), "cut" (close halfway through it) or "stall".
Fault = int | str


# Bound from the start, so that the endpoint is known to every process and belongs to nobody else.
_s3_socket = socket.socket()


def keep_clients_on_loopback(address: str = "127.0.0.1") -> None:
    """Give this process and its children made-up credentials, our endpoint and no instance metadata.

    Another `address` is for a network namespace that a test made.
    """
    if not _s3_socket.getsockname()[1]:
        _s3_socket.bind((address, 0))
    host = "{}:{}".format(*_s3_socket.getsockname())
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_", "GOOGLE_", "AZURE_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="made-up",
        AWS_SECRET_ACCESS_KEY="made-up",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_ENDPOINT_URL=f"http://{host}",
        AWS_EC2_METADATA_DISABLED="true",
        NO_PROXY=address,
        no_proxy=address,
        # GDAL
        AWS_S3_ENDPOINT=host,
        AWS_HTTPS="NO",
        AWS_VIRTUAL_HOSTING="FALSE",
        CPL_AWS_EC2_API_ROOT_URL=f"http://{host}",
        CPL_GS_ENDPOINT=f"http://{host}/",
        CPL_GCE_SKIP="YES",
        # gcsfs
        NO_GCE_CHECK="true",
        STORAGE_EMULATOR_HOST=f"http://{host}",
    )


@dataclass
class Server:
    """Set `delay` (seconds before each answer) and `fault` (of a request, or None) at any time."""

    app: Callable
    url: str = ""
    delay: float = 0
    fault: Callable[[Request], Fault | None] = lambda request: None
    requests: list[Request] = field(default_factory=list)
    bytes_sent: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def reset(self) -> None:
        self.delay, self.fault, self.requests, self.bytes_sent = 0, lambda request: None, [], 0

    def fail(self, fault: Fault, *, after: int = 0, times: float = float("inf")) -> None:
        """Answer `after` more requests, and then fail so many `times`."""
        first = len(self.requests) + after
        self.fault = lambda request: fault if first < len(self.requests) <= first + times else None

    def __call__(self, environ: dict, start_response: Callable) -> Iterator[bytes]:
        request, connection = Request(environ), environ["werkzeug.socket"]
        with self._lock:
            self.requests.append(request)
            fault = self.fault(request)
        time.sleep(self.delay)
        if fault in ("stall", "drop"):
            while fault == "stall" and connection.recv(2**16):  # until the client gives up
                pass
            _hang_up(connection)
        app = Response(status=fault) if isinstance(fault, int) else self.app
        for part in app(environ, start_response):
            if fault == "cut":
                yield part[: len(part) // 2]
                _hang_up(connection)
            with self._lock:
                self.bytes_sent += len(part)
            yield part


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    raise ConnectionAbortedError


class _Quiet(WSGIRequestHandler):
    def log(self, *arguments: object) -> None:
        pass


@contextmanager
def _serving(app: Callable, listener: socket.socket) -> Iterator[Server]:
    listener.listen(256)
    host, port = listener.getsockname()
    server = Server(app, f"http://{host}:{port}")
    running = make_server(host, port, server, threaded=True, request_handler=_Quiet, fd=listener.fileno())
    thread = threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True)
    thread.start()
    try:
        yield server
    finally:
        running.shutdown()
        thread.join()


@contextmanager
def http_server(folder: Path, *, listings: bool = False, ranges: bool = True) -> Iterator[Server]:
    """Serves a folder. Like a bucket's web address, it lists nothing unless asked to."""

    @Request.application
    def files(request: Request) -> Response:
        name = request.path.lstrip("/")
        if listings and (folder / name).is_dir():
            if not request.path.endswith("/"):
                return redirect(f"{quote(request.path)}/?{request.query_string.decode()}")
            links = [quote(path.name) + "/" * path.is_dir() for path in (folder / name).iterdir()]
            return Response("".join(f'<a href="{link}">{link}</a>' for link in links), mimetype="text/html")
        return send_from_directory(folder, name, request.environ, conditional=ranges)

    with socket.create_server(("127.0.0.1", 0)) as listener, _serving(files, listener) as server:
        yield server


@contextmanager
def s3_server() -> Iterator[Server]:
    """moto, at the endpoint that `keep_clients_on_loopback` gave to every client."""
    from moto.server import DomainDispatcherApplication, create_backend_app

    with _serving(DomainDispatcherApplication(create_backend_app), _s3_socket) as server:
        yield server
