"""Visit types, visit ids, duplicates and faulty intervals."""

import pytest

from behrt.sources.normalization.rows import SkippedRow
from tests.rows import (
    LATEST_STAY,
    assemble_journey,
    has_withholding_loss,
    list_intervals,
    make_diagnosis,
    make_lab,
    make_stay,
)

LATEST_INTERVAL = ("2026-05-14T11:00", "2026-05-21T10:00")


@pytest.mark.parametrize(
    ("text", "expected_type"),
    [
        ("IP", "inpatient"),
        (None, "inpatient"),
        (" Emergency Room Visit", "emergency"),
        ("Intensive-care", "icu"),
        ("AMB", "outpatient"),
        ("Ward 4", "inpatient"),
        ("O", "emergency"),
    ],
)
def test_visit_type_comes_from_the_layout_or_a_synonym(text, expected_type):
    layout = {"values": {"type": {"ward 4": "inpatient", "O": "ED"}}}
    journey = assemble_journey([LATEST_STAY._replace(type=text)], layout=layout)
    assert journey.visits[0].type == expected_type


def test_unknown_visit_type_error_names_it_and_the_remedy():
    error = assemble_journey([LATEST_STAY._replace(type="13")]).error
    assert "'13'" in str(error)
    assert "[values.type]" in str(error)


@pytest.mark.parametrize(
    ("visit_id", "spelling"),
    [
        ("1", "1.0"),
        ("001", "1"),
        ("1.0", "01"),
        ("ab-1", "AB-1"),
        ("1234", "1,234"),
        ("12", '="12"'),
        ("100000", "1e+05"),
        ("123456789012", "1.23457E+11"),
    ],
)
def test_respelled_visit_id_joins_its_visit(visit_id, spelling):
    visits = [LATEST_STAY, make_stay("2026-01-13", "2026-01-17", visit_id)]
    journey = assemble_journey(visits, [make_diagnosis(visit_id=spelling)])
    assert [len(visit.diagnoses) for visit in journey.visits] == [0, 1]


@pytest.mark.parametrize(
    ("visit_ids", "spelling"),
    [(("01", "001"), "1"), (("123456789012", "123456789013"), "1.23457E+11"), (("1", "2"), "1.5")],
)
def test_event_with_an_uncertain_visit_id_is_set_aside_with_its_entry(visit_ids, spelling):
    visits = [make_stay("2026-01-13", "2026-01-17", visit_id) for visit_id in visit_ids]
    (item,) = assemble_journey(visits, [make_diagnosis("C25.9", spelling)]).set_aside
    assert (item.kind, [entry.code for entry in item.entries]) == ("diagnoses", ["C25.9"])
    assert not item.withholds


def test_event_of_a_missing_visit_is_reported():
    journey = assemble_journey(events=[make_lab("8", value=1.0, time="2026-02-01")])
    assert [item.reason for item in journey.set_aside] == [
        "events of an unknown visit, read as outpatient"
    ]


@pytest.mark.parametrize(("month", "expected_withheld"), [("2026-06", True), ("2025-06", False)])
def test_missing_visit_of_several_days_withholds_if_recent(month, expected_withheld):
    events = [make_lab("8", value=1.0, time=f"{month}-{day}") for day in (10, 12)]
    assert has_withholding_loss(assemble_journey(events=events)) == expected_withheld


def test_duplicate_rows_are_read_once():
    events = [make_diagnosis(), make_lab(value=2.0)]
    repeated_events = [*events, events[0]._replace(origin="repeat")]
    visits = [LATEST_STAY, LATEST_STAY._replace(origin="repeat", type="IP")]
    assert assemble_journey(visits, repeated_events) == assemble_journey(events=events)


def test_different_visits_with_one_id_are_an_error():
    record = assemble_journey([LATEST_STAY, make_stay("2026-01-13", "2026-01-17", "9")])
    assert "Duplicate visit_id" in str(record.error)


@pytest.mark.parametrize(
    ("stay", "expected_interval"),
    [
        (make_stay("2020-03-09", "2020-03-01"), ("2020-03-01", "2020-03-09")),
        (make_stay("2020-03-01", "2002-03-09"), ("2020-03-01", "2020-03-04")),
        (make_stay("2020-03", "2020-03"), ("2020-03-04", "2020-03-04")),
        (make_stay("2020-03-01", "2020"), ("2020-03-01", "2020-03-04")),
        (make_stay(None, "2020-03-09"), ("2020-03-04", "2020-03-09")),
        (make_stay("2020-03-01", None, in_progress=False), ("2020-03-01", "2020-03-04")),
    ],
)
def test_faulty_old_stay_is_read_and_reported(stay, expected_interval):
    events = [make_diagnosis("C25.9", "1"), make_lab("1", value=1.0, time="2020-03-04")]
    journey = assemble_journey([stay, LATEST_STAY], events)
    assert list_intervals(journey) == [expected_interval, LATEST_INTERVAL]
    assert (journey.visits[0].type, journey.visits[0].diagnoses[0].code) == ("inpatient", "C25.9")
    assert [item.withholds for item in journey.set_aside] == [False]


@pytest.mark.parametrize(
    "fields",
    [
        {"end": "2026-05-01"},
        {"start": "2026-05", "end": "2026-05"},
        {"start": None},
        {"start": None, "end": None},
        {"end": None, "in_progress": False},
    ],
)
def test_faulty_latest_stay_withholds_the_scores(fields):
    visits = [make_stay("2020-03-01", "2020-03-09"), LATEST_STAY._replace(**fields)]
    assert has_withholding_loss(assemble_journey(visits))


def test_discharge_at_midnight_before_admission_ends_that_day():
    journey = assemble_journey([LATEST_STAY._replace(end="2026-05-14T00:00")])
    assert list_intervals(journey) == [("2026-05-14T11:00", "2026-05-14")]
    assert not has_withholding_loss(journey)


def test_stay_in_progress_is_open_despite_its_expected_end():
    journey = assemble_journey([LATEST_STAY._replace(in_progress=True)])
    assert list_intervals(journey) == [("2026-05-14T11:00", None)]


def test_stale_status_yields_to_the_end_when_visits_follow():
    stay = make_stay("2020-03-01", "2020-03-09", in_progress=True)
    assert list_intervals(assemble_journey([stay, LATEST_STAY]))[0] == ("2020-03-01", "2020-03-09")


def test_visits_with_no_end_take_no_events_of_later_visits():
    visits = [
        make_stay("2020-03-01", "2020-03-09"),
        make_stay("2020-03-02", None, "2", type="icu"),
        make_stay("2024-03-01", None, "3"),
        LATEST_STAY,
    ]
    events = [make_lab(None, value=1.0, time=time) for time in ("2022-01-01", "2026-05-15")]
    journey = assemble_journey(visits, events)
    assert [len(visit.labs) for visit in journey.visits] == [0, 0, 0, 1, 1]


def test_skipped_rows_are_grouped_by_reason():
    skipped = [SkippedRow(index, "results with no code", "labs", True) for index in range(2)]
    (item,) = assemble_journey(skipped=skipped).set_aside
    assert (item.kind, item.count, item.withholds) == ("labs", 2, True)
