"""`querymill ask` against a real llama-server. Its model mostly makes things up, which is the point."""

import re
from contextlib import suppress
from pathlib import Path

import httpx
from support.command import parquet, querymill, until
from support.models import FOUNDED, World, sentence
from support.servers import free_port, missing, serving

HOME = Path(__file__).parents[2] / "build/llama"


def is_ready(url):
    with suppress(httpx.TransportError):
        return httpx.get(f"{url}/health").status_code == 200


def test_the_protocol_works_and_every_value_in_a_cell_is_borne_out(tmp_path):
    if not (HOME / "smol.gguf").exists():
        missing("llama-server and its model, which .ci/llama installs")
    url = f"http://127.0.0.1:{(port := free_port())}"
    server = [
        HOME / "env/bin/llama-server",
        "-m",
        HOME / "smol.gguf",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with (
        World().served() as world,
        serving([*server, "-t", "1", "-c", "1024", "-np", "1", "--offline"], port),
    ):
        world.text = lambda n: sentence(n) + " Its vans are red." * 250 * (n == 4)
        out = world.search(tmp_path, [1, 2, 3, 4])
        table = {"base_url": f'"{url}/v1"', "api_key_env": None, "evidence_tokens": 2000, "concurrency": 1}
        config = world.config(
            tmp_path / "llama.toml", params="{ temperature = 0, max_tokens = 120 }", **table
        )
        until(lambda: is_ready(url))
        fields = ["--field", FOUNDED, "--field", "city=In which city is {Company}?"]
        ran = querymill("ask", out, "--model", "local", "-c", config, *fields, "--json")
    assert (ran.code, ran.json["requests"]) == (3, 4), ran.err
    rows = parquet(out, "SELECT row_number, status, value, quote, url, reason, cost_usd FROM {answers}")
    assert any(status != "failed" for _, status, *_ in rows)  # so the schema was followed
    for n, status, value, quote, source, reason, cost_usd in rows:
        assert ("too long" in (reason or "")) == (n == 4) == (cost_usd == 0)
        if status == "ok":
            assert source == f"https://firm{n}.test/about"
            assert quote in sentence(n)
            assert re.search(rf"\b{re.escape(value)}\b", quote.replace(",", "") + " " + quote, re.IGNORECASE)
        else:
            assert (value, quote, source) == (None, None, None)
