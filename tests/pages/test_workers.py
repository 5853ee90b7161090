"""Extraction processes: what ends them, and what does not."""

import os
import signal
import subprocess
import sys
import time

import pytest
import trio
from support.site import article, site

from querymill.stages.pages import pool
from querymill.stages.pages.content import unreadable
from querymill.stages.pages.worker import ExtractRequest

# The real worker around an extractor that does as the page says.
OBEDIENT = """import os, time
from querymill.stages.pages.content import Document
from querymill.stages.pages.worker import serve
def extract(body, *rest):
    print("noise")
    if body == b"crash": os.abort()
    if body == b"raise": raise RecursionError
    if body.startswith(b"hang"):
        open(body[4:] or os.devnull, "w").write(str(os.getpid()))
        time.sleep(600)
    return Document(body.decode(), str(os.getpid()))
serve(extract)"""


def job(body, timeout=60):
    return ExtractRequest(body, "", "", 1, False, timeout)


def ended(pid):
    psutil = pytest.importorskip("psutil")
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
async def workers(monkeypatch):
    monkeypatch.setattr(pool, "PROGRAM", OBEDIENT)
    opened = pool.Pool(1)
    yield opened
    await opened.aclose()


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (job(b"crash"), "the page crashed the extractor"),
        (job(b"hang", 0.2), "extraction took more than 0.2 s"),
        (job(b"raise"), "the extractor failed with RecursionError"),
    ],
)
async def test_a_bad_page_costs_only_itself(workers, bad, reason):
    results = {}

    async def run(one):
        results[one.body] = await workers.extract(one)

    good = [b"a", b"b" * 3_000_000, b"c"]
    async with trio.open_nursery() as nursery:
        for one in (job(good[0]), bad, *map(job, good[1:])):
            nursery.start_soon(run, one)
    assert results.pop(bad.body) == unreadable(reason)
    assert sorted(result.text.encode() for result in results.values()) == good


async def test_a_cancelled_job_leaves_no_answer_for_the_next(workers):
    first = await workers.extract(job(b"a"))
    with trio.move_on_after(0.05):
        await workers.extract(job(b"hang"))
    assert (await workers.extract(job(b"b"))).text == "b"
    assert ended(int(first.content_type))


async def test_a_worker_ignores_ctrl_c_is_replaced_when_killed_and_ends_on_closing(workers):
    async def pid():
        return int((await workers.extract(job(b"a"))).content_type)

    first = await pid()
    assert os.getpgid(first) != os.getpgid(0)
    os.kill(first, signal.SIGINT)
    assert await pid() == first
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)
    second = await pid()
    await workers.aclose()
    assert ended(second)


async def test_a_worker_that_cannot_start_fails_no_page(workers, monkeypatch):
    monkeypatch.setattr(pool, "PROGRAM", "import no_such_module")
    assert (await workers.extract(job(b"a"))).kind == "misconfigured"


def test_a_busy_worker_dies_with_its_parent(tmp_path):
    mark = tmp_path / "pid"
    script = (
        f"import trio; from querymill.stages.pages import pool; pool.PROGRAM = {OBEDIENT!r}\n"
        f"trio.run(pool.Pool(1).extract, pool.ExtractRequest(b'hang{mark}', '', '', 1, False, 600))"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as parent:
        try:
            eventually(lambda: mark.exists() and mark.read_text())
        finally:
            parent.kill()
    eventually(lambda: ended(int(mark.read_text())))


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, trio\n"
        "from querymill.stages.pages.reader import PageRequest, PageSettings, open_reader\n"
        "print('once')\n"
        "async def main(url):\n"
        "    async with open_reader(PageSettings(allow_private=True), {}) as reader:\n"
        "        print((await reader.read(PageRequest(url, url))).title, 'trafilatura' in sys.modules)\n"
        "trio.run(main, sys.argv[1])\n"
    )
    with site({"/": article()}) as server:
        done = subprocess.run([sys.executable, script, f"{server.origin}/"], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("once\nAll about tides False\n", "")
