"""Property tests of what a score must not depend on, in fp32 and in int8."""

import copy
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import Bundle
from behrt.inference.scorer import Scorer
from behrt.inference.withholding import is_withheld
from behrt.schema.journey import ENTRY_KINDS
from behrt.schema.parsing import validate_journey
from tests.journeys import compute_scores
from tests.processes import ROOT

# The demo bundle has no int8 graph.
BUNDLE_PATHS = {"fp32": DEMO_BUNDLE_PATH, "int8": ROOT / "tests/formats/1-release-0.3/bundle"}
EPOCH = datetime(2020, 1, 1, tzinfo=UTC)
AS_OF_HOURS = [24, 49, 100, 420, 1300]
SYSTEM_URIS = {
    "icd10cm": "http://hl7.org/fhir/sid/icd-10-cm",
    "icd9cm": "http://hl7.org/fhir/sid/icd-9-cm",
    "loinc": "http://loinc.org",
    "icd10pcs": "http://www.cms.gov/Medicare/Coding/ICD10",
}
CODES = {
    "diagnoses": [
        *((code, "icd10cm") for code in ("I50.9", "A41.9", "C34.90", "F41.9", "I50.814", "K21.9")),
        *((code, "icd9cm") for code in ("428.0", "038.9", "250.00")),
        ("V10.3", None),
        ("not a code", None),
    ],
    "procedures": [("5A09357", "icd10pcs"), ("02HV33Z", "icd10pcs")],
    "medications": [("furosemide", None), ("morphine", None), ("unknown drug", None)],
    "labs": [("2160-0", "loinc"), ("2524-7", "loinc")],
    "observations": [("heart_rate", None), ("discharged_to:home", None)],
}


@pytest.fixture(scope="module", params=BUNDLE_PATHS)
def scorer(request):
    return Scorer.from_bundle(Bundle(BUNDLE_PATHS[request.param]), "cpu", request.param)


def compute_comparable_scores(scorer, journey):
    """Drop the reasons of withheld scores, whose paths point into the request as it was sent."""
    scores = compute_scores(scorer, journey)
    return {name: "withheld" if is_withheld(score) else score for name, score in scores.items()}


def format_time(hours, date_only=False):
    instant = EPOCH + timedelta(hours=hours)
    return instant.date().isoformat() if date_only else instant.isoformat()


@st.composite
def generate_visit(draw, min_start_hours=0):
    # Few distinct times, so that ties, overlaps and transfers are common.
    start_hours = min_start_hours + draw(st.sampled_from([0, 6, 24, 48, 49, 96, 400, 1200]))
    duration = draw(st.sampled_from([None, 0, 24, 48, 96]))
    visit = {
        "start": format_time(start_hours, draw(st.booleans())),
        "end": None
        if duration is None
        else format_time(start_hours + duration, draw(st.booleans())),
        "type": draw(st.sampled_from(["inpatient", "inpatient", "icu", "emergency", "outpatient"])),
        "planned": draw(st.booleans()),
        "bmi": draw(st.sampled_from([None, 21.0, 38.5])),
        "smoking": draw(st.sampled_from([None, "never", "current"])),
    }
    for kind in ENTRY_KINDS:
        visit[kind] = draw(st.lists(generate_entry(kind, start_hours), max_size=3))
    return visit


@st.composite
def generate_entry(draw, kind, start_hours, allow_untimed=True):
    code, system = draw(st.sampled_from(CODES[kind]))
    offset_hours = draw(st.sampled_from([None] * allow_untimed + [0, 3, 30, 200]))
    return {
        "code": code,
        "system": system,
        "time": None if offset_hours is None else format_time(start_hours + offset_hours),
        "primary": draw(st.booleans()),
        "value": draw(st.sampled_from([None, 0.7, 2.9, 110.0])) if kind != "diagnoses" else None,
        "unit": draw(st.sampled_from([None, "mg/dL", "mmol/L"])),
    }


JOURNEYS = st.fixed_dictionaries(
    {
        "birth_date": st.sampled_from(["1941-05-06", "1990", 1966]),
        "sex": st.sampled_from(["female", "male", "other", "unknown"]),
        "as_of": st.sampled_from(AS_OF_HOURS).map(format_time),
        "visits": st.lists(generate_visit(), min_size=1, max_size=6),
    }
)
BATCHES = st.lists(JOURNEYS, min_size=2, max_size=4)


@given(journey=JOURNEYS, rng=st.randoms(use_true_random=False))
def test_scores_are_invariant_to_visit_and_entry_order(scorer, journey, rng):
    shuffled = copy.deepcopy(journey)
    rng.shuffle(shuffled["visits"])
    for visit in shuffled["visits"]:
        for kind in ENTRY_KINDS:
            rng.shuffle(visit[kind])
    assert compute_comparable_scores(scorer, shuffled) == compute_comparable_scores(scorer, journey)


@given(journey=JOURNEYS, rng=st.randoms(use_true_random=False))
def test_scores_are_invariant_to_case_whitespace_and_system_spelling(scorer, journey, rng):
    def vary_spelling(text):
        return rng.choice([str.upper, str.lower])(f" {text} ")

    variant = copy.deepcopy(journey) | {"sex": vary_spelling(journey["sex"])}
    for visit in variant["visits"]:
        visit["type"] = vary_spelling(visit["type"])
        for entry in (entry for kind in ENTRY_KINDS for entry in visit[kind]):
            entry["code"] = vary_spelling(entry["code"].replace(".", rng.choice([".", ""])))
            entry["unit"] = entry["unit"] and vary_spelling(entry["unit"])
            if system := entry["system"]:
                entry["system"] = rng.choice([None, vary_spelling(system), SYSTEM_URIS[system]])
    assert compute_comparable_scores(scorer, variant) == compute_comparable_scores(scorer, journey)


@given(journey=JOURNEYS, data=st.data())
def test_scores_are_invariant_to_data_after_as_of(scorer, journey, data):
    as_of_hours = next(hours for hours in AS_OF_HOURS if format_time(hours) == journey["as_of"])
    future_hours = as_of_hours + 25
    extended = copy.deepcopy(journey)
    for visit in extended["visits"]:
        if visit["end"] and visit["end"][:10] > journey["as_of"][:10]:
            visit |= {"end": format_time(future_hours + 5000), "bmi": 50.0, "smoking": "former"}
            visit["diagnoses"].append("R65.21")
        for kind in ENTRY_KINDS:
            future_entries = generate_entry(kind, future_hours, allow_untimed=False)
            visit[kind] += data.draw(st.lists(future_entries, max_size=2))
    extended["visits"] += data.draw(st.lists(generate_visit(future_hours), max_size=2))
    extended["death_date"] = extended["observed_until"] = format_time(future_hours)
    extended["labels"] = [{"task": "mortality", "as_of": journey["as_of"], "value": True}]
    assert compute_scores(scorer, extended) == compute_scores(scorer, journey)


@given(journey=JOURNEYS)
def test_curves_are_monotonic_and_contain_the_horizon_probability(scorer, journey):
    for task_name, score in compute_scores(scorer, journey).items():
        if score["status"] == "ok" and score["curve"]:
            curve = {point["days"]: point["probability"] for point in score["curve"]}
            ascending = [*curve.values()][:: -1 if task_name.endswith("length_of_stay") else 1]
            assert all(lower <= upper for lower, upper in pairwise([0, *ascending, 1]))
            assert curve[score["horizon_days"]] == score["probability"]


@given(batch=BATCHES)
def test_predictions_are_invariant_to_batching(scorer, batch):
    timelines = [scorer.build_timeline(validate_journey(journey)) for journey in batch]
    scoring_inputs = [scorer.preprocess(timeline) for timeline in timelines]
    predictions = list(map(scorer.postprocess, scoring_inputs, scorer.run_batch(scoring_inputs)))
    assert predictions == [scorer.score_timeline(timeline) for timeline in timelines]


@given(batch=BATCHES)
def test_batch_route_matches_single_requests(demo_server, batch):
    predictions = demo_server.post("/predict/batch", json=batch).json()
    assert all("scores" in prediction for prediction in predictions)
    assert predictions == [demo_server.post("/predict", json=journey).json() for journey in batch]
