"""An entry gets the same score in any spelling of its code and unit."""

import pytest

from behrt.inference.scorer import Scorer
from behrt.schema.parsing import validate_journey
from behrt.sources.code_tables import read_site_maps
from tests.journeys import compute_scores, load_case, make_patient, make_visit


def predict_entry(scorer, kind, entry):
    journey = make_patient(make_visit("2026-01-12", "2026-01-17", "A41.9") | {kind: [entry]})
    return scorer.score_journey(validate_journey(journey))


def get_mortality(scorer, kind, entry):
    return predict_entry(scorer, kind, entry)["scores"]["mortality"]["probability"]


def make_lab(code, value, unit=None, **fields):
    return {"code": code, "value": value, "unit": unit, **fields}


def test_si_units_give_the_control_score(demo):
    control, converted = (
        compute_scores(demo, load_case(name))["hospital_mortality"]["probability"]
        for name in ("units-control", "units-si")
    )
    assert converted == pytest.approx(control, abs=0.001)


@pytest.mark.parametrize(
    ("kind", "expected", "variant"),
    [
        ("labs", make_lab("6690-2", 24, "10*3/uL"), make_lab("6690-2", 24, "K/uL")),
        ("labs", make_lab("6690-2", 24, "10*3/uL"), make_lab("6690-2", 24_000, "/mm3")),
        ("labs", make_lab("2160-0", 3.4, "mg/dL"), make_lab("14682-9", 300.56, "µmol/L")),
        ("labs", make_lab("2160-0", 3.4, "mg/dL"), make_lab("2160-0", 3.4)),
        (
            "labs",
            make_lab("2524-7", 15, "mmol/L"),
            make_lab("2524-7", 15, "mmol/L", comparator=">"),
        ),
        ("observations", make_lab("heart_rate", 140), make_lab("heart_rate", 140, "bpm")),
        ("observations", make_lab("heart_rate", 140), make_lab("8867-4", 140, "/min")),
        ("medications", "furosemide", "Furosemide 40 MG Oral Tablet"),
        ("medications", "metoprolol", "METOPROLOL TARTRATE"),
        ("medications", "furosemide", "Lasix"),
        ("diagnoses", "I63.9", {"code": "I64", "system": "http://hl7.org/fhir/sid/icd-10"}),
        ("diagnoses", "I63.9", "I64"),
        ("diagnoses", "R65.20", {"code": "R65.1", "system": "icd10who"}),
    ],
)
def test_another_spelling_gives_the_same_score(demo, kind, expected, variant):
    assert get_mortality(demo, kind, variant) == pytest.approx(
        get_mortality(demo, kind, expected), rel=1e-3
    )


def test_a_lab_sent_as_an_observation_is_read_and_counted_where_it_was_sent(demo):
    lactate = make_lab("2524-7", 9, "mmol/L")
    prediction = predict_entry(demo, "observations", lactate)
    assert prediction["scores"] == predict_entry(demo, "labs", lactate)["scores"]
    assert prediction["coverage"]["observations"]["known"] == 1


def test_a_unit_map_converts_a_local_unit(demo, tmp_path):
    unit_map = tmp_path / "units.csv"
    unit_map.write_text("system,code,unit,to_unit,factor\nloinc,2524-7,LU,mmol/L,0.5\n")
    scorer = Scorer(demo.artifact, demo._engine, site_maps=read_site_maps(None, unit_map))
    local = make_lab("2524-7", 18, "LU")
    assert predict_entry(demo, "labs", local)["coverage"]["labs"]["unreadable_values"] == 1
    assert get_mortality(scorer, "labs", local) == get_mortality(
        demo, "labs", make_lab("2524-7", 9, "mmol/L")
    )
