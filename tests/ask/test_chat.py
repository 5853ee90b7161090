"""The chat adapter, against the shapes of reply that servers are known to give."""

import json

import pytest
from support.models import completion

from querymill.config.endpoints import make_model
from querymill.config.file import load_config
from querymill.stages.ask.evidence import Evidence, StoredText
from querymill.stages.ask.fields import Field
from querymill.stages.ask.stage import Task
from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers.base import Reply, Search
from querymill.stages.records import Options


def chat(name="m", **table):
    table = {"price": {"input": 1, "output": 2}} | table
    table |= {"base_url": "http://model.invalid/v1", "model": "m"} if name == "m" else {}
    return make_model(name, load_config({"models": {name: table}}), "config").provider


def search(text="Acme is in Leeds."):
    task = Task("q", Evidence(["acme"], [StoredText(None, text)], []), {"k": Field.parse("kind:a|b=Which?")})
    return Search(task.prompt(10_000), Options())


def decode(body, asked=None):
    result = chat().decode([asked or search()], Reply(200, {}, json.dumps(body).encode()))
    return result[0] if isinstance(result, list) else result


@pytest.mark.parametrize(
    ("name", "table", "expected"),
    [
        ("m", {}, {"max_tokens": 1000}),
        ("m", {"params": {"max_completion_tokens": 50, "seed": 1}}, {"max_completion_tokens": 50, "seed": 1}),
        ("openai/x", {}, {"max_completion_tokens": 1000}),
        ("ollama/x", {}, {"max_tokens": 1000}),
        ("openrouter/a/x", {}, {"max_tokens": 1000, "provider": {"require_parameters": True}}),
    ],
)
def test_a_request_has_a_strict_schema_a_cap_and_nothing_else(monkeypatch, name, table, expected):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    body = json.loads(chat(name, **table).request([search()], "KEY").body)
    wanted = body.pop("response_format")["json_schema"]
    assert (wanted["strict"], wanted["schema"]["required"]) == (True, ["kind"])
    assert wanted["schema"]["properties"]["kind"]["properties"]["value"]["enum"] == ["a", "b", None]
    assert body.pop("model") == name.split("/", 1)[-1]
    assert [message["role"] for message in body.pop("messages")] == ["system", "user"]
    assert body == expected


@pytest.mark.parametrize("params", [{"tools": []}, {"n": 3}, {"max_tokens": -1}])
def test_params_that_would_undo_the_promises_are_refused(params):
    with pytest.raises(ConfigError, match=next(iter(params))):
        chat(params=params)


@pytest.mark.parametrize(
    ("status", "error", "headers", "kind", "specific"),
    [
        (429, {"code": "rate_limit_exceeded"}, {}, "rate_limited", False),
        (429, {"type": "insufficient_quota"}, {}, "quota", False),
        (429, {"code": "project_spend_limit_exceeded"}, {}, "quota", False),
        (429, {"code": "rate_limit_exceeded", "message": "Request too large for m"}, {}, "rejected", True),
        (400, {"message": "Your credit balance is too low"}, {}, "quota", False),
        (402, {"message": "No credits"}, {}, "quota", False),
        (402, {"message": "In flight"}, {"retry-after": "3"}, "rate_limited", False),
        (401, {"code": "invalid_api_key"}, {}, "auth", False),
        (400, {"code": "content_filter"}, {}, "rejected", True),
        (400, {"code": "json_validate_failed"}, {}, "rejected", True),
        (400, {"message": "prompt is too long: 9000 tokens"}, {}, "rejected", True),
        (400, {"type": "exceed_context_size_error"}, {}, "rejected", True),
        (400, {"code": "unsupported_value", "param": "temperature"}, {}, "misconfigured", False),
        (404, {"code": "model_not_found"}, {}, "misconfigured", False),
        (503, {"message": "Loading model"}, {}, "overloaded", False),
    ],
)
def test_errors(status, error, headers, kind, specific):
    failure = chat().classify(Reply(status, headers, json.dumps({"error": error}).encode()))
    assert (failure.kind, failure.specific) == (kind, specific)


def test_an_error_in_an_array_or_inside_a_200():
    error = {"status": "RESOURCE_EXHAUSTED", "message": "Slow down", "details": [{"retryDelay": "7s"}]}
    failure = chat().classify(Reply(429, {}, json.dumps([{"error": error}]).encode()))
    assert (failure.kind, failure.retry_after, "Slow down" in failure.message) == ("rate_limited", 7, True)
    assert decode({"error": {"code": 429, "message": "Upstream"}}).kind == "rate_limited"
    assert (broken := decode(completion("{", "error"))).kind == "server"
    assert broken.cost_usd == pytest.approx(0.0005)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"prompt_tokens": 350, "completion_tokens": 12}, 374e-6),
        ({"prompt_tokens": 350, "completion_tokens": 12, "total_tokens": 450}, 550e-6),
        ({"prompt_tokens": 350, "completion_tokens": 12, "cost": 0.25}, 0.25),
        (None, None),  # the worst case then stands
    ],
)
def test_the_cost_is_settled_from_usage(usage, cost):
    assert decode(completion({}) | {"usage": usage}).cost_usd == pytest.approx(cost)


def test_the_worst_case_covers_a_token_for_every_byte_and_the_whole_cap():
    asked = search("潮" * 2000)
    assert chat().price(asked) > decode(completion({}, usage=(6500, 1000)), asked).cost_usd


def test_a_prompt_that_the_server_cut_is_no_answer():
    asked = search("A line of words. " * 1200)
    assert "evidence_tokens" in decode(completion({}, usage=(2048, 9)), asked).message
    assert not decode(completion({}, usage=(5000, 9)), asked).warnings
