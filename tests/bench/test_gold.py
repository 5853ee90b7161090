import pytest

from querymill.bench.gold import gold_answers, gold_urls, page_key, passage


@pytest.mark.parametrize(
    ("cell", "text", "found"),
    [
        ("Viktor Sulčič.", "by VIKTOR SULCIC, an architect", True),
        ("Jean-Paul", "jean paul's book", True),
        ("Søren Łukasz", "Soren Lukasz", True),
        ("art", "a party", False),
        ("2,845 mm", "is 2845 mm long", True),
        ("2", "2.5 or 2,845", False),
        ("1,200,000", "some 1.2 million people", True),
        ("1.2", "some 1.2 million people", False),
        ("twelve", "all 12 of them", True),
        ("May 19, 2004", "on 19th May 2004 it", True),
        ("2004-05-19", "on May 9, 2004", False),
        ("May 19", "on May 19, 2004", True),
        ("2004", "on 19.05.2004", True),
        (1942.0, "In 1942.", True),
        ("NYC | New York", "in New York", True),
        ("['Bombay', 'Mumbai']", "Mumbai", True),
        ('["Bombay", 7]', "all 7", True),
        ("東京", "首都は東京です", True),
        ("?!", "anything ?!", False),
        (None, "none", False),
    ],
)
def test_an_answer_is_whole_folded_words(cell, text, found):
    assert any(f" {answer} " in passage([text], 500) for answer in gold_answers(cell)) == found


def test_a_cut_or_a_seam_makes_no_answer():
    assert passage(["in 19421 or so"], 7) == " in "
    assert passage(["in 1942 or so"], 7) == " in 1942 "
    assert " new york " not in passage(["What is new", "York is old"], 500)
    assert "late" not in passage(["title", "word " * 200, "late"], 500)


@pytest.mark.parametrize(
    ("cell", "keys"),
    [
        ("{'topic': 'Art', 'urls': ['https://a.org/x#:~:text=y.', 'https://a.org/x']}", ["a.org/x"]),
        (r"['https://a.org/1\nhttps://a.org/2', 'Some words.']", ["a.org/1", "a.org/2"]),
        ("['https://a.org/F_(x), https://a.org/B,_C, ']", ["a.org/F_(x)", "a.org/B,_C"]),
        ("['en.wikipedia.org/wiki/A', 'https://a.org/b.html)']", ["en.wikipedia.org/wiki/A", "a.org/b.html"]),
        ("['https://a.org/1', 'https://a.org/O'Brien']", ["a.org/1", "a.org/O'Brien"]),
        ("['https://a.org/1','https://a.org/2'", ["a.org/1", "a.org/2"]),
        ("https://a.org/1|https://a.org/2;https://a.org/3", ["a.org/1", "a.org/2", "a.org/3"]),
        ("https://web.archive.org/web/1/https://a.org/", ["web.archive.org/web/1/https://a.org"]),
        ("[" * 50_000, []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_urls_are_found_however_a_cell_holds_them(cell, keys):
    assert gold_urls(cell) == keys


def test_spellings_of_one_page_match():
    gold = "http://en.m.wikipedia.org/wiki/Bront%C3%AB_%28family%29%2C_F.C."
    assert gold_urls(gold) == [page_key("https://en.wikipedia.org/wiki/Brontë_(family),_F.C.")]
    assert page_key("https://www.a.org/x/") == page_key("https://a.org/x") != page_key("https://a.org/X")
