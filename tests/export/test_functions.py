from pathlib import Path

import pytest
from support.folders import row, write_run

import querymill


def test_every_public_name_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/python.md").read_text()
    assert [
        name
        for name in querymill.__all__
        if f"`{name}`" not in manual and f"{name} " not in manual.replace("\n", " ")
    ] == []


def test_sql_and_report(tmp_path):
    for name in ("a", "b"):
        out = write_run(tmp_path / name, [row("1", "ash", f"{name}.org/1")], ended=False)
    text = "SELECT snapshot FROM results WHERE domain = getvariable('site')"
    assert querymill.sql(tmp_path / "*", text, parameters={"site": "b.org"}).to_pylist() == [
        {"snapshot": "b"}
    ]
    assert querymill.sql(out, "FROM other.results", other=tmp_path / "a")["domain"].to_pylist() == ["a.org"]
    history = querymill.sql(out, "rank_history", parameters={"domain": ["a.org", "b.org"]})
    assert {each["domain"]: each["position"] for each in history.to_pylist()} == {"a.org": None, "b.org": 1}
    with pytest.raises(querymill.UsageError, match="nope"):
        querymill.sql(out, "SELECT nope")
    assert "b.org" in querymill.report(out, tmp_path / "b.html").read_text()
    with pytest.raises(querymill.UsageError, match="own record"):
        querymill.report(out, out / "parts.json")
