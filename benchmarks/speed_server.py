"""nginx answering from memory on loopback, so that the server is never the bottleneck."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.servers import free_port, serving

from querymill.stages.fetch.providers.base import Search
from querymill.stages.fetch.providers.serper import Serper
from querymill.stages.records import Options

BATCH = 50
_WORDS = "oak floor boards are sawn dried and planed before they are laid over a level base of plywood "

# Every reply has URLs of its own, made from nginx's request id, so that no cache of ours is flattered.
_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log /dev/null; worker_rlimit_nofile 8192;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 10000000; default_type application/json; client_body_buffer_size 64k;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    map_hash_bucket_size 128;
    map $content_length $answers {{ {batches} }}
    server {{
        listen 127.0.0.1:{port} backlog=2048;
        location /one/ {{ return 200 '{one}'; }}
        location /long/ {{ set $a '{words}'; set $b "{tenfold}"; return 200 '{long}'; }}
        location /batch/ {{ set $answer '{item}'; return 200 $answers; }}
    }}
}}
"""


def query(number: int) -> str:
    """All have one length, by which nginx tells how many a batch holds."""
    return f"how to lay an oak floor in room {number:07}"


def _hits(url_field: str, text_field: str, stamp: str) -> list[dict[str, object]]:
    return [
        {
            url_field: f"https://www.site{rank}.example/articles/{stamp}/{rank}",
            "title": f"Laying an oak floor, part {rank} of {stamp}",
            text_field: [_WORDS * 2] if text_field == "highlights" else _WORDS * 2,
            "publishedDate" if url_field == "url" else "date": f"2026-0{rank + 1}-15T00:00:00.000Z",
        }
        for rank in range(8)
    ]


def _exa(stamp: str) -> str:
    return json.dumps({"results": _hits("url", "highlights", stamp), "costDollars": {"total": 0.007}})


@contextmanager
def instant() -> Iterator[str]:
    """/one/search speaks Exa's protocol, and so does /long/search, with 300 kB of page text in each reply.

    /batch/search answers a Serper batch of up to 50.
    """
    nginx, port = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"), free_port()
    if not nginx:
        sys.exit("This benchmark needs nginx.")
    item = json.dumps({"organic": _hits("link", "snippet", "$request_id"), "credits": 1})
    serper, search = Serper(Serper.Settings()), Search(query(0), Options())
    sizes = {len(serper.request([search] * size, "").body or b""): size for size in range(1, BATCH + 1)}
    batches = " ".join(f"{length} '[{','.join(['$answer'] * size)}]';" for length, size in sizes.items())
    long = [{"url": f"https://site{rank}.example/$request_id", "text": "$request_id $b"} for rank in range(8)]
    config = _CONFIG.format(
        port=port,
        one=_exa("$request_id"),
        item=item,
        batches=batches,
        words=(_WORDS * 50)[:3750],
        tenfold="$a" * 10,
        long=json.dumps({"results": long}),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "nginx.conf").write_text(config)
        with serving([nginx, "-p", folder, "-c", "nginx.conf", "-e", "/dev/null"], port):
            yield f"http://127.0.0.1:{port}"


@contextmanager
def slow() -> Iterator[str]:
    """/one/search again, 200 ms late, from aiohttp."""
    with serving([sys.executable, __file__, str(port := free_port())], port):
        yield f"http://127.0.0.1:{port}"


if __name__ == "__main__":
    import asyncio
    import uuid

    from aiohttp import web

    template = _exa("STAMP")

    async def answer(request: web.Request) -> web.Response:
        await request.read()
        await asyncio.sleep(0.2)
        return web.Response(text=template.replace("STAMP", uuid.uuid4().hex), content_type="application/json")

    app = web.Application()
    app.router.add_post("/one/search", answer)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None, backlog=2048)
