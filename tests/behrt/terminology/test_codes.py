import pytest

from behrt.terminology.codes import make_code_key
from behrt.terminology.units import normalize_unit


@pytest.mark.parametrize(
    ("kind", "system", "code", "key"),
    [
        ("diagnoses", None, " i50.9 ", "icd10cm:I509"),
        ("diagnoses", None, "0389", "icd9cm:0389"),
        ("diagnoses", None, "38.9", "icd9cm:0389"),
        ("diagnoses", None, "250.00", "icd9cm:25000"),
        ("diagnoses", "http://hl7.org/fhir/sid/icd-10-cm", "I509", "icd10cm:I509"),
        ("diagnoses", "ICD-9-CM", "E880.9", "icd9cm:E8809"),
        ("diagnoses", "icd10cm", "E88.09", "icd10cm:E8809"),
        ("diagnoses", "http://snomed.info/sct", "84114007", "snomed:84114007"),
        ("procedures", "http://hl7.org/fhir/sid/icd-9-cm", "38.93", "icd9pcs:3893"),
        ("procedures", None, "5a09357", "icd10pcs:5A09357"),
        ("diagnoses", None, "A41,9", "icd10cm:A419"),
        ("diagnoses", None, "A41.9 - Sepsis", "icd10cm:A419"),
        ("diagnoses", None, "ICD10:I10", "icd10cm:I10"),
        ("diagnoses", None, "ICD-9-CM: E880.9", "icd9cm:E8809"),
        ("diagnoses", None, "B12 deficiency", "local:b12 deficiency"),
        ("diagnoses", "site", "A41.9 - Sepsis", "site:a41.9 - sepsis"),
        ("labs", None, "2160-0", "loinc:2160-0"),
        ("labs", None, "LOINC:2160-0", "loinc:2160-0"),
        ("labs", "loinc", "2160\u20110 Creatinine", "loinc:2160-0"),
        ("medications", None, "Insulin  Glargine", "local:insulin glargine"),
    ],
)
def test_code_variants_normalize_to_one_key(kind, system, code, key):
    assert make_code_key(kind, system, code) == key


def test_unit_normalization_ignores_case_whitespace_and_micro_sign():
    assert normalize_unit(" µmol / L") == normalize_unit("UMOL/l")
