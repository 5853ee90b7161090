"""A workbook comes back as itself, whichever program wrote it."""

import os
import re
import shutil
import subprocess
from datetime import date, datetime
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pytest
import xlsxwriter
from support.command import querymill as command
from support.workbooks import workbook

import querymill
from querymill.runs.export import Export
from querymill.sinks.export import xlsx
from querymill.sinks.export.listing import AddedColumns

pytestmark = pytest.mark.filterwarnings("ignore:Sparkline")  # which openpyxl cannot read

NEW = ["status", "error", "url_1", "title_1", "snippet_1"]
SHEET = "xl/worksheets/sheet2.xml"


def leads(path="leads.xlsx"):
    """A title, a margin, a table with a gap and totals, formulas, a link, a chart and another sheet."""
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write("A1", "Read me")
        sheet = book.add_worksheet("Leads")
        money, boxed = (
            book.add_format({"num_format": "€#,##0.00", "border": 1}),
            book.add_format({"border": 1}),
        )
        header = book.add_format({"bold": True, "bg_color": "#203864", "font_color": "white"})
        sheet.merge_range("B1:L1", "Our leads", book.add_format({"font_size": 16}))
        columns = [
            {"header": name, "header_format": header} for name in ("Company", "Status", "Sales", "Twice")
        ]
        columns[0]["total_string"], columns[2]["total_function"], columns[2]["total_value"] = (
            "Total",
            "sum",
            6,
        )
        sheet.add_table("B3:E8", {"columns": columns, "total_row": True})
        for row, (name, sales) in {4: ("Acme", 1), 6: ("Borg refused", 2), 7: ("Cato <&>", 3)}.items():
            sheet.write(f"B{row}", name, boxed)
            sheet.write(f"D{row}", sales, money)
            sheet.write_formula(f"E{row}", f"=2*D{row}", money, 2 * sales)
        sheet.write_url("C4", "https://crm.example/1#top", string="Open")
        sheet.write_blank("G4", None, boxed)
        sheet.set_column("F:XFD", None, None, {"hidden": True})
        sheet.insert_textbox("B11", "A note")
        sheet.add_sparkline("B10", {"range": "Leads!D4:D7"})
        sheet.data_validation("C4:C7", {"validate": "list", "source": ["Open", "Won"]})
        (chart := book.add_chart({"type": "bar"})).add_series({"values": "=Leads!$D$4:$D$7"})
        sheet.insert_chart("B20", chart)
    return path


def exported(file, *more, name="found.xlsx", **job):
    querymill.run(file, "out", providers="exa", **{"templates": "{Company}"} | job)
    ran = command("export", "out", "-o", name, *more)
    assert ran.code == 0, ran.err
    return openpyxl.load_workbook(name, data_only=True), ran.err


def saved(rows, change=lambda sheet: None):
    Path("list.xlsx").write_bytes(workbook(lambda book: change(book["Plan"]), Plan=rows))
    return "list.xlsx"


def parts(path):
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, change):
    old = parts(path)
    with ZipFile(path, "w") as archive:
        for name, content in old.items():
            archive.writestr(name, change(name, content))


def values(sheet, area):
    return [[cell.value for cell in row] for row in sheet[area]]


def test_the_new_columns_stand_beside_their_rows_and_nothing_else_changes(web):
    book, said = exported(leads())
    sheet = book["Leads"]
    assert values(sheet, "F3:J3") == [["status_", *NEW[1:]]] and '"status_"' in said
    assert [row[0] for row in values(sheet, "F4:F8")] == ["ok", None, "failed", "ok", None]
    assert values(sheet, "I7:J7") == [["Cato <&> 1", "=snippet 1"]] and sheet["J7"].data_type == "s"
    assert values(sheet, "B4:E4") == [["Acme", "Open", 1, 2]] and sheet["D8"].value == 6
    assert sheet["H4"].hyperlink.target == sheet["H4"].value == f"{web.origin}/1" and sheet["H4"].font.u
    assert sheet["C4"].hyperlink.target == "https://crm.example/1"
    assert sheet["H3"].style_id == sheet["E3"].style_id
    assert (sheet["I4"].border.left.style, sheet["I4"].number_format) == ("thin", "General")
    assert sheet["F6"].fill.fgColor.rgb == "FFFFF2CC" != sheet["F7"].fill.fgColor.rgb
    [table] = sheet.tables.values()
    assert (table.ref, table.autoFilter.ref) == ("B3:J8", "B3:J7")
    assert table.column_names == values(sheet, "B3:J3")[0]
    assert not sheet.column_dimensions["H"].hidden and sheet.column_dimensions["K"].hidden
    before, after = parts("leads.xlsx"), parts("found.xlsx")
    assert {name for name in before | after if before[name] != after[name]} == {
        SHEET,
        "xl/worksheets/_rels/sheet2.xml.rels",
        "xl/styles.xml",
        "xl/tables/table1.xml",
    }
    own = re.findall(rb'<c r="[B-E]\d+".*?(?:/>|</c>)', before[SHEET])
    assert len(own) == 20 and all(cell in after[SHEET] for cell in own) and b"sparkline" in after[SHEET]


def test_libreoffice_opens_it_and_its_own_files_come_back_too(web, tmp_path):
    if not (shutil.which("soffice") or os.environ.get("CI")):
        pytest.skip("needs LibreOffice")
    exported(leads())
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    converting = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", "again", "found.xlsx"]
    subprocess.run(converting, check=True, capture_output=True, timeout=120)
    book, _ = exported("again/found.xlsx", templates="second={Company} {url_1|domain?}")
    sheet = book["Leads"]
    assert values(sheet, "J3:K3") == [["snippet_1", "second_status"]] and sheet["H4"].hyperlink
    assert sheet["N7"].value == "Cato <&> 127.0.0.1 1" and sheet["M7"].hyperlink


def test_a_filter_takes_the_columns_in_and_an_export_can_be_run_again(web):
    def filtered(sheet):
        sheet.auto_filter.ref = "A1:B3"

    book, _ = exported(saved([["Company", "City"], ["Acme", "Hull"], ["Borg", "York"]], filtered))
    assert book.active.auto_filter.ref == "A1:G3" and b"!$A$1:$G$3" in parts("found.xlsx")["xl/workbook.xml"]
    book, _ = exported("found.xlsx", name="again.xlsx")
    assert values(book.active, "C1:L1") == [NEW + [f"{name}_" for name in NEW]]
    assert book.active["E2"].hyperlink.target == book.active["J2"].hyperlink.target == f"{web.origin}/1"


def test_a_filter_on_whole_columns_a_dark_row_and_a_link_on_an_emptied_cell(web):
    def styled(sheet):
        sheet.auto_filter.ref = "A:A"
        sheet["A2"].font = openpyxl.styles.Font(color="FFFFFFFF")
        sheet["A2"].fill = openpyxl.styles.PatternFill("solid", fgColor="FF000000")
        sheet["B2"].hyperlink = "https://old.example/"
        sheet["B2"].value = None

    sheet = exported(saved([["Company"], ["Acme"]], styled))[0].active
    assert sheet.auto_filter.ref == "A1:F1048576"
    assert (sheet["B2"].value, sheet["B2"].font.color.rgb, sheet["B2"].hyperlink) == ("ok", "FFFFFFFF", None)


@pytest.mark.parametrize(("note_at", "first"), [("D2", "E"), ("I2", "C"), ("I5", "C"), ("D5", "C")])
def test_what_stands_right_of_the_table_is_not_written_over(web, note_at, first):
    def noted(sheet):
        sheet[note_at] = "Note: call first"

    rows = [["Company", "City"], ["Acme", "Hull"], ["Borg", "York"]]
    querymill.run(saved(rows, noted), "out", providers="exa", templates="{Company}")
    querymill.export("out", "found.xlsx")
    sheet = openpyxl.load_workbook("found.xlsx").active
    assert sheet[note_at].value == "Note: call first"
    assert querymill.export("out")["status"].to_pylist() == ["ok", "ok"]
    assert (sheet[f"{first}1"].value, sheet[f"{first}3"].value) == ("status", "ok")


def test_a_sheet_with_no_header_and_a_chart_in_the_way(web):
    def charted(sheet):
        sheet.add_chart(openpyxl.chart.BarChart(), "D1")

    book, said = exported(saved([[None, "Acme"], [None, "Borg"]], charted), templates="{2}", header=False)
    assert values(book.active, "B1:C2") == [["Acme", "ok"], ["Borg", "ok"]]
    assert "C to G, are status, error, url_1" in said and "Drag it aside" in said


def test_xml_with_prefixes_and_without_cell_references(web):
    def unusual(name, content):
        if "worksheets/" not in name:
            return content
        content = re.sub(rb' r="\w+"', b"", content).replace(b"xmlns=", b"xmlns:x=")
        return re.sub(rb"<(/?)(?=\w)", rb"<\1x:", content)

    rewrite(file := saved([["Company", "City"], ["Acme", "Hull"]]), unusual)
    book, _ = exported(file)
    assert (
        values(book.active, "B1:C2") == [["City", "status"], ["Hull", "ok"]] and book.active["E2"].hyperlink
    )


@pytest.mark.parametrize("more", [[], ["--plain"]])
def test_added_values_keep_their_types_and_only_web_addresses_become_links(web, monkeypatch, more):
    found = [12, 1.5, True, date(2004, 5, 19), "bell\x07 _x0041_", "file:///etc/passwd", "https://a.org/a b"]
    kinds = ["integer", "real", "boolean", "date", "text", "url", "url"]
    added = AddedColumns(dict(zip("abcdefg", kinds, strict=True)), lambda *_: (found, True))
    monkeypatch.setattr(Export, "_added", lambda *_: [added])
    monkeypatch.setattr(xlsx, "MAX_LINKS", 1)
    book, said = exported(saved([["Company"], ["Acme"]]), *more)
    sheet = book.active
    assert values(sheet, "B2:E2") == [[12, 1.5, True, datetime(2004, 5, 19)]]
    assert sheet["F2"].value.startswith("bell_x0007_ ") and sheet["H2"].value == found[-1]
    assert [cell.hyperlink.target for cell in sheet[2] if cell.hyperlink] == ["https://a.org/a%20b"]
    assert sheet["B2"].fill.fgColor.rgb == "FFFFF2CC" and "the last 1 URLs are plain text" in said


@pytest.mark.parametrize(("more", "job"), [(["--plain"], {}), ([], {"each": {"country": ["DE", "FR"]}})])
def test_a_fresh_sheet_keeps_links_and_number_formats(web, more, job):
    book, _ = exported(leads(), *more, **job)
    assert book.sheetnames == ["Results"] and book.active.max_row == (7 if job else 4)
    _, link, sales, twice = book.active[2][:4]
    assert (link.value, link.hyperlink.target, link.hyperlink.location) == (
        "Open",
        "https://crm.example/1",
        "top",
    )
    assert (sales.value, sales.number_format, twice.value) == (1, "€#,##0.00", 2)


def test_the_copy_follows_the_folders_latest_list(web):
    exported(saved([["Company"], ["Acme"]]))
    book, _ = exported(saved([["Leads"], [], ["Company"], ["Borg"], ["Acme"]]))
    assert values(book.active, "E4:E5") == [["Borg 1"], ["Acme 1"]]
    Path("list.xlsx").unlink()
    querymill.export("out", "later.xlsx")
    assert parts("later.xlsx") == parts("found.xlsx")
    book, _ = exported([{"Company": "Acme"}])
    assert book.sheetnames == ["Results"] and not Path("out/origin/workbook.xlsx").exists()


def test_a_damaged_copy_gives_a_fresh_sheet(web):
    exported(saved([["Company"], ["Acme"]]))
    Path("out/origin/workbook.xlsx").write_bytes(b"PK cut short")
    ran = command("export", "out", "-o", "found.xlsx")
    assert ran.code == 0 and "fresh sheet" in ran.err
    assert values(openpyxl.load_workbook("found.xlsx").active, "A2:B2") == [["Acme", "ok"]]


def test_a_workbook_with_macros_comes_back_only_as_one(web):
    usual, macros = (
        b"openxmlformats-officedocument.spreadsheetml.sheet.main",
        b"ms-excel.sheet.macroEnabled.main",
    )
    rewrite(file := saved([["Company"], ["Acme"]]), lambda _, content: content.replace(usual, macros))
    book, said = exported(file)
    assert book.sheetnames == ["Results"] and ".xlsm" in said
    assert exported(file, name="found.xlsm")[0].sheetnames == ["Plan"]
