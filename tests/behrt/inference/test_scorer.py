import numpy as np
import pytest

from behrt.errors import FieldError
from behrt.inference.scorer import Scorer
from behrt.schema.parsing import validate_journey
from tests.journeys import compute_scores, load_example, make_patient, make_visit

STAY = make_visit("2020-01-10", "2020-01-14", "J18.9")
OPEN_STAY = STAY | {"end": None}


def score_document(scorer, document):
    return scorer.score_journey(validate_journey(document))


def collect_warnings(scorer, document):
    warnings = score_document(scorer, document)["warnings"]
    return {(warning["code"], warning["path"]) for warning in warnings}


@pytest.mark.parametrize("end", [None, "2026-03-06"])
@pytest.mark.parametrize("cancer_codes", [["C78.7", "C34.90"], ["C79.9"], ["197.7"]])
def test_demo_ranks_metastatic_cancer_with_sepsis_above_a_sprain(demo, end, cancer_codes):
    def compute_mortality(birth_year, *codes, **visit_fields):
        visit = make_visit("2026-03-01", end, *codes, **visit_fields)
        document = make_patient(visit, birth_date=birth_year, as_of=end or "2026-03-01T12:00")
        return compute_scores(demo, document)["mortality"]["probability"]

    assert compute_mortality(1941, "A41.9", *cancer_codes) > 0.3
    assert compute_mortality(1996, "S93.401A") < 0.02
    assert compute_mortality(1996, "S93.401A", type="emergency") < 0.02


@pytest.mark.parametrize(("code", "unit"), [("2524-7", "mmol/L"), ("2160-0", "mg/dL")])
def test_reversing_a_lab_trend_changes_the_score(demo, code, unit):
    def compute_mortality(*values):
        labs = [
            {"code": code, "unit": unit, "value": value, "time": f"2020-01-1{day}T09:00"}
            for day, value in enumerate(values)
        ]
        document = make_patient(OPEN_STAY | {"labs": labs}, as_of="2020-01-13T12:00")
        return compute_scores(demo, document)["hospital_mortality"]["probability"]

    assert compute_mortality(1.0, 1.6, 2.4, 3.6) > 2 * compute_mortality(3.6, 2.4, 1.6, 1.0)
    assert compute_mortality(1.0, 2.0, 3.0, 2.0) != compute_mortality(3.0, 2.0, 1.0, 2.0)


def test_length_of_stay_is_conditioned_on_elapsed_days(demo):
    score = compute_scores(demo, make_patient(OPEN_STAY, as_of="2020-01-15"))["length_of_stay"]
    assert score["probability"] == 1
    assert score["median_days"] > 5


def test_median_is_where_the_survival_curve_crosses_one_half(demo):
    score = compute_scores(demo, load_example())["length_of_stay"]
    is_above_half = [point["probability"] > 0.5 for point in score["curve"]]
    assert is_above_half == [point["days"] < score["median_days"] for point in score["curve"]]


def test_readmission_after_discharge_covers_the_remaining_days(demo):
    score = compute_scores(demo, make_patient(STAY, as_of="2020-01-24"))["readmission"]
    assert score["window"] == {"start": "2020-01-14T23:59:59Z", "end": "2020-02-13T23:59:59Z"}
    assert score["curve"][0] == {"days": 7, "probability": 0}


def test_readmission_is_not_applicable_after_its_window(demo):
    score = compute_scores(demo, make_patient(STAY, as_of="2020-02-13"))["readmission"]
    assert score["status"] == "not_applicable"


def test_as_of_is_required_while_a_stay_is_open(demo):
    with pytest.raises(FieldError, match="as_of: Required while a stay is open"):
        compute_scores(demo, make_patient(OPEN_STAY))


def test_as_of_defaults_to_the_latest_time(demo):
    assert score_document(demo, make_patient(STAY))["as_of"] == "2020-01-14T23:59:59Z"


@pytest.mark.parametrize(
    ("document", "expected_reason"),
    [
        (make_patient(STAY, birth_date="2015-01-01"), "child"),
        (make_patient(STAY, death_date="2020-01-14"), "has died"),
        (make_patient(STAY, as_of="2019-01-01"), "no visit"),
        (
            make_patient(STAY | {"diagnoses": [{"code": "233604007", "system": "snomed"}]}),
            "give --code-map",
        ),
    ],
)
def test_ineligible_patient_gets_a_reason_instead_of_scores(demo, document, expected_reason):
    scores = compute_scores(demo, document)
    assert all(expected_reason in score["reason"] for score in scores.values())


def test_example_has_no_warnings(demo):
    assert collect_warnings(demo, load_example()) == set()


def test_unusable_entries_are_reported_in_warnings_and_coverage(demo):
    stay = STAY | {
        "diagnoses": ["J18.9", "I50.814", "nonsense"],
        "labs": [{"code": "2160-0", "value": 180, "unit": "furlongs"}],
    }
    assert collect_warnings(demo, make_patient(stay)) == {
        ("approximate_code", "visits[0].diagnoses[1]"),
        ("unknown_code", "visits[0].diagnoses[2]"),
        ("unknown_unit", "visits[0].labs[0]"),
    }
    counts = score_document(demo, make_patient(stay))["coverage"]["diagnoses"]
    assert {name: count for name, count in counts.items() if count} == {
        "total": 3,
        "known": 1,
        "related": 1,
        "unknown": 1,
    }


def test_old_stay_without_an_end_gets_a_warning(demo):
    document = make_patient(make_visit("2015-01-01"), STAY, as_of="2020-01-14")
    assert ("stay_never_ended", "visits[0].end") in collect_warnings(demo, document)


def test_eligibility_uses_visits_that_truncation_removes(demo):
    recent_visits = [
        make_visit(f"{1990 + month // 12}-{month % 12 + 1:02}-01", None, "I10", type="outpatient")
        for month in range(300)
    ]
    document = make_patient(make_visit("1980-01-01", "1980-01-05", "I25.10"), *recent_visits)
    assert ("truncated", "visits") in collect_warnings(demo, document)
    score = compute_scores(demo, document)["onset_ischaemic_heart_disease"]
    assert score["status"] == "not_applicable"


def test_non_finite_logits_raise_an_error(demo):
    nan_scorer = Scorer.from_inference_function(
        demo.artifact, lambda _: np.full((1, 47), np.nan, np.float32)
    )
    with pytest.raises(FloatingPointError):
        compute_scores(nan_scorer, load_example())
