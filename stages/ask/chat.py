"""The adapter for OpenAI-compatible chat completions with a JSON schema. Like all adapters, it does no I/O.

To its lane it is a provider that does not search. The text of a "search" is a `Prompt` as JSON, and the
answer is one hit whose text is the model's JSON. So a request is paced, reserved, journaled and retried
exactly as a search is.
"""

import re
from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import (
    Found,
    Profile,
    Provider,
    ProviderSettings,
    RawHit,
    Reply,
    Request,
    Search,
)
from querymill.stages.fetch.providers.failures import by_status, describe, error_body
from querymill.stages.pages.content import count_tokens
from querymill.stages.records import Failure
from querymill.stages.text import load_json, shown

CAP_PARAMS = ("max_completion_tokens", "max_tokens")
_CAP_TOKENS, _CAP_TOKENS_A_FIELD = 800, 200  # unless `params` has a cap. Reasoning spends it too
_TEMPLATE_TOKENS = 200  # the most that a server is taken to put around the messages
_LEAST_TIMEOUT_S = 180
_MOST_CHARACTERS_A_TOKEN = 7  # prose has about 4, so a server that counts so few has cut the prompt
_SMALLEST_CONTEXT = 512  # a lower count may be of the uncached tokens alone

_OUR_PARAMS = ("model", "messages", "response_format", "stream", "n", "tools", "functions")
_NO_MONEY = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_(exceeded|reached)|usage_limit_exceeded"
    r"|credit balance is too low|reached your specified api usage limits|requestsperday|tokensperday"
)
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length|request too large"
    r"|input token count.*exceeds"
)
_DECLINED = re.compile(r"content_filter|content_policy|json_validate_failed|was flagged")
_WRONG_SETTING = re.compile(
    r"model_not_found|unsupported_(parameter|value)|response_format|json_schema|not a valid model"
)
_RETRY_DELAY = re.compile(r'"retrydelay": *"(\d{1,6}(?:\.\d+)?)s"')
_WRAPPING = re.compile(r"\A\s*(<think>.*?</think>\s*)?(```(json)?)?|```\s*\Z", re.DOTALL)
_SHORTEN = "Lower the model's evidence_tokens"


class Price(Struct, forbid_unknown_fields=True):
    """US dollars for a million tokens."""

    input: Annotated[float, Meta(ge=0, le=1e6)]
    output: Annotated[float, Meta(ge=0, le=1e6)]


class ModelSettings(ProviderSettings):
    """One `[models.NAME]` table."""

    model: str = ""
    price: Price | None = None
    evidence_tokens: Annotated[int, Meta(ge=200, le=200_000)] = 1200  # with the rest, it fits a 2k context


class Prompt(Struct):
    messages: list[dict[str, str]]
    schema: dict[str, Any]


class Chat(Provider):
    kind = "chat"
    Settings = ModelSettings
    settings: ModelSettings
    searches = False
    purpose = "ask"
    profile = Profile(base_url=None, needs_key=False, concurrency=32, verified=True)

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__(settings)
        if not settings.model:
            raise ValueError("model is missing. Give the name by which the server knows it")
        if ours := [name for name in _OUR_PARAMS if name in settings.params]:
            raise ValueError(f"params cannot set {ours[0]}")
        caps = {name: settings.params[name] for name in CAP_PARAMS if name in settings.params}
        if not all(type(cap) is int and cap > 0 for cap in caps.values()):
            raise ValueError(f"{next(iter(caps))} must be a whole number, 1 or more")
        host = urlsplit(self.base_url).hostname or ""
        # OpenAI's reasoning models refuse max_tokens, and Ollama reads nothing else.
        usual = CAP_PARAMS[0] if host.endswith(("api.openai.com", ".azure.com")) else CAP_PARAMS[1]
        self._cap_param = next(iter(caps), usual)
        self._cap: int | None = max(caps.values(), default=None)
        # Unless it is told not to, OpenRouter drops the schema for a model that cannot follow it.
        self._routing = {"provider": {"require_parameters": True}} if host == "openrouter.ai" else {}

    def cap(self, fields: int) -> int:
        """The most tokens that a reply may have."""
        return self._cap or _CAP_TOKENS + _CAP_TOKENS_A_FIELD * fields

    def usd(self, read: float, written: float) -> float | None:
        if self.settings.cost is not None or not (price := self.settings.price):
            return self.settings.cost
        return (read * price.input + written * price.output) / 1e6

    def worst_usd(self, prompt_bytes: int, fields: int) -> float | None:
        """No tokenizer makes more than one token of a byte."""
        return self.usd(prompt_bytes + _TEMPLATE_TOKENS, self.cap(fields))

    def price(self, search: Search) -> float | None:
        return self.worst_usd(len(search.text.encode()), _field_count(search))

    def tokens(self, search: Search) -> int:
        return count_tokens(search.text) + self.cap(_field_count(search))

    def timeout(self, search: Search, usual_s: float) -> float:
        return max(usual_s, _LEAST_TIMEOUT_S)

    def request(self, searches: Sequence[Search], key: str | None) -> Request:
        prompt = _prompt(searches[0])
        schema = {"name": "fields", "strict": True, "schema": prompt.schema}
        body = {
            "model": self.settings.model,
            "messages": prompt.messages,
            "response_format": {"type": "json_schema", "json_schema": schema},
            self._cap_param: self.cap(_field_count(searches[0])),
        }
        return wire.post(
            f"{self.base_url}/chat/completions", wire.bearer(key), self._routing | body | self.settings.params
        )

    def decode(self, searches: Sequence[Search], reply: Reply) -> list[Found | Failure] | Failure:
        data, search = load_json(reply.body), searches[0]
        read, total, cost = self._usage(data.get("usage"))
        choice = data["choices"][0] if data.get("choices") else {}
        if (error := data.get("error") or choice.get("error")) or choice.get("finish_reason") == "error":
            code = wire.pick(error, "code")
            status = code if type(code) is int and 400 <= code < 600 else 502
            failure = self.classify(Reply(status, reply.headers, msgspec.json.encode({"error": error})))
            return replace(failure, cost_usd=cost or 0.0)

        def failed(why: str) -> list[Found | Failure]:
            """It is paid for, and asking again would pay for the same."""
            return [
                Failure(
                    "rejected",
                    why,
                    specific=True,
                    cost_usd=(self.cost(search) or 0.0) if cost is None else cost,
                )
            ]

        message, ending = choice["message"], choice.get("finish_reason")
        if message.get("refusal") or ending == "content_filter":
            return failed(f"The model refused: {shown(message.get('refusal') or 'a content filter')}")
        content = _WRAPPING.sub("", str(message.get("content") or ""))
        if not isinstance(error_body(content.encode(), None), dict):
            if ending == "length":
                cap = f"params = {{ {self._cap_param} = {4 * self.cap(_field_count(search))} }}"
                return failed(f"The reply was cut short. Give the model more room, as with {cap}")
            return failed(
                f"The reply is not a JSON object, but {shown(content)}. The model must follow a schema"
            )
        warnings = []
        if (
            0
            < read * _MOST_CHARACTERS_A_TOKEN
            < sum(len(each["content"]) for each in _prompt(search).messages)
        ):
            why = f"The server counted so few tokens that it seems to have cut the prompt. {_SHORTEN}"
            if read >= _SMALLEST_CONTEXT:
                return failed(why)
            warnings.append(f"{why}.")
        return [Found([RawHit(self.base_url, text=content)], cost, warnings=warnings, tokens=total or None)]

    def classify(self, reply: Reply) -> Failure:
        status, said = reply.status, reply.body[:20_000].decode(errors="replace").lower()
        if status < 400 or status >= 500:
            return super().classify(reply)
        message = describe(status, reply.body)
        if status == 402 and "retry-after" in reply.headers:  # OpenRouter: others are in flight, so wait
            return Failure("rate_limited", message)
        if _NO_MONEY.search(said):
            return Failure("quota", message)
        if status == 413 or _TOO_LONG.search(said):
            return Failure("rejected", f"The prompt is too long ({message}). {_SHORTEN}", specific=True)
        if _DECLINED.search(said):
            return Failure("rejected", f"The model refused ({message})", specific=True)
        if status == 404 or (status in (400, 422) and _WRONG_SETTING.search(said)):
            return Failure("misconfigured", f"{message}. Check the model's base_url, model and params.")
        delay = _RETRY_DELAY.search(said)
        return replace(by_status(status, message), retry_after=float(delay[1]) if delay else None)

    def _usage(self, usage: object) -> tuple[int, int, float | None]:
        """The tokens read, the tokens in all, and their cost if it can be told."""
        read, written, total = (
            int(wire.amount(wire.pick(usage, f"{name}_tokens")) or 0)
            for name in ("prompt", "completion", "total")
        )
        total = max(total, read + written)  # Gemini counts its reasoning in the total alone
        stated = wire.amount(wire.pick(usage, "cost"))
        return read, total, self.usd(read, total - read) if stated is None and total else stated


def _prompt(search: Search) -> Prompt:
    return msgspec.json.decode(search.text, type=Prompt)


def _field_count(search: Search) -> int:
    return len(_prompt(search).schema["properties"])
