# ruff: noqa: RUF001
import gzip
import json
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from querymill.stages.errors import InputError


@pytest.mark.parametrize(
    "queries",
    [
        ["10,000 steps", "1,000 ways to cook"],
        ["best tv, 2024", "best car, 2023"],
        ["3:10 to yuma", "16:9 screen"],
        ["2001: a space odyssey", "2010: odyssey two"],
        ["site:a.org oak", "site:b.org ash"],
        ["[exact match]", "{brand} review"],
        ['"a phrase"', '"unclosed', "oak"],
        ["keyword, research tips", "oak"],
        ["problem, solution essay", "paris, texas"],
        ["oak", "id, ego, superego"],
        ["search", "query", "oak"],
        ["<div></div> has no height", "<b>"],
        ["<table></table>", "flexbox centre", "<br>"],
        ["<div><span> nesting", "oak"],
        ["<!doctype html> meaning", "oak"],
        ["<input>", "<select>", "<textarea>"],
        ['{"a": 1} parse json', "oak"],
        ["cats | dogs", "oak | ash"],
        ["94110", "NULL", "# of moons of mars"],
        ["form\x0cfeed", "line\u2028separator"],
    ],
)
def test_each_line_of_a_plain_list_is_a_query(read, queries):
    got = read("\n".join(queries), "list.txt")
    assert (got.queries, got.warnings) == (queries, "")


def test_a_header_in_a_plain_list_is_left_out_aloud(read):
    got = read("Keyword\noak\n", "list.txt")
    assert got.queries == ["oak"]
    assert "--no-header" in got.warnings
    assert read("oak\n\nquestion\nash\n", "list.txt").queries == ["oak", "question", "ash"]


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("007:oak: care\n12:ash\n", ["007", "12"]),
        ("wt09-1:oak: care\nwt09-2:ash\n", ["wt09-1", "wt09-2"]),
        ("20001:1:oak: care\n20002:4:ash\n", ["20001", "20002"]),
        ("1,oak: care\n2,ash\n", ["1", "2"]),
        ("q1\toak: care\nq2\tash\n", ["q1", "q2"]),
    ],
)
def test_lines_with_ids(read, content, ids):
    got = read(content, "topics")
    assert (got.queries, got.ids) == (["oak: care", "ash"], ids)


def test_one_column_out_of_a_database_loses_only_the_quotes_that_csv_added(read):
    got = read('query\n"rome, ga"\n"a phrase"\n"""oak"" -ash"\n', "piped")
    assert got.queries == ["rome, ga", '"a phrase"', '"oak" -ash']


def test_a_trec_line_without_an_id_fails_alone(read):
    assert read("1:oak\nash\nb:elm\n", format="trec").queries == ["oak", None, "elm"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "café near me"),
        ("cp1252", "jalapeño poppers\nfern care"),
        ("cp1252", "crème brûlée"),
        ("cp1252", "what’s new – today\n20°C in °F\n50 €"),
        ("cp1251", "wool socks\n" * 300 + "погода в москве"),
        ("cp1252", "ação são paulo\n¿qué hora es?"),
        ("cp1250", "počasí v praze\nřeka vltava"),
        ("cp1250", "pogoda łódź\nżółta książka"),
        ("cp1251", "погода в москве\nкупить ноутбук"),
        ("koi8-r", "погода в москве\nкупить ноутбук"),
        ("mac-roman", "bäckerei münchen\ngröße 42"),
        ("cp850", "bäckerei münchen\ngröße 42"),
        ("cp1253", "καιρός αθήνα\nσυνταγές φαγητού"),
        ("cp932", "東京の人口\nラーメン おすすめ"),
        ("gbk", "北京天气\n如何学习编程"),
        ("big5", "台北天氣\n如何學習程式"),
        ("cp949", "서울 날씨\n맛집 추천"),
        ("utf-16-le", "東京の人口\n寿司"),
        ("utf-16-be", "oak\nbär"),
        ("utf-32-le", "oak\nbär"),
        ("utf-32", "oak\nbär"),
        ("utf-8-sig", "oak\nbär"),
    ],
)
def test_encodings(read, encoding, text):
    assert read(text.encode(encoding), "list.txt").queries == text.split("\n")


@pytest.mark.parametrize("text", ["crêpe", "wool socks\ncrêpe recipe", "CAFÉ\nè vero"])
def test_a_few_accents_may_be_guessed_wrongly_but_are_shown_as_they_were_read(read, text):
    got = read(text.encode("cp1252"), "list.txt")
    assert got.queries[-1].split()[0] in got.warnings and "--encoding" in got.warnings
    assert read(text.encode("cp1252"), "list.txt", encoding="cp1252").queries == text.split("\n")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_first_odd_byte_may_come_late(read, pack):
    got = read(pack(b"a plain and rather long query\n" * 20_000 + "größe 42".encode("cp1252")), "list.txt")
    assert got.queries[-1] == "größe 42"
    assert "cp1252" in got.description


@pytest.mark.parametrize("lines", [1, 50, 20_000])
@pytest.mark.parametrize(("first", "second"), [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_files_of_two_encodings_joined_are_pointed_out(read, first, second, lines):
    got = read("größe 42 für männer\n".encode(first) * lines + "crème brûlée\n".encode(second), "list.txt")
    assert len(got.rows) == lines + 1
    assert "garbled" in got.warnings


def test_a_cut_character_fails_its_row_only(read):
    whole, cut = "東京の人口\n".encode(), "大阪の天気".encode()[:-1] + b"\noak\n"
    assert read(whole * 20_000 + cut, "list.txt").queries == ["東京の人口"] * 20_000 + [None, "oak"]
    assert read(whole + cut, "list.txt", encoding="utf-8").queries == ["東京の人口", None, "oak"]
    assert "use --encoding" in read(whole + cut, "list.txt").warnings


def test_a_guessed_encoding_is_shown(read):
    got = read("寿司の出前".encode("cp932"))
    assert got.queries == ["寿司の出前"]
    assert 'cp932, which gives "寿司の出前". If that is wrong, use --encoding' in got.warnings
    named = read("寿司".encode("cp932"), encoding="shift_jis")
    assert (named.queries, named.warnings) == (["寿司"], "")


@pytest.mark.parametrize(
    ("saved", "named", "overruled"),
    [("utf-8-sig", "cp1252", True), ("utf-16", "utf-8", True), ("utf-16-be", "utf-16", False)],
)
def test_a_mark_wins_over_the_flag(read, saved, named, overruled):
    got = read("bärlauch\n".encode(saved), "list.txt", encoding=named)
    assert (got.queries, "was not used" in got.warnings) == (["bärlauch"], overruled)


def test_a_stray_zero_byte_does_not_make_a_short_utf8_list_utf16(read):
    got = read("wool socks\nparis, texas\ncafé near me\0\nfern\n", "list.txt")
    assert got.queries == ["wool socks", "paris, texas", "café near me", "fern"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "balinês\0\npicômetros\n"),
        ("cp1250", "világ\0\r\njapán\n"),
        ("cp949", "베냉\0\r\n가가우스어\n"),
    ],
)
def test_a_zero_byte_that_makes_a_short_list_look_like_utf16_is_pointed_out(read, encoding, text):
    assert "is not UTF-8; read as utf-16" in read(text.encode(encoding), "list.txt").warnings


def test_a_short_list_that_a_zero_byte_makes_unreadable_is_refused(read):
    with pytest.raises(InputError, match="--encoding"):
        read("jütisch\nsüdeuropa\0\n".encode("cp1252"), "list.txt")


def test_text_that_was_garbled_before_is_pointed_out(read):
    assert "garbled" in read("cafÃ© near me\n").warnings
    assert "garbled" in read("wool socks\n" * 30_000 + "cafÃ© near me\n").warnings


@pytest.mark.parametrize("size", [5, 16, 17])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_chunk_ends_fall_anywhere(read, monkeypatch, size, encoding):
    monkeypatch.setattr("querymill.sources.text.CHUNK", size)
    queries = ["東京" * n + "😀" for n in range(1, 12)]
    got = read("\r\n".join(queries).encode(encoding), "list.txt")
    assert [(row.line, row.query) for row in got.rows] == list(enumerate(queries, 1))
    items = [{"query": query, "id": 1000 + n} for n, query in enumerate(queries)]
    assert read(json.dumps(items, indent=1).encode(encoding), "list.json").queries == queries


def test_gzip_members_are_joined(read):
    assert read(gzip.compress(b"query,n\noak,1\n") + gzip.compress(b"ash,2\n") + b"\0").queries == [
        "oak",
        "ash",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no queries"),
        (b" \n\r\n", "no queries"),
        (b"id,query\n", "no queries"),
        (b"id,query\n1,\n", "list.csv:2: the query is empty"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "binary"),
        (b"\0" * 5000, "binary"),
        (b"%PDF-1.7\n", "PDF"),
        (b"<!DOCTYPE html>\n<html><body>Sign in", "HTML"),
        (b"\xfd7zXZ\0", "archive"),
        (b"PAR1\x15\x04 cut short", "Parquet"),
        (b"PK\x03\x04 cut short", "spreadsheet"),
        (gzip.compress(b"oak\nash\n")[:-6], "cut short"),
        (gzip.compress(b"oak\nash\n")[:-8] + b"\1" * 8, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_query_list_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_gzip_that_grows_too_much_is_refused(read):
    with pytest.raises(InputError, match="200 times"):
        read(gzip.compress(b"a" * (1 << 20)) * 2000)


def test_a_missing_file_and_a_folder_are_named(read, tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match=f"{path.name}: cannot be opened"):
            read(path)


@pytest.mark.parametrize(
    "content",
    [
        '["oak", "ash"]',
        '[\n {"query": "oak"},\n {"query": "ash"},\n]',
        '{"queries": ["oak", "ash"], "version": 2}',
        '{\n"data": [{"question": "oak"}, {"question": "ash"}]}',
        '{"q1": "oak", "q2": "ash"}',
        '{"query": {"0": "oak", "1": "ash"}}',
        '{"query": ["oak", "ash"], "id": [1, 2]}',
        '{"columns": ["query"], "index": [0, 1], "data": [["oak"], ["ash"]]}',
        '[["id", "query"], [1, "oak"], [2, "ash"]]',
        '{\n "query": "oak"\n}\n{\n "query": "ash"\n}',
        '{"topic": "oak", "tags": ["x"]}\n{"topic": "ash", "n": NaN}',
    ],
)
@pytest.mark.parametrize("name", ["list.json", "list"])
def test_the_same_list_in_many_shapes_of_json(read, content, name):
    assert read(content, name).queries == ["oak", "ash"]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"query": "cut', "not JSON"),
        ('{"id": 2}', 'no "query"'),
        ('{"query": ["a"]}', "must be text"),
        ('{"query": "a\\ud800"}', "not text"),
        ('{"query": "a", "x": ' + "[" * 70 + "]" * 70 + "}", "nested"),
        ("[" * 100_000, "nested"),
        ('{"query": "a", "x": ' + "9" * 5000 + "}", "not JSON"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_json_line_fails_alone(read, bad, cause):
    got = read(f'{{"query": "oak"}}\n{bad}\n{{"query": "ash", "x": "\\ud800"}}\n', "list.jsonl")
    assert got.queries == ["oak", None, "ash"]
    assert "list.jsonl:2: " in got.rows[1].problem
    assert cause in got.rows[1].problem
    assert json.loads(got.rows[2].extra) == {"x": "\ufffd"}


def test_a_long_array_on_one_line(read):
    queries = [f"{n} {'long ' * 200}query" for n in range(5000)]
    assert read(json.dumps([{"query": query} for query in queries]), "list.json").queries == queries


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"query": "oak"},\n{"query":', "list.json:2: the JSON is broken"),
        ('["oak" "ash"]', "comma"),
        ("[" * 100_000, "nested"),
        ('{"a": ["oak"], "b": ["ash", "elm"]}', "several lists"),
        ("[]", "no queries"),
    ],
    ids=lambda value: value[:24],
)
def test_a_broken_json_document_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, "list.json")


def test_warnings_are_bounded(read):
    got = read("query,n\n" + "oak\n" * 5000)
    assert got.warnings.endswith("(4,999 more like it)")
    assert "\n" not in got.warnings


PIECES = [b"query", b"id", b"oak ash", b"1", b"Total", b"# ", b"\xe9", b"\xc3\xa9", b"\xff\xfe", b"sep="]
PIECES += [bytes([byte]) for byte in b',;\t|"\n\n\r:[]{}\0 ']


@given(st.lists(st.sampled_from(PIECES), max_size=30), st.sampled_from(["a.csv", "a.txt", "a.json"]))
def test_any_bytes_give_storable_rows_or_an_input_error(read, pieces, name):
    with suppress(InputError):
        got = read(b"".join(pieces), name)
        assert msgspec.json.encode([got.rows, got.description, got.warnings])
        assert all(row.problem or row.query == row.query.strip() != "" for row in got.rows)
