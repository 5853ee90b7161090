import csv
import io
import json
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from querymill.stages.errors import InputError
from querymill.stages.options import check_option

CASES = Path(__file__).parent.parent / "cases" / "inputs"
EXPECTED = json.loads((CASES / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_sample_files(read, name):
    expected = EXPECTED[name]
    if "exit" in expected:
        with pytest.raises(InputError, match=r'("left", "right"|nests its rows).*--column query=NAME'):
            read(CASES / name)
        return
    got = read(CASES / name)
    assert got.queries == expected["queries"]
    assert got.ids == expected.get("ids", got.ids)


def test_totals_and_a_second_table_are_named(read):
    warnings = read(CASES / "two-tables.csv").warnings
    assert "two-tables.csv:8: the totals row" in warnings
    assert 'two-tables.csv:10: a second table, headed "Day Index, Searches"' in warnings


def test_description_says_how_the_file_was_read(read):
    assert read(CASES / "planner-utf16.csv").description.endswith(
        'tab-separated, UTF-16-LE, header in line 3, 2 title lines left out, query from "Keyword"'
    )


@pytest.mark.parametrize(
    "content",
    [
        "QUERY\nwool socks\nfern\n",
        " Search_Term , n\nwool socks, 1\nfern, 2",
        "query,\nwool socks,\nfern,\n",
        ",,\n,Keyword,\n,wool socks,\n,fern,\n",
        "n;Mot-clé\r1;wool socks\r2;fern\r",
        "n|キーワード\n1|wool socks\n2|fern\n",
        "| id | query |\n| --- | --- |\n| 1 | wool socks |\n| 2 | fern |\n",
        "```csv\nquery,n\nwool socks,1\nfern,2\n```\n",
        "Thema,Anzahl\nwool socks,20\nfern,3\n",
        "Thema;Land\nwool socks;DE\nfern;AT\n",
        "Thema;Notiz\nwool socks;\nfern;\n",
        "topic,priority\nwool socks,bulk\nfern,normal\n",
        "wool socks,10\nfern,20\n",
        "wool socks,n/a\nfern,20\n",
        "wool socks;1,20\nfern;0,35\n",
        ",0\n0,wool socks\n1,fern\n",
        "query_id,user_query,answer\n1,wool socks,a b\n2,fern,c d\n",
        "Keyword,2025,2026\nwool socks,1,2\nfern,3,4\n",
        "Keywords,\n,\nKeyword,Volume\nwool socks,20\nfern,1\nTotal,21\n",
        "Report\nExported:,2026-01-05\n\nThema,Anzahl\nwool socks,20\nfern,2\n",
        "My list\n\nKeyword\nwool socks\nfern\n",
        "Keyword,Users\n,30,Grand total\nwool socks,20\nfern,10\n",
        "query,n\nwool socks,1\n\ufeffquery,n\nfern,2\n",
        "query,n\nwool socks,1\n# checked\nfern,2\n\nGenerated on Monday\n",
        "query,n\r\r\nwool socks,1\r\r\nfern,2\r\r\n",
        "query,n\nwool socks,1,,\nfern\n\x1a",
        'id, query\n1, "wool socks"\n2, "fern" \n',
        '"id"\t"query"\n"1"\t"wool socks"\n"2"\t"fern"\n',
        'id\tquery\n1\t"wool socks"\n2\t"fern"\n',
    ],
)
def test_the_same_list_in_many_shapes(read, content):
    assert read(content).queries == ["wool socks", "fern"]


@pytest.mark.parametrize(
    ("content", "queries"),
    [
        ('query\nparis, texas\n"rome, ga"\nfern\n', ["paris, texas", "rome, ga", "fern"]),
        ("query\nparis, texas\nrome, ga\nnice, fr\n", ["paris, texas", "rome, ga", "nice, fr"]),
        ("query\nparis, texas\nrome, ga\n", ["paris, texas", "rome, ga"]),
        ("paris, texas\nfern\nmoss\n", ["paris, texas", "fern", "moss"]),
        ("keyword,500\nfern,20\n", ["keyword", "fern"]),
        ("1,fern\n2,query\n3,moss\n", ["fern", "query", "moss"]),
        ("Keyword,n\nTotal,20\nfern,20\ntotal,5\n", ["Total", "fern", "total"]),
        ("query,n\nfern,1\nmoss,2\n\nivy care,unknown\noak,3\n", ["fern", "moss", "ivy care", "oak"]),
        ("query,n\nfern,1\nmoss,2\n\nivy,low\noak,3\n", ["fern", "moss", "ivy", "oak"]),
        ("query,n\n# of moons of the planet mars,1\n", ["# of moons of the planet mars"]),
        ("oak, ash;1\nelm, yew;2\n", ["oak, ash", "elm, yew"]),
        ("oak,ash;1\nelm,yew;2\n", ["oak,ash", "elm,yew"]),
        ('id,query\n1,"a phrase" -word\n2,24" screen\n', ['"a phrase" -word', '24" screen']),
        ('id,query\n1,"say \\"hi\\", then go"\n', ['say "hi", then go']),
        ('id,query\n1,"hello\nworld, again"\n2,fern\n', ["hello\nworld, again", "fern"]),
        ('1\t"a phrase"\n2\t"open\n3\tshut"\n4\tfern\n', ['"a phrase"', '"open', 'shut"', "fern"]),
    ],
)
def test_queries_that_look_like_structure(read, content, queries):
    assert read(content).queries == queries


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('"unclosed,2', "quote"),
        ("paris, texas,2", "3 cells"),
        ("paris, texas", "rest of the query"),
        (",2", "empty"),
        ("#NAME?,2", "error value"),
        ("fe\0rn,2", "not text"),
        ("x" * 10_001 + ",2", "10,000"),
        ("x" * 4_100_000 + ",2", "4,000,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_row_fails_alone(read, bad, cause):
    got = read(f'query,n\noak,1\n{bad}\nash,3\nscreen 24",4\n"elm, yew",5\n')
    assert got.queries == ["oak", None, "ash", 'screen 24"', "elm, yew"]
    assert "list.csv:3: " in got.rows[1].problem
    assert cause in got.rows[1].problem
    assert [row.line for row in got.rows] == [2, 3, 4, 5, 6]


def test_an_unclosed_quote_does_not_take_the_rest_of_a_long_file(read):
    got = read('query\n"open\n' + "".join(f"query {n}\n" for n in range(30_000)))
    assert got.queries == [None, *(f"query {n}" for n in range(30_000))]


def test_lines_that_each_close_and_open_a_quote_are_not_searched_again_and_again(read):
    assert len(read("id,query\n1,oak\n" + 'a",b,"c\n' * 10_000, format="csv").rows) == 10_001


def test_a_last_row_with_an_id_is_no_totals_row(read):
    assert read("id,query,n\n1,oak,5\n2,,5\n").queries == ["oak", None]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("Thema\noak\nash\n", '"Thema" was read as a query. If it is a header, use --header'),
        ("oak,many\nash,2\nelm,3\n", "--no-header"),
        ('query\n"oak\nash\nscreen 24"\n', "runs over 3 lines"),
        ("query,note\nparis, texas\n", "may be the rest of the query"),
        ("query\nparis,texas\nrome,ga\n", "commas and all"),
        ("query,n\nparis, texas\n", "may be the rest of the query"),
        ("query,Priority\noak,bulk\n", "--column priority=Priority"),
        ("query,tenant\noak,acme\n", "--column tenant=tenant"),
    ],
)
def test_doubts_are_spoken(read, content, warning):
    assert warning in read(content).warnings


@pytest.mark.parametrize(
    ("content", "flag", "flags", "queries"),
    [
        ("left,right\noak,ash\n", "--column query=NAME", {"columns": {"query": "Right"}}, ["ash"]),
        ("elm,yew\noak,ash\n", "number", {"columns": {"query": "2"}}, ["yew", "ash"]),
        ("paris, texas\nrome, ga\n", "--format text", {"format": "text"}, ["paris, texas", "rome, ga"]),
        ("question,keywords\noak,ash\n", "--column", {"columns": {"query": "question"}}, ["oak"]),
        ("query,query\noak,ash\n", "--column", {"columns": {"query": "2"}}, ["ash"]),
        (
            "oak,1\nash\nelm,2\nyew\nfir,3\n",
            "--delimiter",
            {"delimiter": ","},
            ["oak", "ash", "elm", "yew", "fir"],
        ),
        ("Keywords\noak,1\nash,2\n", "--delimiter", {"delimiter": "comma"}, ["Keywords", "oak", "ash"]),
    ],
)
def test_an_ambiguous_file_names_the_flag_that_settles_it(read, content, flag, flags, queries):
    with pytest.raises(InputError, match=flag):
        read(content)
    assert read(content, **flags).queries == queries


def test_a_finished_question_has_no_rest(read):
    assert read("question,answer\nwho?,a b\nwhere?, c d\n").warnings == ""


def test_a_file_that_quotes_its_commas_has_no_rest(read):
    assert "may be the rest" in read("query,answer\noak,a tree\nelm, a tree\n").warnings
    assert read('query,answer\noak,"a tree, tall"\nelm, a tree\n').warnings == ""


def test_header_flags(read):
    assert read("Thema\noak\n", header=True).queries == ["oak"]
    assert read("query\noak\n", header=False).queries == ["query", "oak"]
    assert read("a,b\noak,ash\n", header=True, columns={"query": "2"}).queries == ["ash"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"columns": {"query": "term"}}, r'no column "term" \(found: "id", "query"\)'),
        ({"columns": {"query": "3"}}, 'no column "3"'),
        ({"columns": {"colour": "id"}}, "not a role"),
        ({"format": "yaml"}, "--format"),
        ({"delimiter": "::"}, "--delimiter"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"encoding": "hex"}, "--encoding"),
        ({"sheet": "1"}, "--sheet"),
    ],
)
def test_wrong_flags(read, flags, message):
    with pytest.raises(InputError, match=message):
        read("id,query\n1,oak\n", **flags)


def test_other_columns_are_carried_not_obeyed(read):
    (row,) = read('id,query,type,note,note,\n="007",oak,deep,a,b,\n').rows
    assert (row.id, row.options, row.priority) == ("007", None, None)
    assert json.loads(row.extra) == {"type": "deep", "note": "a", "note_5": "b"}


def test_named_columns_are_obeyed(read):
    got = read(
        'query,p,who,n,sites\noak,Background,acme,3.0,"www.b.org; a.com"\nash,,,,\n'
        "elm,urgent,,,\nyew,,,-1,\n",
        columns={"priority": "p", "tenant": "who", "num_results": "n", "include_domains": "sites"},
    )
    oak, ash, elm, yew = got.rows
    assert (oak.priority, oak.tenant, oak.extra) == ("bulk", "acme", None)
    assert oak.options == {"num_results": 3, "include_domains": ("a.com", "b.org")}
    assert (ash.priority, ash.tenant, ash.options, ash.problem) == (None, None, None, None)
    assert ':4: priority must be interactive, normal or bulk, not "urgent"' in elm.problem
    assert ":5: num_results must be" in yew.problem


@pytest.mark.parametrize(
    ("name", "value", "checked"),
    [
        ("num_results", 0, 0),
        ("country", " uk", "GB"),
        ("language", "pt_BR", "pt-br"),
        ("type", "", ""),
        ("exclude_domains", ["https://A.org/", "*.b.com"], ("a.org", "b.com")),
        ("include_domains", "['a.org', 'b.com']", ("a.org", "b.com")),
        ("include_domains", "www.linkedin.com/company/", ("linkedin.com/company",)),
        ("include_domains", "https://medium.com/@name", ("medium.com/@name",)),
        ("start_date", "2026/1/5", date(2026, 1, 5)),
        ("end_date", "2026-01-05T10:00:00Z", date(2026, 1, 5)),
    ],
)
def test_options_take_their_checked_form(name, value, checked):
    assert check_option(name, value) == checked


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("num_results", True),
        ("num_results", "1.000"),
        ("num_results", 2.5),
        ("country", "Germ"),
        ("language", "english"),
        ("include_domains", "me@a.org"),
        ("include_domains", 5),
        ("start_date", "01/02/2026"),
        ("start_date", "2026-02-30"),
        ("colour", "red"),
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(ValueError, match=name):
        check_option(name, value)


CELLS = st.text('ab é,;|\t"\n\\=', max_size=12)


@given(
    rows=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_comes_back(read, rows, delimiter, quoting):
    rows = [(f"{n:03}", f"q{query}q", f"n{note}") for n, (query, note) in enumerate(rows)]
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("id", "query", "note"), *rows])
    got = read(file.getvalue())
    assert [(row.id, row.query, json.loads(row.extra)["note"]) for row in got.rows] == rows


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("Keyword,Clicks,CTR\n", "\nRows Returned,2,of 15\nExported by,Jo,2026-01-02\n"),
        ("Keyword,Clicks,CTR\n", "Total (2 keywords),11,3.0\nAverage,5.5,1.5\n\nPage 1 of 1\n"),
        ("Keyword,Clicks,CTR\n,(count),(%)\n", ""),
        ("Search,Traffic,\nKeyword,Clicks,CTR\n", ""),
    ],
)
def test_a_header_of_two_rows_and_a_wide_footer_are_not_searched(read, above, below):
    assert read(f"{above}parking,9,2.0\nbus times,2,1.0\n{below}").queries == ["parking", "bus times"]


def test_a_first_row_with_words_for_figures_is_kept_and_pointed_out(read):
    got = read("Keyword,Clicks,CTR\nText,Number,Percent\nparking,9,2.0\nbus times,2,1.0\n")
    assert got.queries[0] == "Text" and "If it belongs to the header" in got.warnings


def test_subtotals_between_the_rows_are_left_out(read):
    content = "Region,Company,Sales\nNorth,Acme,1\nNorth Total,,1\nSouth,Borg,2\n,Subtotal,2\nWest,Subway,3\n"
    assert read(content, templates="{Company}").queries == ["Acme", "Borg", "Subway"]
