"""One question, from stand-ins for the search and the reader."""

import re
from datetime import UTC, datetime

import msgspec
import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from querymill.stages.errors import Refused, UsageError
from querymill.stages.pages.content import count_tokens
from querymill.stages.records import Answer, Deferral, Failure, Hit, Options, Outcome, Page, Query, ReaderTry
from querymill.stages.research import render, research
from querymill.stages.research.passages import key_passages
from querymill.stages.research.question import Question
from querymill.stages.research.ranking import Ranking, SourceText
from querymill.stages.urls import canonical

NOW = datetime(2026, 6, 1, tzinfo=UTC)
OPENED = "When did the Harwick tidal barrage open?"

ENCYCLOPEDIA = """# Harwick Barrage

[Home](https://wiki.test/) | [Random page](https://wiki.test/random)

The **Harwick Barrage** is a [tidal](https://wiki.test/Tide_(sea) "Tide") power station on the
river Orle.[[1]](https://wiki.test/a#cite-1) It opened on 3 May 1987, after Dr. Ana Reyes had led the work.[2]

![The barrage at dusk](https://wiki.test/dusk.jpg)

We use cookies to tell you when the Harwick tidal barrage is open.

## Output

The station has 24 turbines that together generate 240 MW. Its output falls at neap tides because the
water drops less far.

| Year | Output |
|---|---|
| 2019 | 510 GWh |
| 2020 | 495 GWh |

## Monitoring

Readings can be fetched with the `gauge` client:

```python
for reading in gauge.fetch("harwick"):
    print(reading.level)
```

## References

1. When the Harwick tidal barrage opened in 1987, by the county press.
"""
NEWSPAPER = """Crowds lined the estuary in May 1987 to see the mayor open Harwick's tidal barrage.
Fishermen had opposed the scheme for a decade. Salmon numbers have since recovered.

Sign up for our newsletter to hear when the Harwick tidal barrage will open to visitors.
"""
RECIPES = "Barley soup needs an hour on a low flame. Season it only at the very end of cooking."
WEB = {"https://soup.test/": RECIPES, "https://wiki.test/a": ENCYCLOPEDIA, "https://paper.test/b": NEWSPAPER}


async def ask(question, web=WEB, *, dates=(), found=None, asked=None, snippet=None, **options):
    """In `web`, None is a page that fails, and a number one that takes so many seconds to."""

    async def search(text):
        hits = [Hit(n, url, *canonical(url), title=None, snippet=snippet) for n, url in enumerate(web, 1)]
        outcome = Outcome(Query("q", text, Options()), Answer("exa", text, hits), cost_usd=0.01)
        return msgspec.structs.replace(outcome, **found or {})

    async def read(request):
        if asked is not None:
            asked.append(request.url)
        text = web.get(request.url)
        if isinstance(text, Deferral | Page):
            return text
        if not isinstance(text, str):
            await trio.sleep(text or 0)
            return Page(request.url, request.canonical_url, "failed", error="direct: HTTP 403")
        page = Page(request.url, request.canonical_url, "ok", "direct", "text/html", None, text)
        return msgspec.structs.replace(page, published_at=dict(dates).get(request.url), cost_usd=0.001)

    return await research(question, search=search, read=read, now=NOW.timestamp(), **options)


def cited(result):
    pairs = re.findall(r"(.+?) \[(\d+)\](?: |$)", result.summary)
    assert " ".join(f"{sentence} [{number}]" for sentence, number in pairs) == result.summary
    return [(sentence, int(number)) for sentence, number in pairs]


def words(text):
    """What a reader sees, found without the code under test: no link targets, footnotes or syntax."""
    text = re.sub(r"\[\[\d\]\]\(\S+\)|(?<=\.)\[\d\]|\]\(\S+( \"\w+\")?\)", "", text)
    return " ".join(re.findall(r"\w+", text))


def assert_extractive(result, web):
    sources = {source.id: words(web[source.url]) for source in result.sources if source.status == "ok"}
    lines = [(line, detail.source) for detail in result.details for line in detail.text.split("\n")]
    for text, number in cited(result) + lines:
        for sentence in re.split(r"(?<=[.!?]) ", text):
            assert words(sentence) in sources[number]


async def test_the_answer_comes_first_clean_and_cited():
    result = await ask(OPENED)
    assert "1987" in " ".join(sentence for sentence, _ in cited(result)[:2])
    [wiki] = [source.id for source in result.sources if "wiki" in source.url]
    assert (
        f"The Harwick Barrage is a tidal power station on the river Orle. [{wiki}] "
        f"It opened on 3 May 1987, after Dr. Ana Reyes had led the work. [{wiki}]"
    ) in result.summary
    quoted = result.summary + "".join(detail.text for detail in result.details)
    assert not re.search(r"cookies|newsletter|soup|county press|Random|dusk|\*|http", quoted)
    assert [source.url for source in result.sources][-1] == "https://soup.test/"
    assert (result.mode, result.status, result.confidence) == ("search", "success", "high")
    assert (result.next_step, result.cost_usd) == (None, pytest.approx(0.013))


@given(
    st.lists(st.sampled_from(words(ENCYCLOPEDIA + NEWSPAPER).split()), min_size=1, max_size=5),
    st.sampled_from(["", "why ", "https://wiki.test/a "]),
    st.integers(1, 400),
)
def test_every_sentence_stands_in_its_cited_source_within_the_budget(terms, opening, max_tokens):
    result = trio.run(lambda: ask(opening + " ".join(terms), max_tokens=max_tokens))
    assert_extractive(result, WEB)
    assert sum(map(count_tokens, [result.summary, *(d.text for d in result.details)])) <= max_tokens
    assert result.summary or result.details or max_tokens < 60


@given(st.text(st.sampled_from(list('ab .!?\n#*`[]()|->"“。潮1\x1b')), max_size=300))
def test_any_text_can_be_answered_and_shown(text):
    result = trio.run(ask, "ab 潮", {"https://a.test/": text})
    assert "\x1b" not in render(result)
    assert msgspec.json.decode(msgspec.json.encode(result), type=type(result)) == result


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("how many turbines does Harwick have", "The station has 24 turbines"),
        (
            "why does output fall at neap tides?",
            "Its output falls at neap tides because the water drops less",
        ),
        ("who opposed the barrage scheme", "Fishermen had opposed"),
    ],
)
async def test_summaries(question, expected):
    assert expected in " ".join(sentence for sentence, _ in cited(await ask(question))[:2])


async def test_details_keep_code_and_table_rows_under_their_heading():
    code = (await ask("fetch readings with the gauge client")).details[0]
    assert code.heading == "Monitoring"
    assert code.text.endswith('client:\nfor reading in gauge.fetch("harwick"):\n    print(reading.level)')
    table = (await ask("output in 2020")).details[0]
    assert "Year | Output\n2020 | 495 GWh" in table.text


async def test_a_table_row_answers_where_no_sentence_does():
    assert (await ask("GWh 495")).summary == "2020 | 495 GWh [1]"


async def test_raw_markup_in_a_page_is_not_quoted():
    text = "The \\`\\`level\\`\\` field holds the tide's height.\n\n+-------+ | tide level height | +-------+"
    result = await ask("tide level", {"https://a.test/": text})
    assert result.summary == "The level field holds the tide's height. [1]"
    assert not any("+-" in detail.text for detail in result.details)


async def test_a_copy_is_quoted_once_and_confirms_nothing():
    copy = NEWSPAPER.replace("Crowds lined", "Large crowds lined")
    result = await ask(OPENED, {"https://a.test/": NEWSPAPER, "https://b.test/": copy})
    assert (result.summary.count("1987"), len(result.details), result.confidence) == (1, 1, "medium")


async def test_different_figures_are_both_shown():
    result = await ask(
        OPENED, {"https://a.test/": NEWSPAPER, "https://b.test/": NEWSPAPER.replace("87", "89")}
    )
    assert "1987" in result.summary
    assert "1989" in result.summary
    assert "[1] and [2] give different figures." in result.notes


async def test_a_timely_question_prefers_the_fresh_page():
    web = {
        "https://old.test/": "The Gauge client is at version 2.1, which adds charts.",
        "https://new.test/": "Version 5.0 of the Gauge client came out with a faster parser.",
    }
    dates = {"https://old.test/": NOW.replace(year=2019), "https://new.test/": NOW.replace(month=5)}
    result = await ask("latest Gauge client version", web, dates=dates)
    assert result.summary.startswith("Version 5.0")
    assert result.sources[0].url == "https://new.test/"


async def test_text_without_spaces():
    web = {"https://a.test/": "今日は朝から雨が降っています。潮の満ち引きは月の引力によって起こります。"}
    assert (await ask("潮の満ち引きの原因", web)).summary == "潮の満ち引きは月の引力によって起こります。 [1]"


async def test_a_pdfs_wrapped_lines_are_joined_and_its_headings_are_not():
    text = (
        "2 Results\nThe survey of the estuary found that salmon numbers in the River\n"
        "Orle doubled within a decade of the opening of the fish ladder.\n3 Methods\n"
    )
    web = {"https://a.test/": Page("", "", "ok", "direct", "application/pdf", None, text)}
    assert (await ask("salmon numbers", web)).summary == " ".join(text.split()[2:-2]) + " [1]"


async def test_the_answer_is_found_at_the_end_of_a_very_long_page():
    filler = "".join(f"## Part {n}\n\n{RECIPES * 20}\n\n" for n in range(150))
    assert "1987" in (await ask(OPENED, {"https://a.test/": f"{filler}## Last\n\n{NEWSPAPER}"})).summary


async def test_urls_are_read_and_not_searched():
    asked = []
    text = (
        "Compare https://paper.test/b, (https://wiki.test/Tide_(sea)) and [this](https://paper.test/b#top)."
    )
    result = await ask(text, asked=asked, found={"result": None})
    assert sorted(asked) == ["https://paper.test/b", "https://wiki.test/Tide_(sea)"]
    assert (result.mode, result.status, result.confidence) == ("extract", "partial", "medium")
    assert result.summary.startswith("Crowds lined")
    assert "another URL" in result.next_step


async def test_a_long_document_is_cut_at_a_heading():
    whole = await ask("https://wiki.test/a")
    assert [detail.heading for detail in whole.details] == ["Harwick Barrage", "Output", "Monitoring"]
    cut = await ask("https://wiki.test/a", max_tokens=count_tokens(whole.summary) + 95)
    assert cut.details == whole.details[:2]
    assert any("was cut" in note for note in cut.notes)


async def test_failed_sources_are_replaced_and_reported():
    tried = [ReaderTry("direct", "a paywall")]
    web = {
        "https://a.test/": None,
        "https://b.test/": Deferral("budget", "the budget is spent"),
        "https://c.test/": Page("", "", "ok", "jina", "text/markdown", None, NEWSPAPER, tried=tried),
        "https://d.test/": None,
        "https://e.test/": RECIPES,
    }
    found = {"result": Answer("exa", "", [Hit(1, u, *canonical(u)) for u in web], ["Throttled once."])}
    result = await ask(OPENED, web, max_sources=2, found=found | {"attempts": 2})
    assert [source.status for source in result.sources] == ["ok", "failed", "pending", "failed"]
    assert (result.status, [lead.url for lead in result.next_sources]) == ("partial", ["https://e.test/"])
    assert "https://e.test/" in result.next_step
    shown = render(result)
    for expected in (
        "1987",
        "2 attempts",
        "Throttled once.",
        "jina, after direct: a paywall",
        "HTTP 403",
        "spent",
    ):
        assert expected in shown


async def test_with_no_page_the_providers_excerpts_are_quoted_and_named_so():
    result = await ask(OPENED, {"https://a.test/": None}, snippet=NEWSPAPER.splitlines()[0])
    assert ("1987" in result.summary, result.confidence, result.status) == (True, "low", "partial")
    assert "excerpts" in result.confidence_reason


async def test_a_gap_is_named():
    result = await ask("Harwick barrage asbestos lawsuit")
    assert result.confidence == "low"
    assert "No source mentions: asbestos, lawsuit." in result.notes
    assert "narrower" in result.next_step


async def test_one_word_that_no_source_mentions_makes_confidence_low():
    result = await ask("Harwick tidal barrage power station river pool")
    assert "No source mentions: pool." in result.notes
    assert (result.confidence, '"pool"' in result.next_step) == ("low", True)
    assert (await ask("When exactly did the Harwick tidal barrage open?")).confidence == "high"


def test_one_pages_passages_can_be_ranked_without_searching_or_summarising():
    page = SourceText(ENCYCLOPEDIA, markdown=True, title=None, domain="wiki.test", published_at=None)
    ranking = Ranking(Question.parse("turbines gauge"), [page], NOW.timestamp())
    assert {passage.heading for passage in key_passages(ranking, 1000, count=2)} == {"Output", "Monitoring"}
    assert len(key_passages(ranking, 1000, count=1)) == 1


@pytest.mark.parametrize(
    "result", [Failure("server", "HTTP 500"), Deferral("quota", "no"), Answer("exa", "", [])]
)
async def test_a_search_that_gives_nothing(result):
    found = await ask(OPENED, found={"result": result})
    assert (found.status, found.summary, found.confidence) == ("failed", "", "low")
    assert found.next_step
    assert getattr(result, "message", "0 hits") in found.notes[1]


async def test_the_deadline_gives_partial_findings(autojump_clock):
    result = await ask(OPENED, WEB | {"https://slow.test/": 600}, deadline=10)
    assert (trio.current_time(), result.status, result.sources[-1].status) == (10, "partial", "pending")
    assert "1987" in result.summary


@pytest.mark.parametrize(("question", "options"), [(" ", {}), ("a", {"max_tokens": 0})])
async def test_bad_usage(question, options):
    with pytest.raises(UsageError):
        await ask(question, **options)


async def test_the_readers_own_error_is_not_wrapped():
    async def refuse(request):
        raise Refused("refused", "no")

    with pytest.raises(Refused):
        await research("https://a.test/ https://b.test/", search=None, read=refuse, now=0)
