"""What programs can be written against, one fact a line.

`surface.txt` holds the facts that the docs of the latest release show; `make_fixtures.py` writes it. To break
one on purpose, delete its line and give the upgrade step in CHANGELOG.md.
"""

import dataclasses
import inspect
import re
from importlib import import_module
from pathlib import Path

import typer.main

import querymill
from querymill.api.streaming import STREAM_KEYWORDS
from querymill.cli import app
from querymill.config.settings import KEYWORDS, READING
from querymill.stages.options import OPTIONS

PINNED = Path(__file__).with_name("surface.txt")

# What each `**keywords` accepts.
KEYWORDS_OF = {
    "querymill.run": KEYWORDS,
    "querymill.arun": KEYWORDS,
    "querymill.stream": STREAM_KEYWORDS,
    "querymill.benchmark": (*OPTIONS, *READING),
    "querymill.Client": OPTIONS,
    "querymill.Client.search": OPTIONS,
    "querymill.Client.research": OPTIONS,
}

# Besides `querymill.__all__`, the docs promise these.
DOCUMENTED = {
    "querymill.stages.fetch.providers.base": (
        "Found Profile Provider ProviderSettings RawHit Reply Request Search"
    ),
    "querymill.stages.fetch.providers.wire": "bearer get given hits objects post",
    "querymill.stages.records": "Failure Options",
    "querymill.stages.text": "load_json",
    "querymill.sandbox.process": "embedded",
    "querymill.sandbox.settings": "SandboxSettings",
    "querymill.sandbox.transport": "SandboxTransport",
}


def surface():
    facts = set(_of_command("querymill", typer.main.get_command(app)))
    for module, names in (DOCUMENTED | {"querymill": " ".join(querymill.__all__)}).items():
        for name in names.split():
            facts.update(_of_value(f"{module}.{name}", getattr(import_module(module), name)))
    return facts


def documented(docs):
    """The facts whose last name stands in the docs' code. Nobody is shown making a result or an error."""
    code = " ".join(re.findall("```.*?```|`[^`]*`", docs, re.DOTALL))
    words = set(re.findall(r"-[\w-]+|\w+", code))
    for fact in surface():
        name = re.findall(r"[\w-]+", re.sub(r" (at \d+|is optional|argument \d+)", "", fact))[-1]
        callee = fact.partition("(")[0].rpartition(".")[2] if "(" in fact else ""
        if name in words and not (callee[:1].isupper() and f"{callee}(" not in code):
            yield fact


def _of_command(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{name} argument {place}" for place in range(len(arguments)))
    for option in command.params:
        yield from (f"{name} {flag}" for flag in option.opts + option.secondary_opts if flag.startswith("-"))
    for word, inner in getattr(command, "commands", {}).items():
        yield from _of_command(f"{name} {word}", inner)


def _of_value(name, value):
    yield name
    if not inspect.isclass(value):
        yield from _of_parameters(name, value)
        return
    if issubclass(value, Exception):
        yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:])
    elif not inspect.isabstract(value):
        yield from _of_parameters(name, value)
    members = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    for member in {*members, *dir(value)} - set(dir(Exception)):
        if not member.startswith("_"):
            yield f"{name}.{member}"
            if inspect.isfunction(method := getattr(value, member, None)):
                yield from _of_parameters(f"{name}.{member}", method)


def _of_parameters(name, function):
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            for key in KEYWORDS_OF.get(name, ()):
                yield from (f"{name}({key}=)", f"{name}({key} is optional)")
            continue
        yield f"{name}({parameter.name}=)"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name} at {place})"
        if parameter.default is not parameter.empty:
            yield f"{name}({parameter.name} is optional)"
