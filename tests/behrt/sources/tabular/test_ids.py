"""Rows are matched to patients and visits where the match is certain, and stop the run if not."""

import pytest

from behrt.errors import InputError
from tests.journeys import CASES_DIRECTORY
from tests.sources import read_source, write_files


def write_tables(directory, patient_ids, event_patient_ids, event_visit_id="1"):
    """Write one visit for each of `patient_ids`, and one diagnosis for each event's id."""
    visits = "".join(f"{patient_id},1,2026-01-13,2026-01-17\n" for patient_id in patient_ids)
    patients = "".join(f"{patient_id},1950\n" for patient_id in patient_ids)
    events = "".join(f"{id_},{event_visit_id},diagnosis,I10\n" for id_ in event_patient_ids)
    files = {
        "patients.csv": "patient_id,birth_date\n" + patients,
        "visits.csv": "patient_id,visit_id,start,end\n" + visits,
        "events.csv": "patient_id,visit_id,kind,code\n" + events,
    }
    return write_files(directory, files)


@pytest.mark.parametrize(
    ("patient_id", "event_patient_id"),
    [
        ("101", "101.0"),
        ("101.0", "101"),
        ("00101", "101"),
        ("101", "00101"),
        ("00101", "'00101"),
        ("101", "1.01E+02"),
        ("100000", "1e+05"),
        ("123456789012", "1.23456789012E+11"),
        ("1234567", '"1,234,567"'),
        ("101", "\ufeff101"),
        ("101", "101\u200b"),
        ("ab12-ef", "AB12-EF"),
    ],
)
def test_rewritten_patient_id_matches_its_patient(tmp_path, patient_id, event_patient_id):
    journeys = read_source(write_tables(tmp_path, ["7", patient_id], [event_patient_id])).journeys
    diagnosis_counts = {id_: len(journey.visits[0].diagnoses) for id_, journey in journeys.items()}
    assert diagnosis_counts == {"7": 0, patient_id: 1}


def test_ids_that_differ_only_in_zeros_remain_distinct(tmp_path):
    journeys = read_source(write_tables(tmp_path, ["01", "1"], ["01"])).journeys
    assert [len(journey.visits[0].diagnoses) for journey in journeys.values()] == [1, 0]


@pytest.mark.parametrize(
    ("patient_ids", "event_patient_ids", "expected_message"),
    [
        (["7", "123456789012"], ["7", "7", "1.23457E+11"], "events.csv, row 4: .*scientific"),
        (["7", "100000000000"], ["7", "7", "1E+11"], "events.csv, row 4: .*scientific"),
        (["1.23457E+11"], ["1.23457E+11"], "patients.csv, row 2: .*scientific.*ids as text"),
        (["01", "001"], ["01", "1"], "events.csv, row 3: .*without its zeros.*ids as text"),
        (["7"], ["7", "7", ""], "events.csv, row 4: patient_id is empty"),
        (["7", "8"], ["7", "907", "908"], "events.csv, row 3: 2 of the 3 rows .* no patient"),
    ],
)
def test_uncertain_patient_id_stops(tmp_path, patient_ids, event_patient_ids, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_source(write_tables(tmp_path, patient_ids, event_patient_ids))


def test_table_whose_visit_ids_match_nothing_stops(tmp_path):
    with pytest.raises(InputError, match=r"events.csv, row 2: 3 of the 3 rows .* no visit"):
        read_source(write_tables(tmp_path, ["7"], ["7"] * 3, event_visit_id="CSN1"))


def test_rounded_visit_ids_stop_with_their_cause():
    with pytest.raises(InputError, match=r"events.csv, row 2: .*scientific.*ids as text"):
        read_source(CASES_DIRECTORY / "tables" / "scientific-id")


def test_dated_events_need_no_visit_ids_in_visits(tmp_path):
    write_tables(tmp_path, ["7"], [])
    files = {
        "visits.csv": "patient_id,start,end\n7,2026-01-13,2026-01-17\n",
        "events.csv": "patient_id,visit_id,kind,code,time\n"
        + "".join(f"7,1,medication,aspirin,2026-01-{day}\n" for day in (14, 15, 16)),
    }
    (visit,) = read_source(write_files(tmp_path, files)).journeys["7"].visits
    assert len(visit.medications) == 3


@pytest.mark.parametrize(
    ("patient_id", "event_patient_id"),
    [("101", "MRN101"), ("101", "Patient/101"), ("MRN-00101", "101")],
)
def test_id_that_differs_by_a_prefix_stops_the_run(tmp_path, patient_id, event_patient_id):
    write_tables(tmp_path, ["7", patient_id], ["7", "7", event_patient_id])
    with pytest.raises(InputError, match=r"events.csv, row 4: .* only by a prefix"):
        read_source(tmp_path)


def test_id_with_a_different_prefix_is_another_patient(tmp_path):
    contents = read_source(write_tables(tmp_path, ["A101"], ["A101", "B101"]))
    assert contents.set_aside["events of no known patient"] == 1
