"""The `wikipedia` adapter against a real MediaWiki, which `.ci/mediawiki` installs."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx
from support.chains import Runs
from support.servers import free_port, missing, program, serving

INSTALLED = Path(__file__).parents[2] / "build/mediawiki"
ARTICLES = {
    "Espresso": "A strong kind of coffee & little else.",
    "Café au lait": "Milk with coffee.",
    "Sencha": "A green tea.",
}


@contextmanager
def mediawiki(work):
    if not (INSTALLED / "api.php").exists():
        missing("MediaWiki (run .ci/mediawiki)")
    php, port = program("php"), free_port()
    url, variables = f"http://127.0.0.1:{port}", os.environ | {"MW_CONFIG_FILE": f"{work}/LocalSettings.php"}

    def maintain(script, *arguments):
        command = [php, INSTALLED / "maintenance" / script, *arguments]
        done = subprocess.run(command, env=variables, cwd=work, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    places = ["--dbpath", work, "--confpath", work, "--server", url, "--scriptpath", ""]
    maintain("install.php", "--dbtype", "sqlite", *places, "--pass", "not-a-secret-1", "Test", "Admin")
    for title, text in ARTICLES.items():
        (work / f"{title}.txt").write_text(text)
    maintain("importTextFiles.php", *work.glob("*.txt"))
    with serving([php, "-S", f"127.0.0.1:{port}", "-t", INSTALLED], port, env=variables):
        yield url


def test_a_real_mediawiki(tmp_path):
    run, queries = Runs(tmp_path), ["coffee", "green tea", "absent", "milk", "strong", "little", "kind"]
    (work := tmp_path / "wiki").mkdir()
    with mediawiki(work) as url:
        for out, base_url in (("found", url), ("named", f"{url}/api.php")):
            read = run(queries, {"wikipedia": {"base_url": base_url}}, out=out)
            rows = {row["query_id"]: row for row in read("queries")}
            assert [row["query"] for row in rows.values() if row["status"] != "ok"] == ["absent"]
            hits = {
                hit["title"]: hit for hit in read("results") if rows[hit["query_id"]]["query"] == "coffee"
            }
            assert {title: hit["snippet"].strip() for title, hit in hits.items()} == {
                title: text for title, text in ARTICLES.items() if "coffee" in text
            }
        page = httpx.get(hits["Café au lait"]["url"], timeout=60, trust_env=False)
        assert page.status_code == 200 and "Milk with coffee." in page.text

        read = run(queries, {"wikipedia": {"base_url": f"{url}/missing/api.php"}}, out="lost", code=4)
        assert "base_url" in run.last.err and not read("queries")
