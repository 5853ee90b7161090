"""The command's help, and what it says to common mistakes."""

import re
from pathlib import Path

import pytest
from support.command import querymill


def test_help_groups_the_flags_and_cuts_nothing_short():
    headings = re.findall(r"^([A-Z][a-z ]+):$", querymill("run", "--help").out, re.MULTILINE)
    assert headings == ["Arguments", "Options", "The list", "The search", "Money", "Resuming", "Advanced"]
    assert "..." not in querymill("--help").out.partition("Commands:")[2]


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (["--country", "DE", "--country", "FR"], "write --each country=DE --each country=FR"),
        (["--country", "DE,FR"], "there is --each country"),
        (["--query", "{query}", "official", "site"], "Put a value that has spaces in quotes"),
        (["list.txt"], "Give one list"),
        (["-o", "found.xlsx"], "querymill export found -o found.xlsx"),
        (["--budget", "5,50"], "Give dollars, as in 2.50, or none"),
        (["--budget", "nan"], "Give dollars"),
        (["--start-date", "3m"], "an age such as 7d"),
    ],
)
def test_a_mistake_is_explained_before_anything_is_written(mistake, advice, tmp_path, monkeypatch):
    (place := tmp_path / "place").mkdir()
    monkeypatch.chdir(place)
    Path("list.txt").write_text("oak\n")
    ran = querymill("run", "list.txt", "-o", "out", "-p", "sandbox", *mistake)
    assert ran.code == 2 and advice in ran.err
    assert [path.name for path in place.iterdir()] == ["list.txt"]
