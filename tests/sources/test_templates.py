"""Templates and --each."""

import json
from datetime import date, datetime, time

import pyarrow as pa
import pytest
from support.workbooks import workbook

from querymill.cli import flags
from querymill.config.settings import make_settings
from querymill.sources import open_source, search_reader
from querymill.stages.errors import InputError, UsageError
from querymill.stages.identity import row_hashes
from querymill.stages.options import check_option

FIRMS = "Company,City,Country\nAcme,Köln,Germany\nBolt,,UK\n"


def test_searches_come_by_row_then_combination_then_template(read):
    got = read(
        FIRMS, templates=["site={Company} {city}", "jobs={Company} jobs"], each={"device": "mobile,desktop"}
    )
    assert got.queries == ["Acme Köln", "Acme jobs"] * 2 + [None, "Bolt jobs"] * 2
    assert [(row.number, row.label, row.options["device"]) for row in got.rows[2:5]] == [
        (1, "site", "desktop"),
        (1, "jobs", "desktop"),
        (2, "site", "mobile"),
    ]
    assert got.rows[0].each == '{"device":"mobile"}'
    assert got.rows[0].cells == '{"Company":"Acme","City":"Köln","Country":"Germany"}'
    assert 'list.csv:3: the cell "city" is empty' in got.rows[4].problem
    assert got.warnings == ""


@pytest.mark.parametrize(
    ("template", "label", "query"),
    [
        ("site:a.org {x}", None, "site:a.org {y} 1+1"),
        ("{x} price=low", None, "{y} 1+1 price=low"),
        ("=price=low {x}", None, "price=low {y} 1+1"),
        ("cheap=price=low {x}", "cheap", "price=low {y} 1+1"),
        ("E=mc2 {x}", None, "E=mc2 {y} 1+1"),
        ('{{{x}}} "{ a.b:c }"', None, '{{y} 1+1} "d"'),
        ("{2}", None, "d"),
    ],
)
def test_a_template_is_only_text(read, template, label, query):
    (row,) = read("x,a.b:c\n{y}  1+1 ,d\n", templates=template, header=True).rows
    assert (row.label, row.query) == (label, query)


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("Prospects\nOwner:,Sales\nCompany,City\nAcme,Köln\nBolt,Leeds\n", "a.csv"),
        ("Company;Keyword;Question\nAcme;a;b\nBolt;c;d\n", "a.txt"),
        ("Company\nAcme\n\nBolt\n", "a.txt"),
        ('{"Company": "Acme"}\n{"n": 1, "Company": "Bolt"}\n', "a.jsonl"),
        (
            workbook(Notes=[["id", "query"], [1, "x"]], Firms=[["Q1"], ["Company"], ["Acme"], ["Bolt"]]),
            "a.xlsx",
        ),
        (pa.table({"City": ["a", "b"], "Company": ["Acme", "Bolt"]}), ""),
    ],
    ids=range(6),
)
def test_the_header_is_found_by_the_templates_columns(read, content, name):
    assert read(content, name, templates="{Company} jobs").queries == ["Acme jobs", "Bolt jobs"]


@pytest.mark.parametrize("content", ["oak\nash\n", "Keyword\noak\nash\n", ["oak", "ash"]])
@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_the_only_column_is_also_called_query(read, content, name):
    assert read(content, name, templates="{query} care").queries == ["oak care", "ash care"]


def test_a_sheets_cells_go_in_as_shown_and_are_kept_with_their_types(read):
    cells = ["007", 94110.0, 1.5, True, date(2026, 1, 5), datetime(2026, 1, 5, 9, 30), time(9, 30)]
    (row,) = read(workbook(Plan=[list("abcdefg"), cells]), templates="{a} {b} {c} {d} {e}").rows
    assert row.query == "007 94110 1.5 TRUE 2026-01-05"
    assert row.cells == (
        '{"a":"007","b":94110,"c":1.5,"d":true,"e":"2026-01-05","f":"2026-01-05T09:30:00","g":"09:30:00"}'
    )
    assert json.loads(row.cell_types) == {"e": "date", "f": "datetime", "g": "time"}


def test_a_cells_format_decides_its_text_but_not_its_value(read):
    values = [0.125, 2.5, 1234567, 19.9, 7, date(2026, 3, 5), date(2026, 3, 5)]
    codes = ["0%", "0.00", "#,##0", '"$"0.00_);[Red]0', "000", "[$-409]mmmm\\ yyyy;@", "d/m/yy"]

    def style(book):
        for cell, code in zip(book["Plan"][2], codes, strict=True):
            cell.number_format = code

    (row,) = read(
        workbook(style, Plan=[list("abcdefg"), values]), templates="{a} {b} {c} {d} {e} {f} {g}"
    ).rows
    assert row.query == "13% 2.50 1,234,567 $19.90 007 March 2026 5/3/26"
    assert list(json.loads(row.cells).values())[:5] == [*values[:4], "007"]


def test_a_name_that_may_be_meant_as_words_is_pointed_out(read):
    assert '--query "=price=low {City}"' in read(FIRMS, templates="price=low {City}").warnings
    assert read(FIRMS, templates="jobs=site:a.org {City}").warnings == ""


def test_a_plain_lists_cells_are_json_whatever_they_hold(read):
    lines = ["oak", '"a phrase"', "c:\\dir", " größe", "a\x1bb"]
    rows = read("\n\n".join(lines), "a.txt").rows
    assert [(row.number, json.loads(row.cells)) for row in rows] == [
        (n, {"query": line}) for n, line in enumerate(lines, 1)
    ]


def test_a_templates_option_wins_over_the_rows_and_a_flag_keeps_it(read):
    configured = {"local": {"template": "{Company}"}, "us": {"template": "{City}", "country": "USA"}}
    got = read(FIRMS, configured=configured, templates="us={Company} inc", columns={"country": "Country"})
    assert [(row.query, row.options["country"]) for row in got.rows] == [
        ("Acme", "DE"),
        ("Acme inc", "US"),
        ("Bolt", "GB"),
        ("Bolt inc", "US"),
    ]


def test_each_multiplies_and_keeps_a_place_whole():
    each = ["location=Austin, Texas", "location=Lyon", "country=UK,GB", "country=Korea, Republic of"]
    with open_source(["oak"], **flags.as_keywords({"each": each})) as source:
        assert [tuple(json.loads(row.each).values()) for row in source] == [
            (place, country) for place in ("Austin, Texas", "Lyon") for country in ("GB", "KR")
        ]


def test_a_row_that_cannot_be_split_fails_each_of_its_searches(read):
    got = read(FIRMS + "a,b,c,d\n", templates=["{Company}", "{Country}"])
    assert [(row.number, row.label) for row in got.rows if row.problem] == [(3, "q1"), (3, "q2")]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"templates": "{Firm}"}, r'no column "Firm" \(found: "Company", "City", "Country"\)'),
        ({"templates": "{Company.__class__}"}, "no column"),
        ({"templates": "{Company"}, "stray"),
        ({"templates": "Company"}, "names no column"),
        ({"templates": "Site={Company}"}, "lower case"),
        ({"templates": ["a={City}", "a={Company}"]}, "two templates"),
        ({"templates": "{City}", "columns": {"query": "Company"}}, "both say"),
        ({"configured": {"a": {"country": "DE"}}}, "needs a template"),
        ({"configured": {"a": {"template": "{City}", "colour": "red"}}}, "not a search option"),
        (
            {"configured": {"a": {"template": "{City}", "country": "DE"}}, "each": {"country": "FR"}},
            "both set",
        ),
        ({"columns": {"country": "Country"}, "each": {"country": "FR"}}, "both set"),
        ({"each": {"country": "Narnia"}}, "Narnia"),
        ({"each": {"location": ""}}, "missing"),
        ({"each": {"num_results": range(200), "location": list(map(str, range(200)))}}, "limit"),
    ],
)
def test_what_is_wrong_or_contradictory_is_refused(read, given, message):
    with pytest.raises(InputError, match=message):
        read(FIRMS, **given)


@pytest.mark.parametrize(
    "given",
    [{"columns": ["query=A", "query=B"]}, {"each": ["country=DE"], "country": "FR"}, {"each": ["DE"]}],
)
def test_contradictory_flags_are_refused(given):
    with pytest.raises(UsageError):
        make_settings(**flags.as_keywords(given))


def test_identity_covers_label_and_each_but_no_order(read):
    def numbers(content, templates, **each):
        return {row_hashes([row]) for row in read(content, templates=templates, each=each).rows}

    first = numbers("x\noak\nash\n", ["a={x}", "b={x}"], country=["DE", "FR"], device="mobile")
    assert len(first) == 8
    assert first == numbers("x\nash\noak\n", ["b={x}", "a={x}"], device="mobile", country=["FR", "Germany"])


def test_countries_go_by_name():
    names = {"Germany": "DE", "USA": "US", "U.K.": "GB", "south korea": "KR", "deu": "DE", "Österreich": "AT"}
    names |= {"The Netherlands": "NL", "Côte d'Ivoire": "CI", "Trinidad & Tobago": "TT", "Niger": "NE"}
    assert {name: check_option("country", name) for name in names} == names


def test_items_read_one_at_a_time_take_templates():
    read = search_reader(templates=["a={x} 1", "b={x} 2"])
    assert [row.query for row in read({"x": "oak"})] == ["oak 1", "oak 2"]
    assert 'no column "x"' in read({"y": "oak"})[0].problem


@pytest.mark.parametrize(
    ("template", "queries"),
    [
        ("{Company} {City?} jobs", ["Acme Köln jobs", "Bolt jobs"]),
        ('"{ City ? }" {Company}', ['"Köln" Acme', "Bolt"]),
        ("{City?}", ["Köln", None]),
        ("site:{Site|domain} jobs", ["site:acme.example jobs", None]),
        ("{Company} site:{Site|domain?}", ["Acme site:acme.example", "Bolt"]),
        ("{Company} {Site? | domain}", ["Acme acme.example", "Bolt"]),
    ],
)
def test_optional_cells_and_domains(read, template, queries):
    content = "Company,City,Site\nAcme,Köln,https://www.Acme.example/about?a=1\nBolt,,\n"
    assert read(content, templates=template).queries == queries


def test_a_domain_needs_a_url(read):
    got = read("Site\nacme.example\nnone yet\n", templates="{Site|domain}")
    assert got.queries == ["acme.example", None] and "is not a URL or a domain" in got.rows[1].problem
    with pytest.raises(InputError, match=r"only \|domain"):
        read(FIRMS, templates="{Company|upper}")
