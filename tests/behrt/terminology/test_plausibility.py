import math

import pytest

from behrt.terminology.analytes import find_analyte
from behrt.terminology.plausibility import find_candidate_units, infer_cohort_unit, is_plausible


@pytest.mark.parametrize(
    ("name", "value", "unit", "expected"),
    [
        ("albumin", 22, "g/dL", False),
        ("albumin", 22, "g/L", True),
        ("hemoglobin", 13.5, "g/L", False),
        ("hemoglobin", 2, "g/dL", True),
        ("creatinine", -1, "mg/dL", False),
        ("creatinine", -1, "", False),
        ("creatinine", 301, "mg/dL", False),
        ("creatinine", 301, "", True),
        ("d-dimer", -1, "ug/mL FEU", False),
        ("base excess", -30, "mEq/L", True),
        ("lactate", 31, "mmol/L", True),
        ("ph", 6.6, "", True),
        ("ph", 735, "", False),
        ("temp", 37, "degF", False),
        ("temp", 98.6, "Cel", False),
        ("spo2", 1, "fraction", True),
        ("spo2", 0.97, "%", False),
        ("bmi", 4649, "kg/m2", False),
        ("unlisted", -5, "g", True),
        ("unlisted", math.inf, "g", False),
    ],
)
def test_only_impossible_values_are_rejected(name, value, unit, expected):
    assert is_plausible(find_analyte(f"local:{name}"), unit, value) is expected


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("lactate", [7.5], ("mmol/L", "mg/dL")),
        ("creatinine", [3.4], ("mg/dL",)),
        ("creatinine", [70, 301], ("umol/L",)),
        ("sodium", [140], ("mmol/L",)),
        ("temp", [101, -17.8], ("[degF]",)),
        ("temp", [37, 101], ()),
        ("temp", [], ()),
        ("unlisted", [1], ()),
    ],
)
def test_candidate_units_fit_every_value(name, values, expected):
    assert find_candidate_units(find_analyte(f"local:{name}"), values) == expected


@pytest.mark.parametrize(
    ("name", "center", "expected"),
    [
        ("heart_rate", 84, "/min"),
        ("lactate", 2, "mmol/L"),
        ("glucose", 6.5, "mmol/L"),
        ("bilirubin", 9, None),
        ("magnesium", 1.7, None),
        ("unlisted", 1, None),
    ],
)
def test_cohort_unit_is_inferred_only_when_clear(name, center, expected):
    assert infer_cohort_unit(find_analyte(f"local:{name}"), center) == expected
