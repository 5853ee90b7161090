"""Workbooks as people lay them out."""

import io
import json
from pathlib import Path

import pytest
import xlsxwriter
from support.workbooks import workbook

from querymill.stages.errors import InputError

CASES = Path(__file__).parent.parent / "cases" / "inputs"


def merged(rows, *areas):
    return workbook(lambda book: [book["Plan"].merge_cells(area) for area in areas], Plan=rows)


def test_numbers_count_from_column_a(read):
    file = CASES / "margin.xlsx"
    got = read(file, header=False, templates="{2} {3}")
    assert got.queries[0] == "Acme Tools Leeds"
    assert json.loads(got.rows[0].cells)["column_2"] == "Acme Tools"
    got = read(file, header=False, columns={"query": "4"})
    assert got.queries[0] == "hardware" and "query from column 4" in got.description
    with pytest.raises(InputError, match="columns 2 to 4"):
        read(file, header=False, templates="{1}")


def test_a_merged_cell_fills_its_range(read):
    assert read(CASES / "merged.xlsx", templates="{Company} {City}").queries == [
        "Acme Tools Leeds",
        "Borg Foods Leeds",
        "Cato Print Leeds",
        "Dray Ltd Hull",
    ]


@pytest.mark.parametrize("margin", [[], [None]])
def test_merged_titles_headers_and_totals_are_no_rows(read, margin):
    rows = [
        ["Our leads"],
        ["Region", "Company", "City", None, "Sales"],
        [None, None, "Billing", "Shipping"],
        ["North", "Acme", "Leeds", None, 5],
        [None, "Borg", "Hull", "York", 6],
        [],
        ["Total", None, None, None, 11],
    ]
    areas = "A1:E1 A2:A3 B2:B3 C2:D2 E2:E3 A4:A6 C4:D4 A7:D7"
    areas = areas.translate(str.maketrans("ABCDE", "BCDEF")) if margin else areas
    content = merged([margin + row for row in rows], *areas.split())
    assert read(content, templates="{Company} {Region}").queries == ["Acme North", "Borg North"]
    assert read(content, templates="{Company} {Shipping}").queries == ["Acme Leeds", "Borg York"]


def test_a_formula_with_no_stored_value_names_its_cause(read):
    file, advice = CASES / "formulas.xlsx", "no stored value. Open the file in a spreadsheet and save it"
    for flags in (
        {"templates": "{Label}"},
        {"templates": "{Company} {Label?}"},
        {"columns": {"query": "Label"}},
        {"columns": {"query": "Company", "location": "Label"}},
    ):
        with pytest.raises(InputError, match=advice):
            read(file, **flags)
    got = read(file, templates="{Company}")
    assert got.queries == ["Acme Tools", "Borg Foods"] and advice in got.warnings
    with pytest.raises(InputError, match=advice):
        read(workbook(Plan=[["query"], ['="oak"']]))


def test_the_zero_that_stands_in_for_a_formulas_value_is_not_searched(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for n, row in enumerate([["Company", "City", "Stock"], ["Acme", "=A2", "=1-1"], ["Borg", "Hull"]]):
            sheet.write_row(n, 0, row)
        sheet.write_formula("C3", "=1+1", None, 2)
    assert read(file.getvalue(), templates="{Company} {City}").queries == [None, "Borg Hull"]
    assert read(file.getvalue(), templates="{Company} {Stock}").queries == ["Acme 0", "Borg 2"]


def test_a_totals_row_of_formulas_is_left_out(read):
    rows = [["Company", "Sales"], ["Acme", 5], ["Borg", 6], ["Total", "=SUM(B2:B3)"]]
    assert read(workbook(Plan=rows), templates="{Company}").queries == ["Acme", "Borg"]


def test_a_domain_is_taken_from_a_cells_link(read):
    assert read(CASES / "links.xlsx", templates="{Profile|domain}").queries == [
        "acme.example",
        "borg.example",
    ]


def test_an_empty_file_is_called_empty(read):
    with pytest.raises(InputError, match="is empty"):
        read(b"", "list.xlsx", templates="{Company}")


def test_an_excel_tables_totals_row_is_left_out_in_any_language(read):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        columns = [{"header": "Firma", "total_string": "Ergebnis"}, {"header": "Ort"}]
        table = {"columns": columns, "data": [["Acme", "Ulm"]], "total_row": True}
        book.add_worksheet().add_table("B2:C4", table)
    got = read(file.getvalue(), templates="{Firma}")
    assert got.queries == ["Acme"] and 'row 4: the totals row "Ergebnis"' in got.warnings
