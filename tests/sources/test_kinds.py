"""Files in the shapes that tools and data sets give them, and what may be left out of one."""

import io
import json
import zipfile

import pandas as pd
import pyarrow as pa
import pytest
from support.workbooks import workbook

from querymill.sources import open_source
from querymill.stages.errors import InputError

TRENDS = 'Kategorie: Alle Kategorien\n"baum: (01.02.26 bis 01.03.26, Österreich)"\n\n'
SHAPES = {
    "trends": TRENDS + 'TOP\noak care,100\n\nZUNEHMEND\nash,Ausreißer\nelm,"+1,200%"\n',
    "trends rising": TRENDS + "RISING\noak care,Breakout\nash,Breakout\nelm,+50%\n",
    "trends breakout": TRENDS + "RISING\noak care,Breakout\nash,+90%\nelm,+50%\n",
    "ahrefs": "#\tKeyword\tCountry\tKD\tParent Keyword\n"
    "1\toak care\tus\t3\toak\n2\tash\tus\t\tash\n3\telm\tus\t9\t\n",
    "semrush": "Keyword;Intent;Volume;Trend\noak care;Commercial;90;[1,2]\nash;Commercial;9;[1]\nelm;;1;[]\n",
    "ads": "Search terms report\nAll time\nSearch term,Match type,Clicks\noak care,Broad,1\nash,Exact,2\n"
    "elm,Broad,3\nTotal: Search terms, --,6\nTotal: Account, --,9\n",
    "durations": "query,n,time\noak care,1,1m 10s\nash,2,40s\nelm,3,2m 1s\n,6,1m 02s\n",
    "footer": "query,n\noak care,1\nash,2\nelm,3\n\nApplied filters: none\n\nExported:,2026-01-05\n",
    "counts": "query,n,m\noak care,1,1\nash,2,1\nelm,3,1\n\nRecords returned,3,\nSampled,yes,\n,6,3\n",
    "titled second table": "query,n\noak care,1\nash,2\nelm,3\n\nBy day\n"
    "Day,Users\n2026-01-05,3\n2026-01-06,4\n",
    "wider second table": "query,n\noak care,1\nash,2\nelm,3\n\nPage,Views,Exits\nhome page,3,1\n",
    "lists": 'oak care\t"[""a"", ""b""]"\nash\t[\'c\']\nelm\t[]\n',
    "covid": '<topics>\n<topic number="1"><query>oak care</query><question>a?</question></topic>'
    '<topic number="2"><query>ash</query><sub n="1">a</sub><sub n="2">b</sub></topic>'
    '<topic number="3"><query>elm</query></topic></topics>',
    "texts": '<?xml version="1.0" encoding="ISO-8859-1"?>\n'
    '<l><q id="1">oak\n care</q><q>ash</q><q>elm</q></l>',
    "titles": "<t>"
    + "".join(
        f"<topic><number>{n}</number><title>{q}</title><description>a b</description></topic>"
        for n, q in enumerate(["oak care", "ash", "elm"])
    )
    + "</t>",
    "tipster": "".join(
        f"<top>\n<head> Tipster\n<num> Number: 05{n}\n<title> Topic: {q}\n\n"
        "<desc> Description:\nA < b\n</top>\n"
        for n, q in enumerate(["oak\ncare", "ash", "elm"])
    ),
    "beir": "".join(
        json.dumps({"_id": q, "text": q, "metadata": {"query": "x"}}) + "\n"
        for q in ["oak care", "ash", "elm"]
    ),
    "qa": json.dumps([{"question": q, "ctxs": [{"question": "x"}]} for q in ["oak care", "ash", "elm"]]),
}


@pytest.mark.parametrize("name", ["list.csv", "list.txt"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_same_list_as_tools_write_it(read, shape, name):
    assert read(SHAPES[shape], name).queries == ["oak care", "ash", "elm"]


def test_a_topic_keeps_its_other_fields_and_its_ampersands(read):
    (row,) = read("<top>\n<num> Number: 007 </num>\n<title> AT&T &amp; co\n<desc> Description:\nWho?\n").rows
    assert (row.id, row.query, row.extra) == ("007", "AT&T & co", '{"desc":"Who?"}')


@pytest.mark.parametrize(
    ("content", "queries"),
    [
        ("query,n\noak,1\nash,2\n\nNike,Unknown\nelm,3\n", ["oak", "ash", "Nike", "elm"]),
        ("query,n\noak,1\nash,2\n\nReport Builder\nelm,3\n", ["oak", "ash", "Report Builder", "elm"]),
        ("query,n,m\noak,1,1\nash,2,1\n\nelm,3\nTotal,6,2\n", ["oak", "ash", "elm"]),
        ("query,city,n\nShell,London,1\nTotal,Paris,2\n", ["Shell", "Total"]),
        (
            "query,a,b\noak,x y,z\nash,x,y z\n\nNew York,Big Apple\nelm,x,z\n",
            ["oak", "ash", "New York", "elm"],
        ),
        ("<div> or <span>\n<b> tag\n", ["<div> or <span>", "<b> tag"]),
    ],
)
def test_no_row_is_left_out_without_clear_evidence(read, content, queries):
    assert read(content).queries == queries


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "query,n\noak,1\nash,2\n\nPage,n\n" + "some page,1\n" * 9,
            'list.csv:5: a second table .* "Page, n"',
        ),
        ("query,n\noak,1\n" + "paris, texas,2\n" * 20, "20 of 21 rows fail"),
        ("n,note\n1,a b\n2,c d\n" + "3,\n" * 20, "20 of 22 rows fail"),
        ('[{"title": "a b", "turn": [{"utterance": "c"}]}]', r"nests its rows.*turn\[\].utterance"),
        ('[{"title": "a b", "turn": [{"n": 1, "says": "c d"}]}]', r"at turn\[\].says"),
        ('{"text": "a b", "qas": [{"question": "c"}]}\n' * 2, r"qas\[\].question"),
        ("<a><b><c>x y</c><d>z w</d></b></a>", '"c", "d"'),
        ("<a>\n<q>x & y</q></a>", "XML is broken .*line 2"),
        ("<a><b>" * 1000, "nested"),
        ('<?xml version="1.0"?><l><q>oak</q><q>cut sh', "XML is broken"),
    ],
    ids=range(10),
)
def test_a_guess_that_would_lose_much_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_column_without_a_known_name_is_announced(read):
    got = read("id,market,volume\na1,Berlin,1200\na2,Lyon,880\n")
    assert '"market" is a guess at the queries. It starts with "Berlin", "Lyon"' in got.warnings
    assert "guess" not in read("id,user_query,volume\na1,Berlin,1200\n").warnings


def test_rows_that_differ_only_in_an_unnamed_option_are_pointed_out(read):
    content = "query,Location,Device\noak,Austin,mobile\nash,Lyon,tablet\nOak,Lyon,mobile\n"
    warnings = read(content).warnings
    assert "--column location=Location" in warnings
    assert "Device" not in warnings
    assert read(content, columns={"location": "Location"}).warnings == ""
    assert read(content, templates="{query} {Location}").warnings == ""


def test_a_long_string_that_many_cells_share_is_refused_before_it_is_loaded(read):
    rows = "".join(f'<row r="{n}"><c r="A{n}" t="s"><v>0</v></c></row>' for n in range(1, 5000))
    parts = {
        "xl/worksheets/sheet1.xml": f"<worksheet><sheetData>{rows}</sheetData></worksheet>",
        "xl/sharedStrings.xml": f"<sst><si><t>{'x' * 32_000}</t></si></sst>",
    }
    with (
        zipfile.ZipFile(io.BytesIO(workbook(Plan=[]))) as book,
        zipfile.ZipFile(file := io.BytesIO(), "w") as copy,
    ):
        for name, data in ({name: book.read(name) for name in book.namelist()} | parts).items():
            copy.writestr(name, data)
    with pytest.raises(InputError, match="repeats long texts"):
        read(file.getvalue())


def test_a_named_index_is_a_column_and_no_other(read):
    frame = pd.DataFrame({"query": ["oak", "ash"]}, index=[9, 5])
    frame.to_parquet(file := io.BytesIO())
    assert [row.extra for source in (frame, file.getvalue()) for row in read(source).rows] == [None] * 4
    assert read(frame.reset_index(drop=True).rename_axis("id")).ids == ["0", "1"]
    assert read(frame.assign(n=1).set_index("query")).queries == ["oak", "ash"]


def test_a_lazy_frame_is_collected(read):
    class Lazy:
        def collect_schema(self): ...

        def collect(self):
            return pa.table({"query": ["oak"]})

    assert read(Lazy()).queries == ["oak"]


def test_few_large_rows_are_looked_at_ahead():
    class Counted(list):
        taken = 0

        def __iter__(self):
            for self.taken in range(1000):
                yield {"query": "oak", "page": "x" * 1_000_000}

    with open_source(items := Counted()):
        assert items.taken < 10
