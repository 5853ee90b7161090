"""Servers on loopback: real programs, and a small one that answers as a test tells it to."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from querymill.stages.http.messages import Request


def missing(what):
    """Skip the test for a user who lacks something; fail it in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must install it")
    pytest.skip(f"needs {what}")


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or missing(f"{name} on PATH")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, **popen):
    """Run a server until the block ends. Yields its process once the port answers."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **popen)
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                socket.create_connection(("127.0.0.1", port), timeout=1).close()
                break
            except OSError:
                assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
                assert time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.02)
        yield process
    finally:
        process.terminate()
        process.wait()


@contextmanager
def answering(respond):
    """Serve `respond(request)`, and yield the address.

    It gives a body, (status, body) or (status, body, headers). A body that is not bytes is sent as JSON.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            with suppress(OSError):  # its client has been killed
                super().handle()

        def do_GET(self):
            headers = {name.lower(): value for name, value in self.headers.items()}
            content = self.rfile.read(length := int(headers.get("content-length", 0)))
            if len(content) < length:
                return
            result = respond(Request(self.command, self.path, headers, content))
            status, body, *extra = result if isinstance(result, tuple) else (200, result)
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in dict(*extra, **{"content-length": len(data)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()
