"""The examples in the provider pages work as printed."""

import csv
import re
import shlex
import tomllib
from pathlib import Path

import httpx
import msgspec
import pytest
import trio
from support.chains import KEY, mock
from support.chains import querymill as command
from support.virtual import Providers, settings
from support.wires import reply, search, sent

import querymill
from querymill.stages.fetch.providers import kinds, provider_class

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ("providers.md", "adding-a-provider.md")
TEXT = "".join((DOCS / name).read_text(encoding="utf-8") for name in PAGES)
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


def follow(guide, config, url, provider):
    """Run a guide's commands, with its config pointed at this server. Returns what they print."""
    text = (DOCS / "guides" / guide).read_text(encoding="utf-8")
    (table,) = re.findall("```toml\n(.*?)```", text, re.DOTALL)
    table = re.sub("(?m)^(base_url|rate) = .*\n", "", table)
    Path(config).write_text(f'{table}base_url = "{url}/{provider}"\nrate = "unlimited"\n')
    lines = re.findall("^querymill (.*)", text, re.MULTILINE)
    return [command(*shlex.split(line), SHOP_KEY=KEY).out for line in lines]


def rows_of(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_guide_to_your_own_api(tmp_path, monkeypatch):
    def answer(_, asked):
        start = int(asked.get("after", "c0")[1:])
        items = [
            {
                "sku": f"{asked['text']}{n}",
                "name": "A",
                "offer": {"price": n + 0.5},
                "tags": [{"label": "x"}] * 2,
            }
            for n in range(start, start + asked["size"])
        ]
        return {"data": {"items": items}, "next": f"c{start + len(items)}"}

    monkeypatch.chdir(tmp_path)
    Path("products.txt").write_text("oak\nelm\nash\nyew\n")
    with mock(answer) as (url, seen):
        printed = follow("your-own-api.md", "shop.toml", url, "shop")
    assert len(seen) == 8 and {request.headers["x-token"] for request in seen} == {KEY}
    assert "https://shop.example/p/oak0" in printed[1] and "0.5" in printed[1]
    last = rows_of("prices.csv")[-1]
    assert (last["url_1"], last["price_1"], last["tags_1"]) == ("https://shop.example/p/yew0", "0.5", "x; x")


def test_the_guide_to_matching_references(tmp_path, monkeypatch):
    def work(number, title, family, year):
        doi, issued = f"10.5555/{number}", {"date-parts": [[year]]}
        return {"DOI": doi, "URL": f"https://doi.org/{doi}", "title": [title], "issued": issued} | {
            "author": [{"given": "A.", "family": family}]
        }

    works = [
        work(1, "Why oaks grow slowly in cities", "Birch", 2001),
        work(2, "Why do <i>oaks</i> grow slowly?", "Ash", 2019),
        work(3, "The ecology of old hedges", "Elm", 1988),
        work(4, "The ecology of old hedges", "Yew", 2005),
    ]
    monkeypatch.chdir(tmp_path)
    Path("papers.csv").write_text(
        "Title,Author,Year\nWhy Do Oaks Grow Slowly,,\nA paper that nobody wrote,Fir,\n"
        "The ecology of old hedges,Yew,2005\n"
    )
    with mock(lambda *_: {"message": {"items": works, "total-results": 4}}) as (url, seen):
        follow("match-references.md", "papers.toml", url, "crossref")
    assert {sent(request)["mailto"] for request in seen} == {"you@example.org"}
    for name in ("matched.csv", "closer.csv"):
        found, absent, shared = rows_of(name)
        assert [found[f"paper_{part}"] for part in ("doi", "year", "authors", "confidence")] == [
            "10.5555/2",
            "2019",
            "A. Ash",
            "high",
        ]
        assert absent["paper_doi"] == "" and absent["paper_reason"]
    assert shared["paper_doi"] == "10.5555/4"
