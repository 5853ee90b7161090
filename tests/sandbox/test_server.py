import os
import signal
import socket
import subprocess
import sys
import threading
import time
from urllib.parse import urlsplit

import httpx
import pytest
import trio
import typer
from support.sandbox import sandbox
from typer.testing import CliRunner

from querymill.cli.sandbox import sandbox as command
from querymill.sandbox import core
from querymill.sandbox.process import ORIGIN, embedded
from querymill.sandbox.server import serve
from querymill.sandbox.settings import SandboxSettings
from querymill.stages.errors import UsageError


def address(url):
    return "127.0.0.1", urlsplit(url).port


def test_one_connection_carries_searches_pages_and_refusals():
    with sandbox(rate="2/h", canned=True) as server, httpx.Client(base_url=server.url, timeout=60) as client:
        replies = [client.post("/search", json={"query": query}) for query in "aab"]
        page = replies[0].json()["results"][0]["url"]
        replies += [client.get(page), client.head(page), client.post("/search", content=b" " * 2_000_000)]
        assert [reply.status_code for reply in replies] == [200, 200, 429, 200, 200, 413]
        assert len({reply.extensions["network_stream"] for reply in replies}) == 1
        with socket.create_connection(address(server.url)) as raw:
            raw.sendall(b"not http\r\n\r\n")
            assert raw.recv(100).startswith(b"HTTP/1.1 400")
        with socket.create_connection(address(server.url)) as raw:
            raw.sendall(b"POST /search HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n{")
        expected = {"accepted": 2, "throttled": 1, "billed": 2, "queries": {"a": 2}}
        assert expected.items() <= server.stats().items()


@pytest.mark.parametrize(
    ("fault", "error", "timeout"),
    [("drop_rate", httpx.RemoteProtocolError, 60), ("hang_rate", httpx.ReadTimeout, 0.1)],
)
async def test_faults_of_the_connection(nursery, fault, error, timeout):
    url = await nursery.start(serve, SandboxSettings(canned=True, **{fault: 1}))
    async with httpx.AsyncClient(timeout=httpx.Timeout(60, read=timeout)) as client:
        with pytest.raises(error):
            await client.post(f"{url}/search", json={"query": "a"})


async def test_a_slow_search_delays_no_verdict(nursery, monkeypatch):
    started, finish = threading.Event(), threading.Event()

    def stuck(*_):
        started.set()
        assert finish.wait(60)
        return []

    monkeypatch.setattr(core, "search_results", stuck)
    url = await nursery.start(serve, SandboxSettings(rate="1/h"))
    async with httpx.AsyncClient(base_url=url, timeout=60) as client, trio.open_nursery() as searches:
        searches.start_soon(lambda: client.post("/search", json={"query": "slow"}))
        await trio.to_thread.run_sync(started.wait, 60)
        assert (await client.post("/search", json={"query": "next"})).status_code == 429
        finish.set()


async def test_embedded_hits_keep_their_origin_whatever_the_port(tmp_path, monkeypatch):
    (tmp_path / "random.py").write_text("raise SystemExit('the working directory was imported')")
    monkeypatch.chdir(tmp_path)
    async with embedded(SandboxSettings()) as url, httpx.AsyncClient(timeout=60) as client:
        hit = (await client.post(f"{url}/search", json={"query": "copytree"})).json()["results"][0]
        assert hit["url"] == f"{ORIGIN}/docs/shutil.copytree"
        assert "Recursively copy" in (await client.get(hit["url"].replace(ORIGIN, url))).text
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address(url))


PARENT = """
import signal, trio
from querymill.sandbox.process import embedded
from querymill.sandbox.settings import SandboxSettings

async def main():
    with trio.open_signal_receiver(signal.SIGINT) as signals:
        async with embedded(SandboxSettings(canned=True)) as url:
            print(url, flush=True)
            async for _ in signals:
                print("interrupted", flush=True)

trio.run(main)
"""


def test_embedded_outlives_ctrl_c_but_not_its_parent():
    with subprocess.Popen(
        [sys.executable, "-c", PARENT], stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as parent:
        try:
            url = parent.stdout.readline().strip()
            os.killpg(parent.pid, signal.SIGINT)
            assert parent.stdout.readline() == "interrupted\n"
            assert httpx.get(f"{url}/stats", timeout=60).status_code == 200
        finally:
            parent.kill()
    deadline = time.monotonic() + 60
    with pytest.raises(ConnectionError):
        while time.monotonic() < deadline:
            socket.create_connection(address(url)).close()
            time.sleep(0.02)


def test_the_command_serves_until_it_is_stopped():
    script = "import typer; from querymill.cli.sandbox import sandbox; typer.run(sandbox)"
    flags = ["--port", "0", "--canned", "--rate", "7/min", "--headers", "ietf-8"]
    with subprocess.Popen(
        [sys.executable, "-c", script, *flags], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            line = server.stdout.readline()
            assert line.startswith("Simulated")
            url = next(word for word in line.split() if word.startswith("http"))
            reply = httpx.post(f"{url}/search", json={"query": "a"}, timeout=60)
            assert reply.headers["ratelimit-policy"] == '"search";q=7;w=60'
            assert reply.json()["results"][0]["url"].startswith(url)
        finally:
            server.terminate()
    assert server.returncode == 0


def test_the_command_names_a_bad_flag_and_a_taken_port():
    app = typer.Typer()
    app.command()(command)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for flags, message in [
            (["--error-rate", "2"], "--error-rate: Expected `float` <= 1"),
            (["--rate", "fast"], '"fast" is not a rate'),
            (["--canned", "--port", str(port)], f"Cannot listen on 127.0.0.1:{port}"),
        ]:
            with pytest.raises(UsageError, match=message):
                CliRunner().invoke(app, flags, catch_exceptions=False)
