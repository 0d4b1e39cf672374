"""A journey that exceeds the model's input loses repeats before any distinct diagnosis."""

from datetime import date, timedelta

import pytest

from behrt.schema.parsing import validate_journey
from behrt.tokenization.tokenizer import MAX_CODES_PER_VISIT
from tests.journeys import compute_scores, load_case, make_patient, make_visit


def get_mortality(scorer, document):
    return compute_scores(scorer, document)["mortality"]["probability"]


def list_diagnoses(scorer):
    """Return the model's own diagnoses other than cancers, the most frequent first."""
    tokenizer = scorer.tokenizer
    keys = tokenizer.catalog.select_leaf_codes(tokenizer.code_ids["diagnoses"])
    return [key.partition(":")[2] for key in keys if not key.startswith("icd10cm:C")]


def test_one_more_dialysis_visit_does_not_drop_a_cancer(demo):
    fits, overflows = (get_mortality(demo, load_case(f"dialysis-{n}-visits")) for n in (50, 51))
    assert overflows == pytest.approx(fits, abs=0.01)


@pytest.mark.parametrize("visit_count", [60, 300, 2000])
def test_no_number_of_routine_visits_drops_a_cancer(demo, visit_count):
    document = load_case("dialysis-50-visits")
    expected = get_mortality(demo, document)
    cancer_stay, routine_visit = document["visits"][:2]
    starts = (date(2026, 5, 20) - timedelta(2 * index) for index in range(visit_count))
    document["visits"] = [cancer_stay, *(routine_visit | {"start": str(day)} for day in starts)]
    assert get_mortality(demo, document) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("common_count", [64, MAX_CODES_PER_VISIT["diagnoses"] + 5])
def test_a_cancer_counts_beside_many_common_diagnoses(demo, common_count):
    common_codes = list_diagnoses(demo)[:common_count]
    visit = make_visit("2026-01-12", "2026-01-17", *common_codes, "C25.9")
    timeline = demo.build_timeline(validate_journey(make_patient(visit)))
    (block,) = demo.tokenizer.select_window(timeline).blocks
    assert demo.tokenizer.lookup_diagnosis("icd10cm:C259") in block.positions


def test_codes_outside_the_window_are_counted(demo):
    document = load_case("dialysis-51-visits")
    document["visits"][0]["medications"] = ["morphine", "gemcitabine", "morphine"]
    coverage = demo.score_journey(validate_journey(document))["coverage"]
    assert coverage["medications"]["outside_window"] == 2
    assert coverage["diagnoses"]["outside_window"] == 0
