"""A webhook and a mail server on loopback, which receive alerts."""

import email
import email.policy
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller

from tests.support import free_port


class _WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if (status := self.server.answer(body) or self.server.status) == 200:
            self.server.messages.append(body | {"path": self.path})
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook():
    with ThreadingHTTPServer(("127.0.0.1", 0), _WebhookHandler) as server:
        server.messages, server.status, server.answer = [], 200, lambda body: None
        server.url = f"json://127.0.0.1:{server.server_port}/a-secret-path"
        server.titles = lambda: [message["title"] for message in server.messages]
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


class Mailbox(list):
    async def handle_DATA(self, _server, _session, envelope):
        self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        return "250 OK"


@pytest.fixture
def mailbox():
    box, port = Mailbox(), free_port()
    box.url = f"mailto://127.0.0.1:{port}?from=probe@example.com&to=me@example.com"
    server = Controller(box, hostname="127.0.0.1", port=port, ready_timeout=60)
    server.start()
    yield box
    server.stop()
