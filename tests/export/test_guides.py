"""The commands of two guides, as they stand there."""

import re
import shlex
from datetime import datetime
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
from support.command import querymill as command
from support.workbooks import workbook

GUIDES = Path(__file__).parents[2] / "docs/guides"


def blocks(guide, language):
    return re.findall(rf"```{language}\n(.*?)```", (GUIDES / guide).read_text(), re.DOTALL)


def shell(block):
    """Run each line, and return what they said."""
    ran = [command(*shlex.split(line)[1:]) for line in block.splitlines()]
    assert [each.err for each in ran if each.code] == []
    return "".join(each.err for each in ran)


def test_enrich_a_sheet(web):
    def messy(query):
        slug = "".join(query.lower().split()[:2])
        directory = {"url": f"https://www.yelp.com/biz/{slug}", "title": "The best ten near you"}
        own = [f"https://www.{slug}.de/impressum", f"https://www.linkedin.com/company/{slug}"]
        found = [{"url": url, "title": " ".join(query.split()[:2])} for url in own]
        return [directory, *found[: 0 if "Gone" in query else 2]]

    web.hits = messy
    firms = ["Acme Tools", "Borg Foods", "Cato Print", "Dray Boats", "Elm Books", "Fenn Bikes", "Gone Away"]
    rows = [(name, "Köln" if n else None, n + 0.5, datetime(2001, 3, n + 1)) for n, name in enumerate(firms)]
    header = ("Company", "City", "Revenue", "Founded")
    Path("companies.xlsx").write_bytes(
        workbook(Leads=[["Our leads"], [], header, *rows, ["Total", None, 24.5]])
    )
    [templates] = blocks("enrich-a-sheet.md", "toml")
    Path("companies.toml").write_text(Path("config.toml").read_text() + templates)
    trial, rest, careers = blocks("enrich-a-sheet.md", "sh")
    shell(trial)
    assert len(web.asked) == 10
    shell(rest)
    assert len(web.asked) == len(set(web.asked)) == 14
    assert "1 row will search unfiltered" in shell(careers)
    _, _, names, *found, total = openpyxl.load_workbook("companies-careers.xlsx")["Leads"].values
    assert [row[:4] for row in found] == rows and total[:3] == ("Total", None, 24.5)
    found = [dict(zip(names, row, strict=True)) for row in found]
    slugs = [name.lower().replace(" ", "") for name in firms[:-1]]
    assert [row["site_domain"] for row in found] == [*(f"{slug}.de" for slug in slugs), None]
    assert found[0]["linkedin_url"].endswith("linkedin.com/company/acmetools")
    assert found[0]["jobs_url_1"] == "https://www.acmetools.de/impressum"


def test_build_a_data_set(web):
    questions = {"When was the bridge opened?": "in 1932", "What toll is charged?": "four dollars"}
    Path("questions.csv").write_text("\n".join(["question", *questions]))
    shell("".join(blocks("build-a-data-set.md", "sh")))
    rows = pq.read_table("passages.parquet").to_pylist()
    pages = {page["url"]: page["text"] for page in pq.read_table("pages.parquet").to_pylist()}
    assert [row["query"] for row in rows] == [question for question in questions for _ in pages]
    for row in rows:
        assert questions[row["question"]] in row["text"] == pages[row["url"]][row["start"] : row["end"]]
