import gzip
import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from querymill.sources import open_source


@pytest.fixture
def pipe():
    """A pipe's path, its writing end, and a way to call with a time limit."""
    reading, writing = os.pipe()
    with ThreadPoolExecutor(1) as pool, os.fdopen(writing, "wb", buffering=0) as writer:
        yield f"/dev/fd/{reading}", writer, lambda *call: pool.submit(*call).result(30)
    os.close(reading)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (b"oak\n", b"gr\xf6\xdfe 42\n"),
        (b"\r\noak\r", b"\ngr\xc3\xb6\xc3\x9fe 42\r"),
        (b"id,query\n1,oak\n", '2,"größe 42"\n'.encode()),
        (b"1\toak\n", "2\tgröße 42\n".encode()),
        (b'{"query": "oak"}\n', '{"query": "größe 42"}\n'.encode()),
        (b'[\n{"query": "oak"},\n', '{"query": "größe 42"}\n'.encode()),
        ("oak\n".encode("utf-16"), "größe 42\n".encode("utf-16-le")),
    ],
)
def test_each_row_comes_as_its_line_arrives(pipe, first, second):
    path, writer, soon = pipe
    writer.write(first)
    with soon(open_source, path) as source:
        rows = iter(source)
        assert source.streaming
        assert soon(next, rows).query == "oak"
        writer.write(second)
        assert soon(next, rows).query == "größe 42"


def test_a_character_may_arrive_in_halves(pipe):
    path, writer, soon = pipe
    writer.write(b"oak\ncaf\xc3")
    with soon(open_source, path) as source:
        rows = iter(source)
        assert soon(next, rows).query == "oak"
        writer.write(b"\xa9\n")
        assert soon(next, rows).query == "café"


def test_a_header_may_arrive_alone(pipe):
    path, writer, soon = pipe
    writer.write(b"id,query,n\n")
    with soon(open_source, path) as source:
        rows = iter(source)
        writer.write(b'1,"unclosed,5\n2,oak,6\n')
        assert "quote" in soon(next, rows).problem
        assert soon(next, rows).id == "2"


def test_packed_formats_can_be_piped(pipe):
    path, writer, _ = pipe
    pq.write_table(pa.table({"query": ["oak", "ash"]}), file := io.BytesIO())
    writer.write(gzip.compress(file.getvalue()))
    writer.close()
    assert [row.query for row in open_source(path)] == ["oak", "ash"]


def test_a_thread_that_waits_on_stdin_does_not_spoil_the_exit():
    script = """
import sys, threading, time
from querymill.sources import open_source
rows = iter(open_source("-"))
print(next(rows).query, sorted({"pyarrow", "python_calamine", "chardet"} & set(sys.modules)))
threading.Thread(target=list, args=[rows], daemon=True).start()
time.sleep(0.1)
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], bufsize=0, **pipes) as child:
        child.stdin.write(b"oak\n")
        assert child.wait(60) == 0
        assert (child.stdout.read(), child.stderr.read()) == (b"oak []\n", b"")
