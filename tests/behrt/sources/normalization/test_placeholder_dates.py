import pytest

from behrt.sources.normalization.rows import DeathRow, PeriodRow
from tests.journeys import CASES_DIRECTORY
from tests.rows import (
    LATEST_STAY,
    PATIENT,
    assemble_journey,
    has_withholding_loss,
    list_intervals,
    make_diagnosis,
    make_lab,
    make_stay,
)
from tests.sources import read_source

PLACEHOLDERS = [
    "9999-12-31",
    "9999-12-31T23:59:59.999",
    "4712-12-31",
    "2999-01-01",
    "2099-12-31T00:00",
    "2100-01-01",
    "2079-06-06",
    "2049-12-31",
    "2205-06-17",
    "1970-01-01",
    "1969-12-31T19:00:00-05:00",
    "1960-01-01",
    "1900-01-01 00:00:00.000",
    "1899-12-30T14:35",
    "1753-01-01",
    "0001-01-01T00:00:00Z",
    "0000-00-00",
]


def assemble_with_date(date):
    return assemble_journey(
        [make_stay("2026-01-13", "2026-01-17"), LATEST_STAY._replace(end=date)],
        [make_diagnosis(visit_id="1", time=date), make_lab(value=2.0, occurred_at=date)],
        patient=PATIENT._replace(death_date=date, as_of=date, visits_until=date),
        deaths=[DeathRow("death", date)],
        periods=[PeriodRow("period", date, date)],
    )


@pytest.mark.parametrize("placeholder", PLACEHOLDERS)
def test_placeholder_reads_as_empty_in_every_field(placeholder):
    assert assemble_with_date(placeholder) == assemble_with_date(None)


@pytest.mark.parametrize("case", ["sentinel-event-time", "sentinel-death-date", "float-visit-id"])
def test_case_reads_as_its_control(case):
    journeys, expected_journeys = (
        read_source(CASES_DIRECTORY / "tables" / name).journeys for name in (case, "control")
    )
    assert journeys == expected_journeys


def test_placeholder_end_leaves_the_stay_open():
    journey = read_source(CASES_DIRECTORY / "tables" / "sentinel-visit-end").journeys["102"]
    assert list_intervals(journey) == [("2026-05-18T08:00", None)]


@pytest.mark.parametrize(
    ("birth_date", "start", "end"),
    [
        ("2130", "2199-12-28", "2199-12-31"),
        ("2080", "2150-12-31", "2151-01-01"),
        ("2050", "2099-12-31", "2100-01-04"),
        ("1930", "1970-01-01", "1970-01-06"),
        ("1930", "1970-01-01T08:14", "1970-01-01T09:41"),
        ("1970-01-01", "2026-01-01", "2026-01-05"),
        ("1900-01-01", "1985-01-01", "1985-01-05"),
    ],
)
def test_conventional_date_is_real_if_it_fits_the_record(birth_date, start, end):
    patient = PATIENT._replace(birth_date=birth_date)
    journey = assemble_journey([make_stay(start, end)], patient=patient)
    assert (list_intervals(journey), journey.set_aside) == ([(start, end)], [])


def test_placeholder_birth_date_withholds_the_scores():
    assert has_withholding_loss(assemble_journey(patient=PATIENT._replace(birth_date="1900-01-01")))


def test_partly_dated_event_is_known_by_the_end_of_its_period():
    journey = assemble_journey(events=[make_diagnosis(visit_id=None, time="2014-02")])
    assert list_intervals(journey)[1] == ("2014-02-28", "2014-02-28")
