"""The simulated language model: OpenAI's chat completions, from the provider's side.

It understands nothing. For each field of querymill's prompt, it quotes the sentence that shares the most
words with the question and has a value of the right type.
"""

import re
from typing import Any

import msgspec
from msgspec import Struct

from querymill.stages.ask.values import dates_in, numbers_in
from querymill.stages.pages.content import count_tokens
from querymill.stages.research.prose import sentences
from querymill.stages.research.question import terms

_SOURCE = re.compile(r'^<source(?: url="([^"]*)")?>\n(.*?)\n</source>$', re.MULTILINE | re.DOTALL)
_FIELD = re.compile(r"^- (\w+) \((.*?)\): (.*)$", re.MULTILINE)


class _Message(Struct):
    content: str


class ChatBody(Struct):
    """POST /v1/chat/completions. Other fields are accepted and change nothing."""

    model: str
    messages: list[_Message]


def complete(body: ChatBody) -> dict[str, Any]:
    prompt = "\n".join(message.content for message in body.messages)
    lines = [
        (url, sentence)
        for url, text in _SOURCE.findall(prompt)
        for line in text.split("\n")
        for sentence in sentences(line)
    ]
    fields = _FIELD.findall(prompt.rpartition("</source>")[2])
    content = msgspec.json.encode(
        {name: _answer(form, asked, lines) for name, form, asked in fields}
    ).decode()
    read, written = count_tokens(prompt), count_tokens(content)
    return {
        "object": "chat.completion",
        "model": body.model,
        "choices": [
            {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        ],
        "usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written},
    }


def _answer(form: str, question: str, lines: list[tuple[str, str]]) -> dict[str, object]:
    asked = set(terms(question))
    lines = [line for line in lines if len(line[1].split()) > 2]  # a title states nothing
    shared = {line: len(asked.intersection(terms(line[1]))) for line in lines}
    for url, sentence in sorted(filter(shared.get, lines), key=lambda line: -shared[line]):
        if (value := _value(form, url, sentence)) is not None:
            return {"value": value, "quote": sentence}
    return {"value": None, "quote": ""}


def _value(form: str, url: str, sentence: str) -> object:
    if form.startswith("one of: "):
        choices = form.removeprefix("one of: ").split(", ")
        return next((choice for choice in choices if choice.casefold() in sentence.casefold()), None)
    if "number" in form:
        numbers = [float(each.readings[0]) for each in numbers_in(sentence)]
        return next((int(n) for n in numbers if n % 1 == 0) if "whole" in form else iter(numbers), None)
    if "date" in form:
        return next((each.readings[0].isoformat() for each in dates_in(sentence)), None)
    if "url" in form:
        return url or None
    return True if "true" in form else sentence
