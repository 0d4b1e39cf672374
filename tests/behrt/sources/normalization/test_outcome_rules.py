"""Deaths and follow-up."""

import pytest

from behrt.sources.normalization.rows import DeathRow, PeriodRow
from tests.rows import (
    LATEST_STAY,
    PATIENT,
    assemble_journey,
    has_withholding_loss,
    list_intervals,
    make_stay,
)


def assemble_with_deaths(*times, visits=(LATEST_STAY,)):
    return assemble_journey(visits, deaths=[DeathRow("death", time) for time in times])


@pytest.mark.parametrize(
    ("times", "expected_death"),
    [
        (["2024-01-05", "2026-06-01"], "2026-06-01"),
        (["2026-06-03", "2026-06-01"], "2026-06-01"),
        (["2026"], "2026-05-21"),
    ],
)
def test_selects_the_death_that_fits_the_record(times, expected_death):
    journey = assemble_with_deaths(*times)
    assert (str(journey.death_date), has_withholding_loss(journey)) == (expected_death, False)


@pytest.mark.parametrize("times", [["2024-01-05"], ["2026-06-01", "2026-12-01"]])
def test_contradicted_death_withholds_the_scores(times):
    assert has_withholding_loss(assemble_with_deaths(*times))


def test_late_outpatient_record_does_not_contradict_a_death():
    visits = [LATEST_STAY, make_stay("2026-06-20", None, type="outpatient")]
    assert not has_withholding_loss(assemble_with_deaths("2026-06-01", visits=visits))


@pytest.mark.parametrize("fields", [{}, {"died": True}, {"end": None}, {"end": None, "died": True}])
def test_stay_ends_at_death(fields):
    journey = assemble_with_deaths("2026-05-19T04:00", visits=[LATEST_STAY._replace(**fields)])
    assert list_intervals(journey) == [("2026-05-14T11:00", "2026-05-19T04:00")]
    assert not has_withholding_loss(journey)


def test_discharge_at_midnight_does_not_cut_off_the_day_of_death():
    stay = LATEST_STAY._replace(end="2026-05-21T00:00", died=True)
    icu_stay = make_stay("2026-05-18T10:00", "2026-05-22T03:00", type="icu")
    journey = assemble_with_deaths("2026-05-21T22:00", visits=[stay, icu_stay])
    assert list_intervals(journey)[1] == ("2026-05-18T10:00", "2026-05-21")


def test_only_periods_that_do_not_touch_leave_a_gap():
    periods = [
        PeriodRow("period", *interval)
        for interval in (
            ("2024-01-01", "2026-12-31"),
            ("2014-01-01", "2014-12-31"),
            ("2015-01-01", "2016-06-30"),
            ("2015-03-01", "2015-04-01"),
        )
    ]
    journey = assemble_journey(periods=periods)
    gaps = [(str(gap.start)[:10], str(gap.end)[:10]) for gap in journey.observation_gaps]
    assert gaps == [("2016-06-30", "2024-01-01")]
    assert str(journey.observed_until.visits) == "2026-12-31"


def test_follow_up_after_the_last_visit_is_marked_as_such():
    observed_until = assemble_journey(patient=PATIENT._replace(follow_up_days=365)).observed_until
    assert (str(observed_until.death), observed_until.days_after_visit) == ("2027-05-21", 365)
