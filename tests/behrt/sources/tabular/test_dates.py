"""Dates and times, as databases and locales write them."""

import pytest

from behrt.errors import InputError
from behrt.sources.layout import Layout
from behrt.sources.tabular.table import Table, TableContext


def normalize_times(directory, texts, **layout_fields):
    path = directory / "times.csv"
    path.write_text("patient_id|time\n" + "".join(f"1|{text}\n" for text in texts))
    context = TableContext(Layout(**layout_fields), directory, [], [])
    table = Table([path], ("patient_id", "time"), (), context)
    table.normalize_dates("time")
    return table.frame.select(table.parse_time("time").alias("time")).collect()["time"].to_list()


@pytest.mark.parametrize(
    ("text", "expected_time"),
    [
        ("13-JAN-2026 09.30.00.000000 PM", "2026-01-13T21:30:00.000000"),
        ("13-JAN-2026 12.30.00.000000000 AM -05:00", "2026-01-13T00:30:00.000000000-05:00"),
        ("13-JAN-2026 09.30.00,5 AM AMERICA/NEW_YORK", "2026-01-13T09:30:00.5-05:00"),
        ("2026-01-13-09.30.00.000000", "2026-01-13T09:30:00.000000"),
        ("Jan 13 2026  9:30:00:250PM", "2026-01-13T21:30:00.250"),
        ("13JAN2026:09:30:00", "2026-01-13T09:30:00"),
        ("13.01.2026 9.30", "2026-01-13T09:30"),
        ("202601130930", "2026-01-13T09:30"),
        ("20260113093015-0500", "2026-01-13T09:30:15-05:00"),
        ("1/13/2026 12:05 p.m.", "2026-01-13T12:05"),
        ("2026-07-13 09:30:00 America/New_York", "2026-07-13T09:30:00-04:00"),
        ("2026-07-13 09:30:00 America/Chicago", "2026-07-13T09:30:00-05:00"),
        ("2026-11-01 01:30 US/Eastern", "2026-11-01T01:30-05:00"),
        ("2026-03-08 02:30 US/Eastern", "2026-03-08T02:30-05:00"),
        ("2026-07-13T09:30+02:00[Europe/Paris]", "2026-07-13T09:30+02:00"),
        ("2026-07-13 09:30 CEST", "2026-07-13T09:30+02:00"),
        ("2026-07-13 09:30 GMT+5:30", "2026-07-13T09:30+05:30"),
        ("2026-07-13 09:30 UTC", "2026-07-13T09:30Z"),
        ("now", "now"),
        ("31/02/2026", "31/02/2026"),
    ],
)
def test_time_is_converted_to_iso(tmp_path, text, expected_time):
    assert normalize_times(tmp_path, [text]) == [expected_time]


@pytest.mark.parametrize(
    ("text", "expected_date"),
    [
        ("12/31/9999", "9999-12-31"),
        ("31-DEC-4712", "4712-12-31"),
        ("1/1/0001 12:00:00 AM", "0001-01-01"),
        ("1753-01-01 00:00:00.000", "1753-01-01"),
        ("30.12.1899", "1899-12-30"),
        ("9999-12-31 23:59:59", "9999-12-31"),
        ("9999-12-31 23:59:59 Europe/London", "9999-12-31"),
        ("0000-00-00 00:00:00", None),
        ("00/00/00", None),
        ("infinity", None),
    ],
)
def test_placeholder_is_passed_on_and_changes_no_other_date(tmp_path, text, expected_date):
    placeholder, time = normalize_times(tmp_path, [text, "13/01/2026 00:00"])
    assert (placeholder and placeholder[:10], time) == (expected_date, "2026-01-13")


@pytest.mark.parametrize("zone", ["CST", "IST", "BST", "Europe/Springfield"])
def test_ambiguous_time_zone_stops(tmp_path, zone):
    with pytest.raises(InputError, match=r"times.csv, row 3: time: .*\[time_zones\]"):
        normalize_times(tmp_path, ["2026-01-13 09:30 UTC", f"2026-01-13 09:30 {zone}"])


def test_layout_resolves_ambiguous_time_zones(tmp_path):
    texts = ["2026-01-13 09:30 CST", "2026-01-13 09:30 IST"]
    times = normalize_times(tmp_path, texts, time_zones={"CST": "+08:00", "IST": "Asia/Kolkata"})
    assert times == ["2026-01-13T09:30+08:00", "2026-01-13T09:30+05:30"]


def test_daylight_abbreviation_identifies_its_standard_time(tmp_path):
    times = normalize_times(tmp_path, ["2026-01-13 09:30 CST", "2026-07-13 09:30 CDT"])
    assert times == ["2026-01-13T09:30-06:00", "2026-07-13T09:30-05:00"]
