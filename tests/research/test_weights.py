"""Each weight of the scoring decides a case here: it comes out right with the weight, and wrong without."""

import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from querymill.stages.records import Hit
from querymill.stages.research import passages, ranking
from querymill.stages.research.question import Question, terms
from querymill.stages.research.ranking import Ranking, SourceText, best, rank_hits

NOW = datetime(2026, 6, 1, tzinfo=UTC)
LONG_AGO = NOW.replace(year=2019)


def page(text, title=None, published=None, place=0):
    return SourceText(text, True, title, "a.test", published, place)


def ranked(question, *pages):
    pages = [page(each) if isinstance(each, str) else replace(each, sentences=[]) for each in pages]
    return Ranking(Question.parse(question), pages, NOW.timestamp())


def first(question, *pages):
    return best(ranked(question, *pages).sentences, 1)[0].text


def summary(question, *pages):
    return [each.text for each in passages.summarise(ranked(question, *pages), 2000).sentences]


def details(question, *pages):
    return [each.text for each in passages.key_passages(ranked(question, *pages), 2000)]


def reading_order(question, *hits):
    found = [Hit(n, f"{n}", f"{n}", **{"domain": f"{n}.test"} | fields) for n, fields in enumerate(hits, 1)]
    return [hit.rank for hit in rank_hits(found, Question.parse(question), NOW.timestamp())]


BASIC, PREMIUM = "It costs ten dollars for each seat.", "It costs forty dollars for each seat."
OPENED, OTHER = "The barrage opened to loud public cheers.", "The barrage opened under low grey skies."
DATED, THANKS = "The barrage opened late in May 1987.", "Thanks for coming by again."
WEIGHT, COUNT = "The turbines weigh 400 tonnes apiece.", "The station houses 24 turbines."
CLIMB, SELL = "Salmon climb the ladder each wet, cold spring.", "Salmon sell well at the market."
WATCH, HUM = "Counters watch salmon on the ladder all night.", "Twelve turbines hum below the salmon pool."
SECTIONS = f"# Fish\n\n{CLIMB}\n\n# Trade\n\n{SELL}"
TOPICS = f"{CLIMB} Turbines rust. {WATCH} Turbines age. {HUM}"

# For each weight: the value that switches it off, the right result, and the call that should give it.
CASES = {
    "NEARBY": (0, PREMIUM, first, "premium cost", f"# Basic\n\n{BASIC}\n\n# Premium\n\n{PREMIUM}"),
    "DISTANT": (0, PREMIUM, first, "premium cost", page(BASIC, "Basic"), page(PREMIUM, "Premium")),
    "SHARPNESS": (1, [CLIMB], summary, "salmon ladder", SECTIONS),
    "ANSWER_KIND": (0, DATED, first, "when did the barrage open", f"{OPENED} {DATED}"),
    "COUNTED": (0, COUNT, first, "how many turbines", f"{WEIGHT} {COUNT}"),
    "ECHO": (0, OPENED, first, "barrage opened", f"The barrage has been opened. {OPENED}"),
    "SOURCE": (0, OPENED, first, "barrage", page(OTHER, place=3), page(OPENED)),
    "PROVIDER_ORDER": (0, OPENED, first, "barrage", page(OTHER, place=3), page(OPENED)),
    "FRESH_PAGE": (0, OPENED, first, "barrage news", page(OTHER, None, LONG_AGO), page(OPENED, None, NOW, 1)),
    "HIT_WORDING": (0, [2, 1], reading_order, "barrage", {}, {"title": "The barrage"}),
    "FRESH_HIT": (0, [2, 1], reading_order, "tide news", {"published_at": LONG_AGO}, {"published_at": NOW}),
    "SAME_SITE": (0, [1, 3, 2], reading_order, "tides", {"domain": "a.test"}, {"domain": "a.test"}, {}),
    "TITLE": (0, OPENED, first, "https://a.test/", page(f"{THANKS} {OPENED}", "Barrage opens")),
    "SENTENCE_FLOOR": (0, [CLIMB], summary, "salmon climb ladder", SECTIONS),
    "PASSAGE_FLOOR": (0, [CLIMB], details, "salmon climb ladder", SECTIONS),
    "NEW_GROUND": (0, [CLIMB, HUM, WATCH], summary, "salmon ladder turbines", TOPICS),
    "NEAR_REPEAT": (2, [OPENED], summary, "barrage", OPENED, f"At noon {OPENED.lower()}"),
}
WEIGHTS = {
    name: module
    for module in (ranking, passages)
    for name in vars(module)
    if re.fullmatch("[A-Z][A-Z_]+", name)
}


@pytest.mark.parametrize("weight", WEIGHTS)
def test_a_weight_decides_its_case(monkeypatch, weight):
    off, right, function, *arguments = CASES[weight]
    assert function(*arguments) == right
    monkeypatch.setattr(WEIGHTS[weight], weight, off)
    assert function(*arguments) != right


def test_a_rare_word_counts_for_more_than_a_common_one():
    text = "Tides turn twice daily here. " * 20 + "Salmon turn twice daily here."
    assert first("tides salmon", text).startswith("Salmon")


def test_stems_join_the_forms_of_a_word_and_nothing_else():
    assert terms("released directories") == terms("releases directory")
    assert len(set(terms("news new career care"))) == 4
