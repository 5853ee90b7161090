"""One run against a limit of 40/s over real sockets: the `querymill` command, or a peer."""

import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import httpx
from limits_peers import Outcome, drive
from support.nginx import limit_req
from support.sandbox import sandbox
from support.servers import free_port, serving

LIMIT, QUERIES = 40, 1200


def install_express(folder: Path) -> None:
    shutil.copytree(Path(__file__).parent / "express", folder, dirs_exist_ok=True)
    command = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(command, cwd=folder, check=True)


@contextmanager
def provider(enforcer: str, headers: str, seed: int, express: Path) -> Iterator[str]:
    """Serve the limit on loopback, and yield its URL. Replies take 20 to 40 ms."""
    if enforcer == "express":
        port = free_port()
        with serving(["node", "server.js", str(port), str(LIMIT), headers], port, cwd=express):
            yield f"http://127.0.0.1:{port}"
    elif enforcer == "nginx":
        with sandbox(rate="unlimited", canned=True, seed=seed) as behind, limit_req(behind.url, LIMIT) as url:
            yield url
    else:
        limit = {"enforcer": enforcer, "rate": f"{LIMIT}/s", "count_rejected": bool(seed % 2)}
        with sandbox(**limit, headers=headers, canned=True, seed=seed) as served:
            yield served.url


def run_querymill(url: str, rate: str) -> Outcome:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "list.txt").write_text("".join(f"query number {n}\n" for n in range(QUERIES)))
        (folder / "config.toml").write_text(
            f'chain = ["main"]\n[providers.main]\nkind = "exa"\nbase_url = "{url}"\n'
            f'api_key_env = "BENCHMARK_KEY"\nrate = "{rate}"\n'
        )
        command = [str(Path(sys.executable).with_name("querymill")), "run", "list.txt", "-o", "out"]
        command += ["-c", "config.toml", "--json", "--yes", "--no-cache"]
        settings = {
            "QUERYMILL_HOME": str(folder / "home"),
            "BENCHMARK_KEY": "unused",
            "NO_PROXY": "127.0.0.1",
        }
        ran = subprocess.run(command, cwd=folder, env=os.environ | settings, capture_output=True, timeout=600)
        if ran.returncode not in (0, 3):
            raise RuntimeError(f"querymill exited with {ran.returncode}: {ran.stderr.decode()[-2000:]}")
        with duckdb.connect() as db:
            ((requests, accepted, seconds),) = db.execute(
                """SELECT count(*), count(*) FILTER (http_status = 200),
                          max(epoch(started_at) + latency_ms / 1000) - min(epoch(started_at))
                   FROM read_parquet(?)""",
                [str(folder / "out/attempts/*.parquet")],
            ).fetchall()
    return Outcome(accepted / seconds / LIMIT, 1 - accepted / requests, QUERIES - accepted)


def run_peer(url: str, peer: str) -> Outcome:
    async def main() -> Outcome:
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:

            async def send() -> bool:
                reply = await client.post("/search", json={"query": "query"}, headers={"x-api-key": "unused"})
                return reply.is_success

            return await drive(peer, send, QUERIES, LIMIT, 1, LIMIT)

    return asyncio.run(main())
