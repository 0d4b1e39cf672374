"""Plain tables with the faults of real exports."""

import shutil
from datetime import timedelta

import pytest

from behrt.errors import InputError
from behrt.sources.code_tables import read_unit_map
from tests.journeys import CASES_DIRECTORY
from tests.sources import read_source, write_files

CASES = CASES_DIRECTORY / "tables"
EVENTS_HEADER = "patient_id,visit_id,kind,code,system,value,unit,time\n"


@pytest.fixture(scope="module")
def control_journeys():
    return read_source(CASES / "control").journeys


@pytest.fixture
def control_directory(tmp_path):
    return shutil.copytree(CASES / "control", tmp_path / "tables", copy_function=shutil.copyfile)


@pytest.mark.parametrize(
    "name",
    ["float-visit-id", "utf-16", "duplicate-patient-row", "oracle-timestamps", "sqlcmd-footer"],
)
def test_case_reads_as_the_control(control_journeys, name):
    assert read_source(CASES / name).journeys == control_journeys


def test_zero_padded_patients_keep_their_events(control_journeys):
    journeys = read_source(CASES / "zero-padded-id").journeys
    assert journeys["00101"].visits == control_journeys["101"].visits


def test_windows_1252_unit_is_decoded():
    assert read_source(CASES / "windows-1252").journeys["102"].visits[0].labs[0].unit == "µmol/L"


def test_sex_u_is_unknown():
    assert read_source(CASES / "sex-u").journeys["102"].sex == "unknown"


def test_named_time_zone_follows_daylight_saving(control_journeys):
    visits = read_source(CASES / "named-time-zone").journeys["101"].visits
    pairs = zip(visits, control_journeys["101"].visits, strict=True)
    shifts = [visit.start - control_visit.start for visit, control_visit in pairs]
    assert shifts == [timedelta(hours=5), timedelta(hours=4)]


def test_comparator_and_flag_keep_their_number():
    labs = read_source(CASES / "comparator-values").journeys["101"].visits[1].labs
    assert [(lab.comparator, lab.value) for lab in labs] == [(">", 7.5), (None, 3.4)]


def test_text_result_joins_its_code():
    labs = read_source(CASES / "text-values").journeys["102"].visits[0].labs
    assert [(lab.code, lab.value) for lab in labs] == [("600-7=negative", None), ("6598-7", 0.01)]


@pytest.mark.parametrize(
    ("texts", "expected_values"),
    [
        (["<0,005", "12"], [0.005, 12]),
        ([">1,200", "3.4"], [1200, 3.4]),
        ([">1.200", "3,4 H", "1 200,5"], [1200, 3.4, 1200.5]),
        (["1,250E+00", "2"], [1.25, 2]),
    ],
)
def test_results_share_the_decimal_mark_of_their_column(control_directory, texts, expected_values):
    rows = "".join(f'102,3,lab,x{index},,"{text}",,\n' for index, text in enumerate(texts))
    write_files(control_directory, {"events.csv": EVENTS_HEADER + rows})
    labs = read_source(control_directory).journeys["102"].visits[0].labs
    assert [lab.value for lab in labs] == expected_values


def test_reads_comparator_historical_and_now(control_directory):
    files = {
        "patients.csv": "patient_id,birth_date,as_of\n101,1950,2026-06-01\n102,1975,NOW\n",
        "events.csv": """patient_id,visit_id,kind,code,comparator,value,historical
            102,3,lab,2524-7,\u2265,15,
            102,3,lab,2160-0,=,1.1,
            102,3,diagnosis,C25.9,,,Y\n""",
    }
    journey = read_source(write_files(control_directory, files)).journeys["102"]
    assert journey.as_of == "now"
    assert [lab.comparator for lab in journey.visits[0].labs] == [">=", None]
    assert journey.visits[0].diagnoses[0].historical is True


@pytest.mark.parametrize(
    "name",
    [
        "events_2.csv",
        "events (1).csv",
        "Events - Copy.txt",
        "events.json",
        "events_2025/january.csv",
        "labs.csv",
        "labels_part1.csv",
    ],
)
def test_second_file_of_a_table_stops_unless_ignored(control_directory, control_journeys, name):
    write_files(control_directory, {name: EVENTS_HEADER + "102,3,diagnosis,I10,,,,\n"})
    with pytest.raises(InputError, match=r"may .* ignore in layout.toml") as raised:
        read_source(control_directory)
    assert name in str(raised.value)
    write_files(control_directory, {"layout.toml": f'ignore = ["{name.partition("/")[0]}"]'})
    assert read_source(control_directory).journeys == control_journeys


def test_unrelated_files_are_not_parts_of_a_table(control_directory, control_journeys):
    files = {"events.sql": "select 1", "scores.csv": "patient_id,task\n", "~$events.xlsx": ""}
    assert read_source(write_files(control_directory, files)).journeys == control_journeys


def test_parts_in_a_directory_are_one_table(tmp_path, control_journeys):
    case = CASES / "second-events-file"
    files = {file.name: file.read_text() for file in case.iterdir()}
    parts = {f"events/{name}": files.pop(name) for name in ("events.csv", "events_2.csv")}
    assert read_source(write_files(tmp_path, files | parts)).journeys == control_journeys


def test_unit_map_accepts_decimal_commas(tmp_path):
    text = "system;code;unit;to_unit;factor;offset\nloinc;8310-5;deg;Cel;0,5556;-17,778\n"
    (rule,) = read_unit_map(write_files(tmp_path, {"units.csv": text}) / "units.csv")
    assert (rule.factor, rule.offset) == (0.5556, -17.778)


@pytest.mark.parametrize(("separator", "suffix"), [("^", ""), ("~", ""), (",", "\x1a")])
def test_legacy_export_is_read_as_the_control(tmp_path, control_journeys, separator, suffix):
    for path in (CASES / "control").iterdir():
        (tmp_path / path.name).write_text(path.read_text().replace(",", separator) + suffix)
    assert read_source(tmp_path).journeys == control_journeys
