"""`"as_of": "now"` scores a live record, in which everything that was sent is known."""

from datetime import UTC, datetime, timedelta

import pytest

from behrt.schema.parsing import validate_journey
from behrt.timeline.live import make_live_journey
from tests.journeys import compute_scores, load_case, make_patient, make_visit

NOW = datetime(2026, 5, 21, 16, tzinfo=UTC)


def predict_live(scorer, document):
    return scorer.score_journey(make_live_journey(validate_journey(document), NOW))


@pytest.mark.parametrize(
    ("case", "lab_time"),
    [("labs-date-only-today", NOW.isoformat()), ("stay-with-expected-end", None)],
)
def test_a_live_record_hides_nothing_and_its_stay_is_open(demo, case, lab_time):
    prediction = predict_live(demo, load_case(case))
    control = load_case("units-control")
    for lab in control["visits"][1]["labs"]:
        lab["time"] = lab_time
    assert prediction["scores"] == compute_scores(demo, control)
    assert prediction["coverage"]["labs"]["not_yet_known"] == 0


def test_a_death_dated_today_has_happened(demo):
    document = load_case("units-control") | {"death_date": "2026-05-21"}
    assert predict_live(demo, document)["scores"]["mortality"]["reason"] == "the patient has died"


@pytest.mark.parametrize("start", ["2026-05-22", "2026-06-21T08:00:00Z"])
def test_a_planned_stay_has_not_begun(demo, start):
    document = make_patient(make_visit("2026-01-12", "2026-01-17", "I10"), make_visit(start))
    scores = predict_live(demo, document)["scores"]
    assert scores["hospital_mortality"]["reason"] == "no stay is open"


def test_now_is_the_clock(demo):
    start = datetime.now(UTC)
    lab = {"code": "2524-7", "value": 7.5, "unit": "mmol/L", "time": start.date().isoformat()}
    stay = make_visit((start - timedelta(days=1)).isoformat(), labs=[lab])
    prediction = demo.score_journey(validate_journey(make_patient(stay, as_of="now")))
    assert start <= datetime.fromisoformat(prediction["as_of"]) <= datetime.now(UTC)
    assert prediction["coverage"]["labs"]["known"] == 1
