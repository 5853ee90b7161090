"""The adapter against a real OpenSearch, which `.ci/opensearch` installs."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
from support.chains import Runs
from support.command import until
from support.servers import missing

INSTALLED = Path(__file__).parents[2] / "build/opensearch"
SETTINGS = """
discovery.type: single-node
network.host: 127.0.0.1
http.port: 0
transport.port: 0
node.portsfile: true
cluster.routing.allocation.disk.threshold_enabled: false
path.data: {work}/data
path.logs: {work}/logs
"""
JAVA = "-Xms256m -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -javaagent:agent/opensearch-agent.jar"


@contextmanager
def opensearch():
    if not (INSTALLED / "libexec/opensearch/plugins").exists():
        missing("OpenSearch (run .ci/opensearch)")
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        work, prefix = Path(folder), INSTALLED
        config = shutil.copytree(prefix / "libexec/opensearch/config", work / "config")
        (config / "opensearch.yml").write_text(SETTINGS.format(work=work))
        (config / "jvm.options").write_text("\n".join([*JAVA.split(), f"-Djava.io.tmpdir={work}"]))
        if user:
            for path in (work, config, *config.iterdir()):
                shutil.chown(path, user)
            if subprocess.run(
                ["test", "-r", prefix / "bin/java"], user=user
            ).returncode:  # a private checkout
                prefix = shutil.copytree(prefix, work / "installed", symlinks=True)
        variables = {"PATH": os.defpath, "OPENSEARCH_JAVA_HOME": f"{prefix}/lib/jvm"}
        variables |= {"OPENSEARCH_PATH_CONF": str(config), "OPENSEARCH_TMPDIR": folder}
        ports, log = work / "logs/http.ports", work / "output"
        with log.open("w") as output:
            command = [prefix / "libexec/opensearch/bin/opensearch"]
            server = subprocess.Popen(
                command, env=variables, user=user, cwd=work, stdout=output, stderr=output
            )
        try:
            until(lambda: ports.exists() or server.poll() is not None, seconds=300)
            assert server.poll() is None, log.read_text()[-3000:]
            yield f"http://{ports.read_text().split()[0]}"
        finally:
            server.kill()
            server.wait()


def load(url):
    documents = [
        {
            "title": f"Part p{n}",
            "body": "A manual.",
            "day": f"2026-01-{n % 28 + 1:02}T23:30:00Z",
            "stock": {"n": n},
        }
        for n in range(200)
    ]
    lines = "".join(
        f'{{"index": {{"_id": "{n}"}}}}\n{json.dumps(each)}\n' for n, each in enumerate(documents)
    )
    with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
        client.get("/_cluster/health", params={"wait_for_status": "yellow", "timeout": "100s"})
        headers = {"content-type": "application/x-ndjson"}
        assert not client.post("/parts-1/_bulk?refresh=true", content=lines, headers=headers).json()["errors"]


def test_a_real_opensearch(tmp_path):
    run, queries = Runs(tmp_path), [f"p{n}" for n in range(200)]
    with opensearch() as url:
        load(url)
        table = {"kind": "opensearch", "base_url": url, "index": "parts-*", "fields": {"published": "day"}}
        table |= {"extra_fields": {"stock": "stock.n"}}

        read = run([*queries, 'title:( "AND', "absent"], {"docs": table})
        rows = {row["query_id"]: row for row in read("queries")}
        assert [row["query"] for row in rows.values() if row["status"] != "ok"] == ['title:( "AND', "absent"]
        assert len(read("attempts")) < 20 and not read("errors")
        for hit in read("results"):
            n = int(rows[hit["query_id"]]["query"][1:])
            assert (hit["url"], hit["title"]) == (f"{url}/parts-1/_doc/{n}", f"Part p{n}")
            assert json.loads(hit["extra"]) == {"stock": n}

        one_day = ["--start-date", "2026-01-03", "--end-date", "2026-01-03", "-n", 50]
        read = run(["manual"], {"docs": table}, *one_day, out="dated")
        assert sorted(int(hit["provider_id"]) for hit in read("results")) == list(range(2, 200, 28))

        for number, (wrong, named) in enumerate(
            [
                ({"index": "prats"}, 'no index "prats"'),
                ({"index": "prats-*"}, 'no index "prats-*"'),
                ({"query": {"mtach": {"body": "{query}"}}}, "mtach"),
                ({"params": {"szie": 3}}, "szie"),
                ({"base_url": f"{url}/wrong/path"}, "base_url"),
            ]
        ):
            read = run(queries, {"docs": table | wrong}, out=f"wrong-{number}", code=4)
            assert named in run.last.err and not read("queries") and len(read("attempts")) <= 20
