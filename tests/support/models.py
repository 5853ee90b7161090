"""Invented firms, a search provider that finds them, and a scripted language model, on loopback."""

import json
import re
from contextlib import contextmanager

from support.command import querymill
from support.servers import answering

FOUNDED = "founded:integer=When was {Company} founded?"
STAFF = "staff:integer=How many people work at {Company}?"


def sentence(n):
    return f"Firm {n} was founded in {1900 + n} and has {1000 + n:,} staff in Leeds."


def truth(n, fields):
    values = {"founded": 1900 + n, "staff": 1000 + n, "city": "Leeds"}
    return {name: {"value": values.get(name), "quote": sentence(n)} for name in fields}


def completion(content, finish_reason="stop", usage=(300, 100), **message):
    text = content if isinstance(content, str | None) else json.dumps(content)
    choice = {"message": {"content": text, **message}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1]}}


def asked(body):
    """The firm that a request is about (0 for a canary), and its fields."""
    firm = re.search(r"found for: Firm (\d+)", body["messages"][-1]["content"])
    return int(firm[1]) if firm else 0, list(body["response_format"]["json_schema"]["schema"]["properties"])


class World:
    """`reply(n, fields)` gives the model's body, or its status and body. Firm 0 has no hits."""

    def __init__(self):
        self.log, self.bodies = [], []
        self.reply = lambda n, fields: completion(truth(n, fields))
        self.text, self.url_of = sentence, "https://firm{}.test/about".format

    def respond(self, path, body):
        if path != "/search":
            self.bodies.append(body)
            self.log.append(asked(body))
            reply = self.reply(*asked(body))
            return reply if isinstance(reply, tuple) else (200, reply)
        n = int(number[0]) if (number := re.search(r"\d+", body["query"])) else 1
        hit = {"url": self.url_of(n), "title": f"Firm {n}", "highlights": [self.text(n)]}
        return 200, {"results": [hit] if n else []}

    @contextmanager
    def served(self):
        with answering(lambda request: self.respond(request.url, json.loads(request.body))) as self.url:
            yield self

    def config(self, path, **model):
        """A request costs $0.0005 at the usual usage."""
        table = {"base_url": f'"{self.url}/v1"', "model": '"scripted"', "api_key_env": '"TEST_KEY"'}
        table |= {"rate": '"unlimited"', "price": "{ input = 1, output = 2 }"} | model
        search = (
            f'kind = "exa"\nbase_url = "{self.url}"\napi_key_env = "TEST_KEY"\nrate = "unlimited"\ncost = 0'
        )
        lines = "".join(f"{name} = {value}\n" for name, value in table.items() if value)
        path.write_text(f"[providers.main]\n{search}\n[models.local]\n{lines}")
        return path

    def search(self, directory, firms, out="out", *more):
        """Search a sheet of these firms into a folder."""
        (directory / "firms.csv").write_text("Company,Note\n" + "".join(f"Firm {n},x\n" for n in firms))
        config = self.config(directory / "config.toml")
        ran = querymill(
            "run", directory / "firms.csv", "-o", directory / out, "-c", config, "--query", "{Company}", *more
        )
        assert ran.code in (0, 3), ran.err
        return directory / out
