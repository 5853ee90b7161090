"""Three processes on one key, sharing a stated limit by home folder and by Redis. Needs redis-server."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import duckdb

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.sandbox import sandbox
from support.servers import free_port, serving

from querymill.sandbox.limits import ENFORCERS

LIMIT, QUOTA, EACH = 40, 900, 400


def measure(through: str, enforcer: str) -> str:
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        served = stack.enter_context(sandbox(canned=True, rate=f"{LIMIT}/s", enforcer=enforcer, burst=5))
        state = "home"
        if through == "Redis":
            state = f"redis://127.0.0.1:{(port := free_port())}"
            stack.enter_context(
                serving(["redis-server", "--port", str(port), "--bind", "127.0.0.1", "--save", ""], port)
            )
        (work / "config.toml").write_text(
            f'state = "{state}"\n[providers.sandbox]\nbase_url = "{served.url}"\n'
            f'rate = "{LIMIT}/s"\nquota = "{QUOTA}/month"'
        )
        processes = []
        for name in "abc":
            (work / name).write_text("".join(f"query {name} {n}\n" for n in range(EACH)))
            command = [
                sys.executable,
                "-m",
                "querymill",
                "run",
                name,
                "-o",
                f"out-{name}",
                "-c",
                "config.toml",
                "--json",
            ]
            variables = os.environ | {
                "QUERYMILL_HOME": str(work / ("home" if state == "home" else f"home-{name}"))
            }
            processes.append(
                subprocess.Popen(
                    command, cwd=work, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
                )
            )
        answered = [json.loads(process.communicate()[0])["queries_succeeded"] for process in processes]
        stats = served.stats()
        [(seconds,)] = duckdb.sql(
            f"SELECT epoch(max(started_at)) - epoch(min(started_at)) FROM '{work}/out-*/attempts/*.parquet'"
        ).fetchall()
    share, refused = (stats["accepted"] - 1) / seconds / LIMIT, stats["throttled"] / stats["requests"]
    return f"| {through} | {enforcer} | {share:.1%} | {refused:.2%} | {stats['billed']} | {answered} |"


if __name__ == "__main__":
    print(
        f"| Shared by | Enforcer | Share of the limit | 429s | Billed, of {QUOTA} | Answered by each |"
        "\n|---|---|--:|--:|--:|--:|"
    )
    for through in ("home folder", "Redis"):
        for enforcer in ENFORCERS:
            print(measure(through, enforcer), flush=True)
