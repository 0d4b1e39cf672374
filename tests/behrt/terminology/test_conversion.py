import pickle

import pytest

from behrt.terminology.conversion import UnitConverter
from behrt.terminology.unit_map import UnitRule
from behrt.terminology.units import IDENTITY

CREATININE = "loinc:2160-0"


@pytest.mark.parametrize(
    ("key", "value", "unit", "expected", "to_unit"),
    [
        ("loinc:2524-7", 67.6, "mg/dL", 7.5, "mmol/l"),
        (CREATININE, 301, "umol/L", 3.4, "mg/dl"),
        (CREATININE, 301, "\u00c2\u00b5mol/L", 3.4, "mg/dl"),
        ("loinc:13457-7", 200, "mg/dL (calc)", 2, "g/l"),
        ("loinc:718-7", 6.206, "mmol/L Fe", 10, "g/dl"),
        ("loinc:1751-7", 22, "g/L", 2.2, "g/dl"),
        ("loinc:718-7", 80, "G/L", 8, "g/dl"),
        ("loinc:718-7", 6.206, "mmol/L", 10, "g/dl"),
        ("loinc:6690-2", 24, "G/L", 24, "10*3/ul"),
        ("loinc:6690-2", 24000, "/cumm", 24, "10*3/ul"),
        ("loinc:3094-0", 10, "mmol/L", 28, "mg/dl"),
        ("loinc:3091-6", 10, "mmol/L", 60, "mg/dl"),
        ("loinc:4548-4", 53, "mmol/mol", 7, "%"),
        ("loinc:4548-4", 0.07, "1", 53, "mmol/mol"),
        ("loinc:2951-2", 140, "mEq/L", 140, "mmol/l"),
        ("loinc:17861-6", 5, "mEq/L", 10.02, "mg/dl"),
        ("loinc:2345-7", 5.55, "mM", 100, "mg/dl"),
        ("loinc:1975-2", 17.1, "µmol/L", 1, "mg/dl"),
        ("loinc:13457-7", 2.586, "mmol/L", 100, "mg/dl"),
        ("loinc:1742-6", 1, "ukat/L", 60, "iu/l"),
        ("loinc:4544-3", 0.42, "L/L", 42, "%"),
        ("loinc:8310-5", 102.2, "°F", 39, "cel"),
        ("loinc:8310-5", 310.15, "K", 98.6, "[degf]"),
        ("loinc:2019-8", 5.333, "kPa", 40, "mm[hg]"),
        ("loinc:29463-7", 220.5, "lbs", 100, "kg"),
        ("loinc:8302-2", 70, "inches", 177.8, "cm"),
        ("loinc:2744-1", 7.4, "units", 7.4, "[ph]"),
        ("loinc:6301-6", 2, "ratio", 2, "{inr}"),
        ("loinc:3016-3", 2, "mU/L", 2, "uiu/ml"),
        ("loinc:33914-3", 60, "mL/min", 60, "ml/min/{1.73_m2}"),
        ("loinc:14959-1", 3.39, "mg/mmol", 30, "mg/g"),
        ("loinc:48065-7", 0.5, "mg/L", 500, "ng/mlfeu"),
        ("mimic-lab:51249", 33, "%", 33, "g/dl"),
        ("mimic-lab:50912", 88.4, "umol/L", 1, "mg/dl"),
        ("local:fio2", 0.4, "fraction", 40, "%"),
        ("local:unlisted", 1, "g/L", 100, "mg/dl"),
    ],
)
def test_converts_in_both_directions(key, value, unit, expected, to_unit):
    forward = UnitConverter().find_conversion(key, unit, to_unit)
    backward = UnitConverter().find_conversion(key, to_unit, unit)
    assert forward.apply(value) == pytest.approx(expected, rel=3e-3)
    assert backward.apply(expected) == pytest.approx(value, rel=3e-3)


@pytest.mark.parametrize(
    ("key", "unit", "to_unit"),
    [
        ("local:unlisted", "umol/L", "mg/dL"),
        ("loinc:48065-7", "ng/mL DDU", "ng/mL"),
        ("local:d-dimer", "ug/mL", "ng/mL"),
        ("loinc:2777-1", "mEq/L", "mmol/L"),
        ("loinc:6301-6", "%", "{INR}"),
        (CREATININE, "", "mg/dL"),
    ],
)
def test_uncertain_conversion_is_refused(key, unit, to_unit):
    assert UnitConverter().find_conversion(key, unit, to_unit) is None


def test_urea_converts_to_urea_nitrogen_by_moles():
    conversion = UnitConverter().find_conversion("loinc:3091-6", "mg/dL", "mg/dL", "loinc:3094-0")
    assert conversion.apply(42.9) == pytest.approx(20, rel=1e-3)


def test_unrelated_codes_do_not_convert():
    assert UnitConverter().find_conversion(CREATININE, "mg/dL", "mg/dL", "loinc:2345-7") is None


def test_description_identifies_a_local_code():
    converter = UnitConverter(descriptions={"local:17": "Creatinine, Blood"})
    assert converter.find_conversion("local:17", "mg/dL", "umol/L").factor == pytest.approx(
        88.4, 1e-3
    )


def test_site_rule_overrides_the_standard_conversion():
    converter = UnitConverter([UnitRule(CREATININE, "umol/l", "mg/dl", 0.01)])
    assert converter.find_conversion(CREATININE, "mcmol/L", "mg/dl").factor == 0.01


def test_site_rule_corrects_a_mislabeled_unit():
    converter = UnitConverter([UnitRule(CREATININE, "mg/dl", "mg/dl", 0.1)])
    assert converter.find_conversion(CREATININE, "mg/dL", "mg/dl").factor == 0.1


def test_site_rule_chains_on_both_sides():
    converter = UnitConverter([UnitRule("local:x", "mg/l", "mmol/l", 2, 1)])
    assert converter.find_conversion("local:x", "mg/dL", "umol/L").apply(1) == pytest.approx(21000)


def test_site_rule_supplies_a_missing_unit():
    converter = UnitConverter([UnitRule(CREATININE, "", "umol/l", 1)])
    assert converter.find_conversion(CREATININE, "", "mg/dl").apply(88.4) == pytest.approx(1, 1e-3)
    assert converter.find_conversion(CREATININE, "", "") == IDENTITY


def test_later_rule_wins_after_pickling():
    rules = [UnitRule("local:x", "a1", "g", 2), UnitRule("local:x", "a1", "g", 3)]
    converter = pickle.loads(pickle.dumps(UnitConverter(rules)))
    assert converter.find_conversion("local:x", "A1", "g").factor == 3
