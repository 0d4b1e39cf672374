"""Workbooks, with cells typed as a spreadsheet types them."""

import csv
import re
from datetime import date, datetime, time

import pytest
import xlsxwriter

from behrt.errors import InputError
from behrt.sources.code_tables import read_code_map
from tests.sources import TABLES, read_source


def convert_cell(column, text):
    if re.match(r"\d{4}-\d\d-\d\d", text):
        return datetime.fromisoformat(text)
    if column in ("value", "bmi", "birth_date") and text:
        return float(text)
    return {"true": True, "false": False}.get(text, text)


def load_sheets():
    sheets = {}
    for name in ("patients", "visits", "events"):
        header, *rows = csv.reader((TABLES / f"{name}.csv").read_text().splitlines())
        sheets[name] = [header, *([*map(convert_cell, header, row)] for row in rows)]
    return sheets


def write_workbook(path, sheets):
    """Write each sheet's rows below a title, so that the header is in row 3."""
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as workbook:
        workbook.add_worksheet("Empty")
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            sheet.write(1, 1, "Export")
            for index, row in enumerate(rows, start=2):
                sheet.write_row(index, 1, row)
    return path


def test_workbook_for_each_table_reads_as_the_csv_files(tmp_path):
    sheets = load_sheets()
    for row in sheets["events"][1:]:
        row[0] = int(row[0])
    for name, rows in sheets.items():
        write_workbook(tmp_path / f"{name}.xlsx", {"Sheet1": rows})
    (tmp_path / "layout.toml").write_text('decimal = ","')
    assert read_source(tmp_path) == read_source(TABLES)


def test_workbook_with_a_sheet_for_each_table_reads_as_the_csv_files(tmp_path):
    assert read_source(write_workbook(tmp_path / "all.xlsx", load_sheets())) == read_source(TABLES)


def test_icd_code_in_a_number_cell_stops(tmp_path):
    sheets = load_sheets()
    sheets["events"][6][3] = 389
    with pytest.raises(InputError, match=r"all.xlsx, row 9: code: stored as a number"):
        read_source(write_workbook(tmp_path / "all.xlsx", sheets))


def test_date_cell_among_timed_cells_is_a_date(tmp_path):
    sheets = load_sheets()
    sheets["events"][4][7] = date(2026, 1, 14)
    journey = read_source(write_workbook(tmp_path / "all.xlsx", sheets)).journeys["001"]
    assert journey.visits[0].labs[0].time == date(2026, 1, 14)


def test_time_cell_with_no_date_is_rejected(tmp_path):
    sheets = load_sheets()
    sheets["events"][4][7] = time(11, 5)
    with pytest.raises(InputError, match=r"all.xlsx, row 7: time: .*real date"):
        read_source(write_workbook(tmp_path / "all.xlsx", sheets))


@pytest.mark.parametrize(("error", "expected_code"), [("#DIV/0!", "x=#ERROR"), ("#N/A", "x")])
def test_failed_formula_is_not_an_empty_value(tmp_path, error, expected_code):
    sheets = load_sheets()
    sheets["events"][4][3] = "x"
    for name in ("patients", "visits"):
        write_workbook(tmp_path / f"{name}.xlsx", {name: sheets[name]})
    with xlsxwriter.Workbook(
        tmp_path / "events.xlsx", {"default_date_format": "d/m/y"}
    ) as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate(sheets["events"], start=2):
            sheet.write_row(index, 1, row)
        sheet.write_formula(6, 6, "=A1", None, error)
    assert read_source(tmp_path).journeys["001"].visits[0].labs[0].code == expected_code


def test_second_sheet_of_a_table_stops(tmp_path):
    sheets = load_sheets()
    with pytest.raises(InputError, match=r"all.xlsx: 2 sheets have the columns"):
        read_source(write_workbook(tmp_path / "all.xlsx", sheets | {"more": sheets["events"]}))


def test_corrupt_workbook_stops(tmp_path):
    (path := tmp_path / "all.xlsx").write_text("patient_id\n")
    with pytest.raises(InputError, match=r"all.xlsx: the workbook is corrupt"):
        read_source(path)


def test_code_map_is_read_from_a_workbook(tmp_path):
    rows = [["system", "code", "to_system", "to_code"], ["snomed", 91302008, "icd9cm", "0389"]]
    path = write_workbook(tmp_path / "map.xlsx", {"map": rows})
    assert read_code_map(path) == {"snomed:91302008": "icd9cm:0389"}
