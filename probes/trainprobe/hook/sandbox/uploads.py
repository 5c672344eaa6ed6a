"""Drops uploads from Python code, and lets downloads through."""

import os
import re
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

from ..patching import wrap
from .plan import SandboxPlan

# Some look-ups are made by POST, such as the Hugging Face Hub's, and those for credentials.
_DOWNLOAD = re.compile(
    r"(?s)(GET|HEAD|OPTIONS|CONNECT|PRI) |PUT \S*/api/token\b"
    r"|POST (\S*/(paths-info|token|query|_?search)\b|.{,200}\bsts\.[\w.-]*amazonaws\.com)"
)
_UPLOAD = re.compile(r"(POST|PUT|PATCH|DELETE) ")
_TLS_HANDSHAKE = "\x16\x03"
_SEND_METHODS = ("send", "sendall", "sendto", "sendfile")
_data_sources: set[object] = set()
_blocked: WeakSet[Any] = WeakSet()


def install(plan: SandboxPlan) -> None:
    wrap("http.client:HTTPConnection.putrequest", _put_request)
    wrap("aiohttp.client:ClientSession._request", _aiohttp_request)
    for package in ("httpx", "httpx2"):
        wrap(f"{package}:HTTPTransport.handle_request", partial(_httpx_request, package))
        wrap(f"{package}:AsyncHTTPTransport.handle_async_request", partial(_httpx_async, package))
    for name in (*(f"socket:socket.{each}" for each in _SEND_METHODS), "ssl:SSLSocket.send"):
        wrap(name, partial(_send, plan))


def may_be_loading(plan: SandboxPlan) -> bool:
    """Return whether this process may still connect to a new source of training data."""
    get_worker_info = getattr(sys.modules.get("torch.utils.data"), "get_worker_info", None)
    return bool(get_worker_info and get_worker_info()) or not os.path.exists(plan.loaded)


def _allow_request(method: str, url: object) -> bool:
    """Return whether an HTTP request is a download, and print a notice if it is not."""
    if not (is_download := bool(_DOWNLOAD.match(f"{method.upper()} {url}"))):
        print(f"trainprobe sent no {method} request: probes only download.", file=sys.stderr)
    return is_download


def _put_request(put: Any, connection: Any, method: str, url: str, *args: Any, **more: Any) -> Any:
    if not _allow_request(method, f"{url} {connection.host}"):
        if connection.sock:
            connection.sock.close()
        connection.sock, other_end = sys.modules["socket"].socketpair()
        is_s3 = type(connection).__module__.startswith("botocore")
        threading.Thread(target=_fake_success, args=(other_end, is_s3), daemon=True).start()
    return put(connection, method, url, *args, **more)


def _aiohttp_request(request: Any, session: Any, method: str, url: Any, **options: Any) -> Any:
    if _allow_request(method, url):
        return request(session, method, url, **options)
    server = sys.modules["socket"].create_server(("127.0.0.1", 0))

    def serve() -> None:
        with server:
            _fake_success(server.accept()[0], "Boto" in str(options.get("headers")))

    threading.Thread(target=serve, daemon=True).start()
    return request(session, "GET", f"http://127.0.0.1:{server.getsockname()[1]}")


def _fake_success(connection: Any, is_s3: bool) -> None:
    """Answer with status 200, and discard what the client sends."""
    body = b"<Result><UploadId>0</UploadId></Result>" if is_s3 else b"{}"
    head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nETag: 0\r\nContent-Length: %d\r\n\r\n"
    with connection, suppress(OSError):
        connection.recv(1)
        os.write(connection.fileno(), head % len(body) + body)
        while connection.recv(1 << 20):
            pass


def _httpx_request(package: str, handle: Any, transport: Any, request: Any) -> Any:
    if _allow_request(request.method, request.url):
        return handle(transport, request)
    return sys.modules[package].Response(200, json={})


async def _httpx_async(package: str, handle: Any, transport: Any, request: Any) -> Any:
    response = _httpx_request(package, handle, transport, request)
    return await response if hasattr(response, "__await__") else response


def _send(
    plan: SandboxPlan, send: Any, connection: Any, data: Any, *args: Any, **options: Any
) -> Any:
    """Wrap a socket's send methods.

    Outside HTTP, a query cannot be told from an upload, so it is allowed only to a peer that the
    training data comes from.
    """
    socket = sys.modules["socket"]
    if connection.family not in (socket.AF_INET, socket.AF_INET6):
        return send(connection, data, *args, **options)
    peer = args[-1] if send.__name__ == "sendto" else connection.getpeername()
    sent = memoryview(data if send.__name__ != "sendfile" else b"").cast("B")
    start = bytes(sent[:2000]).decode("latin-1")
    is_query = not _UPLOAD.match(start) and (
        peer in _data_sources or start.startswith(_TLS_HANDSHAKE) or may_be_loading(plan)
    )
    if _DOWNLOAD.match(start) or (is_query and connection not in _blocked):
        _data_sources.add(peer)
        return send(connection, data, *args, **options)
    _blocked.add(connection)
    with suppress(OSError):  # or the script would wait for an answer
        connection.shutdown(socket.SHUT_RD)
    return len(sent)
