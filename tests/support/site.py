"""A scriptable web site on loopback, and pages to put on it."""

import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from querymill.stages.records import PageRequest
from querymill.stages.urls import canonical


class Seen(NamedTuple):
    path: str
    at: float
    headers: dict


def request(url, **fields):
    return PageRequest(url, canonical(url)[0], **fields)


def prose(topic, sentences=8):
    return " ".join(
        f"Observation {n} about {topic} was written down with care, and it differs from the others."
        for n in range(sentences)
    )


def article(topic="tides", *, head="", body=None):
    body = body or f"<p>{prose(topic)}</p><p>{prose(f'more {topic}')}</p>"
    return (
        f"<!doctype html><html><head><title>All about {topic}</title>{head}</head><body>"
        '<nav><a href="/">Home</a> <a href="/shop">Shop</a></nav>'
        f"<article><h1>All about {topic}</h1>{body}</article><footer>Imprint</footer></body></html>"
    )


def reply(body=b"", status=200, type="text/html", **headers):
    """A route that always gives this answer."""
    data = body.encode() if isinstance(body, str) else body

    def send(handler):
        handler.send_response(status)
        for name, value in {"content_type": type, "content_length": len(data), **headers}.items():
            if value is not None:
                handler.send_header(name.replace("_", "-"), str(value))
        handler.end_headers()
        handler.wfile.write(data)

    return send


class Site(ThreadingHTTPServer):
    """`routes` maps a path to HTML or to a function of the request handler. Other paths are 404."""

    request_queue_size = 256

    def __init__(self, routes, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.routes = dict(routes)
        self.seen = []
        self.port = self.server_address[1]
        self.origin = f"http://127.0.0.1:{self.port}"
        self.closing = threading.Event()

    @property
    def paths(self):
        return [seen.path for seen in self.seen]

    def handle_error(self, request, client_address):
        pass  # clients hang up on purpose


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.seen.append(Seen(self.path, time.monotonic(), dict(self.headers)))
        route = self.server.routes.get(self.path, reply("Nothing here", 404))
        with suppress(OSError):
            (reply(route) if isinstance(route, str) else route)(self)

    def log_message(self, *args):
        pass


@contextmanager
def site(routes=(), tls=None):
    with Site(routes, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
