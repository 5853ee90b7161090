"""The examples in the provider pages work as printed."""

import re
import tomllib
from pathlib import Path

import httpx
import msgspec
import pytest
import trio
from support.virtual import Providers, settings
from support.wires import reply, search, sent

import querymill
from querymill.stages.fetch.providers import kinds, provider_class

DOCS = Path(__file__).parents[2] / "docs"
TEXT = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("providers.md", "adding-a-provider.md"))
TABLES = {
    name: table
    for block in re.findall("```toml\n(.*?)```", TEXT, re.DOTALL)
    for name, table in tomllib.loads(block).get("providers", {}).items()
}


@pytest.mark.parametrize("name", TABLES)
def test_config_examples_build_a_request(name):
    adapter = provider_class(TABLES[name].get("kind", name))
    request = adapter(msgspec.convert(TABLES[name], adapter.Settings)).request([search("oak")], "KEY")
    assert "'oak'" in repr(sent(request))


def test_the_example_adapter():
    defined = {}
    exec(re.search("```python\n(.*?)```", TEXT, re.DOTALL)[1], defined)
    acme = defined["Acme"](defined["Acme"].Settings())
    assert sent(acme.request([search("oak", country="DE")], "KEY")) == {"q": "oak", "n": 8, "country": "DE"}
    assert acme.decode([search()], reply({"documents": [{"link": "u"}]}))[0].hits[0].url == "u"


async def test_the_example_queue(autojump_clock, monkeypatch):
    defined = {}
    exec("".join(re.findall("```python\n(.*?)```", TEXT, re.DOTALL)), defined)
    monkeypatch.setattr("querymill.config.endpoints.provider_class", lambda kind: defined["AcmeQueue"])

    def answer(request):
        state = "running" if trio.current_time() < 25 else "done"
        return httpx.Response(
            200, json={"id": "j", "state": state, "documents": [{"link": "https://a.org/"}]}
        )

    config = settings(Providers(), a={"kind": "acme", "mode": "queue"})
    async with querymill.Client(config=config, transport=httpx.MockTransport(answer)) as client:
        result = await client.search("oak")
    assert (result.hits[0].domain, result.attempts) == ("a.org", 1) and 25 < trio.current_time() < 40


def test_every_kind_is_documented():
    assert [kind for kind in kinds() if f"`{kind}`" not in TEXT] == []
