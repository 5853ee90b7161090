"""`querymill run` with a chain of providers, and a loopback server that can stand in for any of them."""

import json
import os
from contextlib import contextmanager
from unittest.mock import patch

import pyarrow.parquet as pq

from support import command
from support.servers import answering
from support.wires import WIRES, sent

KEY = "test-key-0123456789abcdef"
FAST = {"rate": "1000/s", "api_key_env": "TEST_KEY"}


@contextmanager
def mock(answer):
    """Serve `answer(kind, what was sent)`, which gives a body or (status, body, headers), under /KIND."""
    seen = []

    def respond(request):
        seen.append(request)
        return answer(request.url.split("/")[1], sent(request))

    with answering(respond) as url:
        yield url, seen


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(name)} = {toml(item)}" for name, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def querymill(*arguments, code=0, **variables):
    """The command, with these environment variables, which must exit with this code and print no key."""
    with patch.dict(os.environ, {"TEST_KEY": KEY} | variables):
        ran = command.querymill(*arguments)
    assert ran.code == code, ran.err
    assert KEY not in ran.out + ran.err
    return ran


class Runs:
    """Runs queries through a chain of providers. A call returns a reader of the result's tables."""

    def __init__(self, folder):
        self.folder = folder

    def __call__(self, queries, providers, *flags, out="out", readers=(), searching=True, **expected):
        listed, config, out = self.folder / "list.txt", self.folder / "config.toml", self.folder / out
        if not isinstance(queries, list):
            listed = queries
        else:
            listed.write_text("\n".join(queries))
        tables = {
            "chain": list(providers) * searching,
            "providers": providers,
            "retry": {"base_delay": 0.001},
        }
        tables |= {"pages": {"readers": list(readers)}} if readers else {}
        config.write_text("\n".join(f"{name} = {toml(value)}" for name, value in tables.items()))
        self.last = querymill("run", listed, "-o", out, "-c", config, "--yes", *flags, **expected)
        return lambda table: pq.read_table(out / table).to_pylist()


def table(kind, url, **settings):
    return {kind: {"base_url": f"{url}/{kind}", **FAST, **WIRES[kind].settings, **settings}}


def found(kind, *urls):
    return WIRES[kind].reply([WIRES[kind].hit(url) for url in urls])
