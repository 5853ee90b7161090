import json
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.command import Job, querymill


class Engine(BaseHTTPRequestHandler):
    """Speaks Meilisearch's multi-search. An index is a function from a query to its documents."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        searches = json.loads(self.rfile.read(int(self.headers["content-length"])))["queries"]
        began = time.time()
        with self.server.turn:
            time.sleep(self.server.seconds_a_query * len(searches))
        found = [self.server.index(each["q"]) for each in searches]
        status = next((each for each in found if isinstance(each, int)), 200)
        reply = {"results": [{"hits": hits} for hits in found]} if status == 200 else {"message": "no"}
        self.server.log.append((began, time.time(), len(searches)))
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body := json.dumps(reply).encode())))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Arena(Job):
    """A list, and engines on loopback that each work on one request at a time."""

    def __init__(self, directory, stack):
        super().__init__(directory)
        self.list, self._stack = directory / "list.jsonl", stack
        self.config.write_text('state = "memory"\nwindow = 0.005\n')

    def rows(self, rows):
        self.list.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def engine(self, name, index, seconds_a_query=0.0, **table):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Engine, bind_and_activate=False)
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        server.index, server.seconds_a_query, server.log = index, seconds_a_query, []
        server.turn = threading.Lock()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stack.callback(server.server_close)
        self._stack.callback(server.shutdown)
        table |= {"kind": "meilisearch", "base_url": f"http://127.0.0.1:{server.server_port}", "index": name}
        with self.config.open("a") as file:
            print(
                f"[providers.{name}]",
                *(f"{k} = {json.dumps(v)}" for k, v in table.items()),
                sep="\n",
                file=file,
            )
        return server

    def bench(self, *more):
        return querymill("bench", self.list, "-c", self.config, "-o", self.out, *more)


@pytest.fixture
def arena(tmp_path):
    with ExitStack() as stack:
        yield Arena(tmp_path, stack)
