"""The docs and the layout say what is so."""

import ast
import re
import shlex
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
import typer.main
from support.command import querymill

from querymill.cli import app
from querymill.config.file import Config, load_config
from querymill.sinks.folder.schema import SCHEMAS

ROOT = Path(__file__).parents[1]
DOCS = sorted(ROOT.glob("docs/**/*.md"))
PAGES = {
    path: path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}
PACKAGING = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
MODULES = {
    ".".join((package, *path.relative_to(ROOT / folder).with_suffix("").parts)): path
    for package, folder in PACKAGING["package-dir"].items()
    for path in (ROOT / folder).rglob("*.py")
}


def blocks(language, *names):
    return [
        pytest.param(block, id=f"{path.name}-{number}")
        for path, text in PAGES.items()
        if not names or path.name in names
        for number, block in enumerate(re.findall(f"```{language}\n(.*?)```", text, re.DOTALL))
    ]


@pytest.mark.parametrize("code", blocks("python", "README.md", "python.md"))
def test_python_examples_run(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    assert capsys.readouterr().out or "assert" in code


def test_the_quick_start_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = PAGES[ROOT / "docs/quickstart.md"]
    Path("questions.csv").write_text(re.findall("```csv\n(.*?)```", text, re.DOTALL)[0])
    for line in re.findall("^querymill (.*)", text, re.MULTILINE):
        assert querymill(*shlex.split(line)).code == 0, line
    assert Path("found.csv").read_text().count(",ok,") == 4


@pytest.mark.parametrize("text", blocks("toml"))
def test_config_examples_load(text):
    table = tomllib.loads(text)
    table.pop("project", None)  # a plugin's own packaging
    assert isinstance(load_config(table), Config)


def test_every_command_setting_and_column_is_documented():
    readme, everything = PAGES[ROOT / "README.md"], "".join(PAGES.values())
    assert [
        name for name in typer.main.get_command(app).commands if f"`querymill {name}`" not in readme
    ] == []
    assert [
        name for name in Config.__struct_fields__ if not re.search(rf"\[{name}\b|\b{name} =", everything)
    ] == []
    for table, schema in SCHEMAS.items():
        [line] = re.findall(rf"^\| `{table}` \|.*", PAGES[ROOT / "docs/tables.md"], re.MULTILINE)
        assert [name for name in schema.names if f"`{name}`" not in line] == []


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", text):
            assert (linked := (path.parent / target).resolve()).exists(), f"{path.name}: {target}"
            assert not anchor or f"# {anchor.replace('-', ' ')}" in linked.read_text(encoding="utf-8").lower()


def test_every_package_is_shipped():
    assert {name.rpartition(".")[0] for name in MODULES} == set(PACKAGING["packages"])


def test_layers_import_downwards_and_nothing_in_a_circle():
    def imports(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("querymill"):
                for alias in node.names:
                    names = (f"{node.module}.{alias.name}", node.module)
                    yield next((name for name in names if name in MODULES), f"{node.module}.__init__")

    graph = {name: set(imports(path)) for name, path in MODULES.items()}
    allowed = {
        "stages": r"querymill\.stages\.",
        "sinks": r"querymill\.(sinks\.|stages\.(records|options|errors|text|urls)$)",
    }
    for name, imported in graph.items():
        assert [each for each in imported if not re.match(allowed.get(name.split(".")[1], ""), each)] == [], (
            name
        )
    TopologicalSorter(graph).prepare()
