"""From bytes to text, and telling content from walls."""

from datetime import UTC, datetime
from pathlib import Path

import pytest
import trafilatura
from hypothesis import given
from hypothesis import strategies as st
from support.site import article, prose

from querymill.stages.pages.content import Document, Redirect, unreadable
from querymill.stages.pages.extract import extract
from querymill.stages.pages.walls import fault
from querymill.stages.records import Failure

RUSSIAN = "Приливы и отливы вызваны притяжением Луны, и каждый день море дважды подходит к берегу. "  # noqa: RUF001
FRENCH = "La marée dépend de la Lune, et l’été elle découvre une plage où les bateaux s’échouent. "
JAPANESE = "潮の満ち引きは月の引力によって起こり、海は一日に二回岸に近づきます。"


def read(body, content_type="text/html", forum=False):
    data = body.encode() if isinstance(body, str) else body
    return extract(data, content_type, "https://a.test/docs/page", 200, forum)


def pdf(lines):
    stream = "BT /F 10 Tf 20 700 Td 12 TL " + " ".join(f"({line}) '" for line in lines) + " ET"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        "<</Type/Pages/Kids[3 0 R]/Count 1>>",
        "<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R/Resources<</Font<</F 5 0 R>>>>>>",
        f"<</Length {len(stream)}>>stream\n{stream}\nendstream",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        "<</Title(Tide tables)>>",
    ]
    body = "".join(f"{n} 0 obj\n{content}\nendobj\n" for n, content in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R/Info 6 0 R>>\n%%EOF"


def test_markdown_keeps_headings_code_and_links():
    body = (
        f'<p>{prose("tides")} See <a href="../tables">the tables</a>.</p><h2>Computing them</h2>'
        f"<p>{prose('sums')}</p><pre><code>for day in days:\n    print(day)</code></pre>"
    )
    head = '<meta property="article:published_time" content="2024-03-01T12:00:00+02:00">'
    page = read(article(body=body, head=head))
    assert "## Computing them" in page.text
    assert "```\nfor day in days:\n    print(day)\n```" in page.text
    assert "[the tables](https://a.test/tables)" in page.text
    assert "Imprint" not in page.text
    assert "Shop" not in page.text
    assert (page.title, page.published_at) == ("All about tides", datetime(2024, 3, 1, 10, tzinfo=UTC))


def test_a_page_swallowed_by_an_unclosed_menu_is_still_read():
    assert "Observation 7" in read(f"<html><body><nav><a href=/>Home</a><p>{prose('tides', 20)}</p>").text


@pytest.mark.parametrize(
    "trap", ['<a title="<script>">it</a>', "<!-- <script> -->", "<!-->", "<script>let a = '<!--'</script>"]
)
def test_what_only_looks_like_a_script_takes_no_text_with_it(trap):
    body = f"<p>{prose('tides', 20)}</p>{trap}<p>{prose('rivers')}</p><script>a</script><!-- b -->"
    assert prose("rivers") in read(article(body=body)).text


def test_replies_are_content_on_a_forum_only():
    html = article().replace("<footer>", f'<div id="comments"><p>{prose("a reply")}</p></div><footer>')
    assert ["a reply" in read(html, forum=forum).text for forum in (False, True)] == [False, True]


@pytest.mark.parametrize(
    ("head", "kept"), [("", True), ('<meta property="og:type" content="article">', False)]
)
def test_a_discussion_that_declares_nothing_keeps_its_replies(head, kept):
    replies = "".join(f"<li><p>{prose(f'reply {n}', 4)}</p></li>" for n in range(12))
    html = article(head=head).replace(
        "<footer>", f'<ul id="commentlisting" class="comments">{replies}</ul><footer>'
    )
    assert ("reply 11" in read(html).text) == kept


@pytest.mark.parametrize(
    ("text", "codec", "header", "markup"),
    [
        (RUSSIAN, "koi8-r", "koi8-r", None),
        (RUSSIAN, "cp1251", None, "windows-1251"),
        (RUSSIAN, "cp1251", "windows-1251", "utf-8"),
        (RUSSIAN, "cp1251", None, None),
        (RUSSIAN, "utf-8-sig", "iso-8859-1", None),
        (RUSSIAN, "utf-8", None, None),
        (RUSSIAN, "utf-16", None, None),
        (RUSSIAN, "utf-8", "punycode", "utf-16"),
        (FRENCH, "cp1252", "iso-8859-1", None),
        (FRENCH, "cp1252", None, None),
        (FRENCH, "utf-8", "iso-8859-1", None),
        (FRENCH, "utf-8", None, "iso-8859-1"),
        (FRENCH, "cp1252", "utf-8", None),
        (FRENCH, "cp1252", "utf-8", "utf-8"),
        (RUSSIAN, "cp1251", "iso-8859-1", None),
        (JAPANESE + "①", "cp932", None, "Shift_JIS"),
        (JAPANESE, "iso2022_jp", "iso-2022-jp", None),
        (JAPANESE, "euc_jp", None, None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_charsets(text, codec, header, markup):
    html = article(body=f"<p>{text * 4}</p>", head=f'<meta charset="{markup}">' if markup else "")
    assert (
        text.strip()
        in read(html.encode(codec), f"text/html; charset={header}" if header else "text/html").text
    )


def test_utf_8_is_found_behind_a_long_script():
    html = article(body=f"<p>{FRENCH * 4}</p>", head=f"<script>{'let a = 1;' * 50_000}</script>")
    assert FRENCH.strip() in read(html).text


def test_a_text_that_ends_within_a_character_keeps_its_charset():
    body = (RUSSIAN * 5).encode()[: len(RUSSIAN.encode()) * 4 + 1]
    assert read(body, "text/plain; charset=utf-8").text == RUSSIAN * 4 + "\ufffd"


def test_plain_text_stays_as_it_is():
    text = f"a < b\n\n    *indented*\n{prose('tides')}"
    assert read(text, "text/plain") == Document(text, "text/plain")


@pytest.mark.parametrize("content_type", ["application/pdf", "application/octet-stream", "text/html"])
def test_pdf(content_type):
    lines = [f"Line {n} of the tide tables for the northern coast." for n in range(6)]
    assert read(pdf(lines), content_type) == Document("\n".join(lines), "application/pdf", "Tide tables")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (pdf([]), "no text"),
        ("%PDF-1.7 and then nothing", "unreadable PDF"),
        (bytes(range(256)) * 9, "not text"),
        ("", "no text"),
        ("<p>Soon.</p>", "too short"),
    ],
    ids=range(5),
)
def test_what_has_no_text_says_why(body, reason):
    assert reason in read(body).message


def test_an_empty_page_that_forwards_is_a_redirect():
    head = '<meta http-equiv="Refresh" content="0; URL=\'/new\'">'
    assert read(f"<html><head>{head}</head><body>Moved</body></html>") == Redirect("/new")
    assert isinstance(read(article(head=head)), Document)


@given(st.binary(max_size=200), st.sampled_from(["", "text/html", "text/plain; charset=utf-16"]))
def test_any_bytes_give_a_storable_result(data, content_type):
    result = read(b"<p>" + data * 5, content_type)
    assert (result.message if isinstance(result, Failure) else result.text).encode()


FILLER = prose("this site", 3)
LINKS = [
    f"{name} {kind}" for name in ("Garden", "Kitchen", "Travel", "Sport") for kind in ("news", "shop")
] * 4


@pytest.mark.parametrize(
    ("text", "title", "reason"),
    [
        (f"Verify you are human by completing the action below. {FILLER}", None, "captcha"),
        (f"Our systems have detected unusual traffic from your network. {FILLER}", None, "captcha"),
        (FILLER, "Just a moment...", "captcha"),
        (FILLER, "Attention Required! | Cloudflare", "captcha"),
        (f"{FILLER}\n\n**[Subscribe](https://a.test/s) to continue reading.**", None, "paywall"),
        (f"{prose('banks', 22)}\n\nThis post is for paid subscribers", None, "paywall"),
        (f"You’ve reached your limit of free articles. {FILLER}", None, "paywall"),
        (f"Sign in to continue. {FILLER}", None, "login"),
        (f"Sorry, you have been blocked. {FILLER}", None, "block"),
        (f"You need to enable JavaScript to run this app. {FILLER}", None, "JavaScript"),
        (FILLER, "404 - Page not found", "error page"),
        ("\n".join(f"- [{name}](https://a.test/x)" for name in LINKS), None, "navigation"),
        ("\n".join(LINKS), None, "navigation"),
        (f"[Home](https://a.test/{'x' * 300})", None, "too short"),
    ],
    ids=range(14),
)
def test_walls(text, title, reason):
    assert reason in fault(text, title, 200)


@pytest.mark.parametrize(
    ("text", "title"),
    [
        (
            f'A captcha says "verify you are human", and a paywall “subscribe to continue reading”. {FILLER}',
            None,
        ),
        (f"Sites ask you to prove you are human. {prose('captchas', 20)}", "Are you a robot?"),
        (f"{FILLER} Subscribe to our newsletter for more.", "Access denied errors in Postgres, explained"),
        (f"{prose('banks', 60)} Subscribe to continue reading our other stories.", None),
        ("\n".join(f"| {name} | yes |" for name in LINKS), None),
        ("```\n" + "\n".join(LINKS) + "\n```", None),
        (JAPANESE * 3, None),
    ],
    ids=range(7),
)
def test_not_walls(text, title):
    assert fault(text, title, 200) is None


def test_a_teaser_is_known_by_what_stands_around_it():
    teaser = f"<p>{prose('banks', 5)}</p>"
    notice = '<aside class="paywall">Subscribe now to read the full story.</aside><footer>'
    marked = '<script type="application/ld+json">{"isAccessibleForFree": "False"}</script>'
    assert isinstance(read(article(body=teaser)), Document)
    assert read(article(body=teaser).replace("<footer>", notice)) == unreadable("a paywall")
    assert read(article(body=teaser, head=marked)) == unreadable("a paywall")


def test_a_page_of_menus():
    links = "".join(f'<li><a href="/{n}">{name}</a></li>' for n, name in enumerate(LINKS))
    assert read(f"<html><body><div><ul>{links}</ul></div></body></html>") == unreadable("navigation only")


def test_a_list_of_links_inside_an_article_is_kept():
    text = read((Path(__file__).parent / "link-list.html").read_bytes()).text
    assert "[Oil order](https://a.test/a)" in text
    assert text.index("are these:") < text.index("Leave request") < text.index("Damage report")


def test_code_that_is_wrapped_in_a_sentence_stays_in_it():
    body = f"<p>{prose('tides')} Write <code>level =\ntide(now)</code>, and wait.</p><p>{prose('sums')}</p>"
    assert "Write `level = tide(now)`, and wait." in read(article(body=body)).text


def test_a_listing_is_taken_whole_without_its_furniture():
    cards = "".join(f'<li><a href="/mug/{n}">Blue mug number {n}, glazed</a> ${n}.99</li>' for n in range(60))
    text = read(
        "<html><body><nav><a href=/>Home</a></nav><main><h1>Mugs</h1>"
        f"<article><p>{prose('mugs', 6)}</p><p>{prose('cups', 6)}</p></article>"
        f'<div class="filters">Sort by price</div><ul>{cards}</ul></main><footer>Imprint</footer>'
    ).text
    assert all(f"- [Blue mug number {n}, glazed](https://a.test/mug/{n}) ${n}.99" in text for n in range(60))
    assert not any(furniture in text for furniture in ("Home", "Sort by", "Imprint"))


@pytest.mark.parametrize(("kind", "kept"), [("DiscussionForumPosting", True), ("NewsArticle", False)])
def test_a_thread_is_known_by_its_markup_on_any_domain(kind, kept):
    html = article(head=f'<script type="application/ld+json">{{"@type": "{kind}"}}</script>')
    html = html.replace("<footer>", f'<div id="comments"><p>{prose("a reply")}</p></div><footer>')
    assert ("a reply" in read(html).text) == kept


def test_a_declared_article_is_extracted_once_and_without_the_slow_fallbacks(monkeypatch):
    calls, real = [], trafilatura.extract
    monkeypatch.setattr(trafilatura, "extract", lambda *a, **k: calls.append(k["fast"]) or real(*a, **k))
    declared = '<script type="application/ld+json">{"@type": "NewsArticle"}</script>'
    body = "".join(f"<p>{prose(f'tide {n}')}</p>" for n in range(4))
    assert read(article(body=body, head=declared)).text == read(article(body=body)).text
    assert calls == [True, False]
