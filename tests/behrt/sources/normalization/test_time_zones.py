"""A time with no zone is read in the zone of the patient's nearest time that has one."""

from datetime import timedelta

import pytest

from behrt.sources.normalization.time_zones import infer_offsets
from tests.journeys import CASES_DIRECTORY
from tests.rows import assemble_journey, make_lab, make_stay
from tests.sources import read_source

WINTER, SUMMER = "2026-01-13T12:00", "2026-07-13 12:00:00.000"


def test_naive_lab_keeps_its_delay_after_an_admission_in_a_named_zone():
    visit = read_source(CASES_DIRECTORY / "tables/named-time-zone").journeys["101"].visits[1]
    assert [lab.time - visit.start for lab in visit.labs] == [timedelta(minutes=40)] * 2


def test_naive_admission_takes_the_zone_of_its_lab():
    stay = make_stay("2026-05-14T11:20", None, "9")
    lab = make_lab(value=7.5, time="2026-05-14T12:00+10:00")
    (visit,) = assemble_journey([stay], [lab]).visits
    assert visit.labs[0].time - visit.start == timedelta(minutes=40)


@pytest.mark.parametrize(
    ("other_times", "expected_offsets"),
    [
        (["2026-01-10T09:00-05:00", "2026-07-20T09:00-04:00"], ["-05:00", "-04:00"]),
        (["2026-01-10T09:00Z", "2026-07-20 09:00:00+01"], ["+00:00", "+01:00"]),
        (["2026-01-13T12:00Z", "2026-07-20T09:00+0530", "2026-01-13", "now"], ["+05:30"] * 2),
    ],
    ids=["daylight-saving", "utc-is-local", "utc-is-converted"],
)
def test_naive_time_takes_the_nearest_local_offset(other_times, expected_offsets):
    winter_offset, summer_offset = expected_offsets
    assert infer_offsets([WINTER, SUMMER, *other_times]) == {
        WINTER: f"2026-01-13T12:00:00{winter_offset}",
        SUMMER: f"2026-07-13T12:00:00{summer_offset}",
    }


@pytest.mark.parametrize(
    "other_time", ["2026-01-14", "2026-01-14T09:00Z", "2026-01-14T09:00+00:00"]
)
def test_naive_time_is_unchanged_without_a_local_offset(other_time):
    assert infer_offsets([WINTER, other_time]) == {}
