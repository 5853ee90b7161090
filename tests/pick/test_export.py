"""`--pick` from the command and from Python, on messy hits from a mock of Exa."""

import csv
import json
import re
import shlex
from pathlib import Path

import openpyxl
import pytest
from support.command import querymill as command
from support.site import _Handler, reply, site

import querymill

REGISTER = "https://register.example"
HITS = {
    "Acme Tools Ltd Leeds official site": [
        (f"{REGISTER}/firm/1", "ACME TOOLS LTD overview"),
        ("https://www.facebook.com/acmetools", "Acme Tools | Facebook"),
        ("https://www.acmetools.co.uk/contact-us", "Contact us"),
        ("https://acmefoods.com/", "Acme Foods"),
    ],
    "Bäckerei Rösch GmbH official site": [
        ("https://de.wikipedia.org/wiki/Brot", "Brot"),
        ("https://baeckerei-roesch.de/", "Willkommen"),
    ],
    "Quiet Holdings 9 Hull official site": [(f"{REGISTER}/firm/9", "QUIET HOLDINGS 9 overview")],
    "Acme Tools Ltd LinkedIn": [
        ("https://uk.linkedin.com/in/jo-doe", "Jo Doe - Acme Tools"),
        ("https://uk.linkedin.com/company/acme-tools/jobs", "Acme Tools: Jobs | LinkedIn"),
    ],
    "Bäckerei Rösch GmbH LinkedIn": [("https://de.linkedin.com/company/baeckerei-wolf", "Bäckerei Wolf")],
    "Acme Tools": [("https://acmetools.com/", "Acme Tools")],
    "Borg": [("https://borg.at/", "Borg"), ("https://borg.de/", "Borg, highly reliable, ok")],
}
COMPANIES = [
    ["Company", "City"],
    ["Acme Tools Ltd", "Leeds"],
    ["Bäckerei Rösch GmbH", None],
    ["Quiet Holdings 9", "Hull"],
]
TEMPLATES = ["--query", "site={Company} {City?} official site", "--query", "linkedin={Company} LinkedIn"]


@pytest.fixture
def asked(tmp_path, monkeypatch):
    """The queries that the mock has had. The working folder has companies.xlsx."""
    asked = []

    def exa(handler):
        asked.append(json.loads(handler.rfile.read(int(handler.headers["content-length"])))["query"])
        hits = [{"url": url, "title": title} for url, title in HITS.get(asked[-1], ())]
        reply(json.dumps({"results": hits}), type="application/json")(handler)

    book = openpyxl.Workbook()
    for row in COMPANIES:
        book.active.append(row)
    book.save(tmp_path / "companies.xlsx")
    with site() as server:
        server.RequestHandlerClass = type("Handler", (_Handler,), {"do_POST": exa})
        (tmp_path / "config.toml").write_text(f'[providers.exa]\nbase_url = "{server.origin}"\n')
        monkeypatch.setenv("QUERYMILL_CONFIG", str(tmp_path / "config.toml"))
        monkeypatch.setenv("EXA_API_KEY", "a-test-key")
        monkeypatch.chdir(tmp_path)
        yield asked


def test_the_first_job_of_the_readme(asked):
    readme = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
    [block] = [each for each in re.findall("```sh\n(.*?)```", readme, re.DOTALL) if "companies.xlsx" in each]
    for line in re.findall("^querymill (.*)", block.replace("\\\n", ""), re.MULTILINE):
        done = command(*shlex.split(line, comments=True))
        assert done.code == 0, done.err
    assert done.err.splitlines()[-2:] == [
        "site: 2 high, 0 medium, 0 low, 1 blank. To check: 1.",
        "linkedin: 1 high, 0 medium, 0 low, 2 blank. To check: 2.",
    ]
    header, *rows = openpyxl.load_workbook("companies-found.xlsx").active.values
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert columns["site_url"] == ("https://www.acmetools.co.uk/", "https://baeckerei-roesch.de/", None)
    assert columns["site_reason"][2] == "only directories and other sites' pages"
    assert columns["linkedin_url"] == ("https://uk.linkedin.com/company/acme-tools", None, None)
    assert columns["linkedin_reason"][1:] == (
        "no page on linkedin.com/company has this name",
        "the search found nothing",
    )
    assert "site_url_1" not in columns
    assert len(asked) == len(set(asked)) == 6


def test_a_trial_leaves_blanks_and_top_adds_the_hits(asked):
    command("run", "companies.xlsx", "-o", "out", "-p", "exa", *TEMPLATES, "--limit", "1")
    first, second, _ = querymill.export("out", pick={"site": "website"}, top=1).to_pylist()
    assert (first["site_domain"], first["site_confidence"]) == ("acmetools.co.uk", "high")
    assert (first["site_other"], first["site_url_1"]) == ("https://acmefoods.com/", f"{REGISTER}/firm/1")
    assert (second["site_url"], second["site_reason"]) == (None, "not searched yet")
    for pick, message in [
        ("website", "several templates. Name one of site, linkedin, as in site=website"),
        ("web=website", 'no template "web"'),
        ("site=webiste", 'Did you mean "website"'),
        (["site=website", "site=exact"], "given 2 times"),
    ]:
        with pytest.raises(querymill.UsageError, match=message):
            querymill.export("out", pick=pick)


def test_with_no_template_the_query_is_the_name(asked):
    querymill.run(["Acme Tools"], "out", providers="exa")
    querymill.export("out", "found.csv", pick=["website", "home=acmetools.com"])
    [row] = csv.DictReader(Path("found.csv").read_text(encoding="utf-8-sig").splitlines())
    assert (row["url"], row["confidence"], row["home_url"]) == ("https://acmetools.com/", "high", row["url"])


@pytest.mark.parametrize(
    ("cells", "domain"),
    [({"Country": "DE"}, "borg.de"), ({"State": "DE"}, "borg.at"), ({"site_title_1": "reliable"}, "borg.at")],
)
def test_which_cells_are_evidence(asked, cells, domain):
    querymill.run([{"Company": "Borg"} | cells], "out", providers="exa", templates="{Company}")
    assert querymill.export("out", pick="website")["domain"].to_pylist() == [domain]
