"""A score is `ok` only if what could not be read would not change it much."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from behrt.inference.withholding import is_withheld
from behrt.schema.parsing import validate_journey
from tests.journeys import compute_scores, load_case, make_patient, make_visit


def predict(scorer, document):
    return scorer.score_journey(validate_journey(document))


def replace_labs(*labs):
    document = load_case("units-control")
    document["visits"][1]["labs"] = [*labs]
    return document


def to_log_odds(score):
    return math.log(score["probability"] / (1 - score["probability"]))


@pytest.mark.parametrize(
    ("case", "entry", "remedy"),
    [
        ("units-missing", "visits[1].labs[0]", "--unit-map"),
        ("value-implausible", "visits[1].labs[0]", "correct the value"),
        ("codes-mostly-unknown", "visits[0].diagnoses[0]", "--code-map"),
        ("labs-date-only-today", "visits[1].labs[0]", '"as_of": "now"'),
        ("stay-never-ended", "visits[0].end", "send it"),
        ("stay-never-ended-then-clinic", "visits[0].end", "send it"),
        ("born-1900", "birth_date", "check"),
    ],
)
def test_a_withheld_score_names_the_entry_and_the_remedy(demo, case, entry, remedy):
    score = compute_scores(demo, load_case(case))["mortality"]
    assert is_withheld(score)
    assert entry in score["reason"]
    assert remedy in score["reason"]


@pytest.mark.parametrize(
    ("lab", "warning"),
    [
        ({"code": "2160-0", "value": -1, "unit": "mg/dL"}, "implausible_value"),
        ({"code": "2524-7", "value": 7.5, "unit": "furlongs"}, "unknown_unit"),
        ({"code": "2524-7=critical high"}, "text_value"),
        ({"code": "2524-7=see note", "system": "loinc"}, "text_value"),
        ({"code": "2524-7=None"}, "text_value"),
        ({"code": "2524-7=1-2", "unit": "mmol/L"}, "text_value"),
    ],
)
def test_an_unreadable_value_is_counted_and_never_reads_as_normal(demo, lab, warning):
    prediction = predict(demo, replace_labs(lab))
    assert is_withheld(prediction["scores"]["mortality"])
    assert prediction["coverage"]["labs"]["unreadable_values"] == 1
    assert [(item["code"], item["path"]) for item in prediction["warnings"]] == [
        (warning, "visits[1].labs[0]")
    ]


def test_a_negative_result_of_a_numeric_test_is_read_as_zero(demo):
    lab = {"code": "6690-2", "unit": "10*3/uL"}
    prediction = predict(demo, replace_labs(lab | {"code": "6690-2=NEG"}))
    assert prediction == predict(demo, replace_labs(lab | {"value": 0}))
    assert prediction["scores"] != compute_scores(demo, replace_labs(lab))


def test_alternatives_that_reuse_blocks_equal_those_encoded_alone(demo):
    document = replace_labs({"code": "2524-7", "value": 3, "unit": "furlongs"})
    scoring_input = demo.preprocess(demo.build_timeline(validate_journey(document)))
    (uncertainty,) = scoring_input.uncertainties
    expected = [demo.tokenizer.encode(timeline) for timeline in uncertainty.alternatives]
    assert [sequence.features.tobytes() for sequence in scoring_input.sequences[1:]] == [
        sequence.features.tobytes() for sequence in expected
    ]


def test_only_the_tasks_that_depend_on_an_unreadable_value_are_withheld(demo):
    scores = compute_scores(demo, replace_labs({"code": "2524-7", "value": 3, "unit": "furlongs"}))
    assert is_withheld(scores["hospital_mortality"])
    assert scores["onset_movement_disorder"]["status"] == "ok"


@given(
    lactate=st.floats(0.3, 25),
    albumin=st.floats(1, 6),
    cholesterol=st.floats(20, 400),
    damaged=st.sets(st.integers(0, 2), min_size=1),
)
def test_an_ok_score_is_close_to_the_one_with_readable_units(
    demo, lactate, albumin, cholesterol, damaged
):
    labs = [
        {"code": "2524-7", "value": lactate, "unit": "mmol/L"},
        {"code": "1751-7", "value": albumin, "unit": "g/dL"},
        {"code": "13457-7", "value": cholesterol, "unit": "mg/dL"},
    ]
    clean_scores = compute_scores(demo, replace_labs(*labs))
    for index in damaged:
        labs[index]["unit"] = "furlongs"
    for name, score in compute_scores(demo, replace_labs(*labs)).items():
        if score["status"] == "ok":
            assert abs(to_log_odds(score) - to_log_odds(clean_scores[name])) <= 0.7


def test_a_rare_code_of_a_known_system_is_scored(demo):
    document = load_case("units-control")
    document["visits"] = [document["visits"][1] | {"diagnoses": ["D64.9"]}]
    prediction = predict(demo, document)
    assert prediction["coverage"]["diagnoses"]["unknown"] == 1
    assert prediction["scores"]["hospital_mortality"]["status"] == "ok"


def test_entries_hidden_by_an_expected_end_are_counted(demo):
    prediction = predict(demo, load_case("stay-with-expected-end"))
    assert prediction["coverage"]["labs"]["not_yet_known"] == 5
    assert prediction["coverage"]["diagnoses"]["not_yet_known"] == 1
    assert [warning["code"] for warning in prediction["warnings"]] == ["not_yet_known"]


def test_a_date_only_entry_on_the_callers_local_day_is_tested(demo):
    document = load_case("labs-date-only-today") | {"as_of": "2026-05-22T08:00:00+10:00"}
    for lab in document["visits"][1]["labs"]:
        lab["time"] = "2026-05-22"
    assert is_withheld(compute_scores(demo, document)["hospital_mortality"])


def test_a_stay_open_for_longer_than_training_supports_is_withheld(demo):
    stay = make_visit("2026-01-01", None, "J18.9")
    assert (
        compute_scores(demo, make_patient(stay, as_of="2026-02-01"))["mortality"]["status"] == "ok"
    )
    assert is_withheld(compute_scores(demo, make_patient(stay, as_of="2026-12-01"))["mortality"])


def test_a_consultation_during_an_active_stay_is_no_contradiction(demo):
    dose = {"code": "heparin", "time": "2026-01-20T08:00:00Z"}
    stay = make_visit("2026-01-01", None, "J18.9", medications=[dose])
    consultation = make_visit("2026-01-19", None, "I10", type="outpatient")
    scores = compute_scores(demo, make_patient(stay, consultation, as_of="2026-01-21"))
    assert scores["hospital_mortality"]["status"] == "ok"


@pytest.mark.parametrize(
    ("set_aside", "expected_withheld"),
    [
        ({"kind": "diagnoses", "entries": ["C25.9", "C78.7"]}, True),
        ({"kind": "medications", "entries": ["melatonin"]}, False),
        ({"count": 2, "withholds": True}, True),
        ({"count": 2}, False),
    ],
)
def test_what_a_reader_set_aside_is_reported_and_withholds_where_it_matters(
    demo, set_aside, expected_withheld
):
    item = {"reason": "events with no time and no known visit", **set_aside}
    document = make_patient(make_visit("2026-01-12", "2026-01-17", "I10"), set_aside=[item])
    prediction = predict(demo, document)
    assert is_withheld(prediction["scores"]["mortality"]) == expected_withheld
    assert prediction["set_aside"] == {item["reason"]: item.get("count") or len(item["entries"])}
    assert [warning["code"] for warning in prediction["warnings"]] == ["set_aside"]


def test_a_historical_diagnosis_counts_and_starts_no_clock(demo):
    def score_cancer(**fields):
        visit = make_visit("2026-01-12", "2026-01-17", {"code": "C18.9", **fields})
        return compute_scores(demo, make_patient(visit))

    historical, new = score_cancer(historical=True), score_cancer()
    assert historical["mortality"] == new["mortality"]
    assert new["cancer_mortality"]["status"] == "ok"
    assert historical["cancer_mortality"]["status"] == "not_applicable"


def make_outpatient_visits(*days):
    return [make_visit(f"2026-03-{day:02}T09:00Z", type="outpatient") for day in days]


ICU_VISIT = make_visit("2026-03-02T09:00Z", "2026-03-14T09:00Z", type="icu")
EMERGENCY_VISIT = make_visit("2026-03-06T12:00Z", type="emergency")


@pytest.mark.parametrize(
    ("later_visits", "expected_withheld"),
    [
        (make_outpatient_visits(2, 4, 6, 9, 11, 13, 16), False),
        ([ICU_VISIT, *make_outpatient_visits(10, 16)], False),
        ([ICU_VISIT | {"end": None}, *make_outpatient_visits(16)], True),
        (make_outpatient_visits(2, 4, 16), True),
        ([*make_outpatient_visits(2, 4, 6), EMERGENCY_VISIT], True),
    ],
    ids=["dialysis", "icu-consultation", "unended-icu", "clinic-after-gap", "emergency"],
)
def test_outpatient_series_continues_an_open_stay(demo, later_visits, expected_withheld):
    stay = make_visit("2026-03-01T02:00Z", None, "N18.6")
    document = make_patient(stay, *later_visits, as_of="2026-03-17T09:00Z")
    assert is_withheld(compute_scores(demo, document)["mortality"]) == expected_withheld
