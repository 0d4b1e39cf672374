import pytest

from behrt.terminology.icd10_who import convert_who_to_cm, find_who_system, normalize_who_code
from behrt.terminology.tables import load_table


@pytest.fixture(scope="module")
def is_cm_code():
    import simple_icd_10_cm as tabular

    codes = filter(tabular.is_category_or_subcategory, set(tabular.get_all_codes(False)))
    return set(codes).__contains__


@pytest.mark.parametrize(
    ("code", "system", "expected"),
    [
        ("I64", "icd10who", "I639"),
        ("I64X", "icd10who", "I639"),
        ("R65.1", "icd10who", "R6520"),
        ("R65.2", "icd10who", "R6510"),
        ("R57.2", "icd10who", "R6521"),
        ("F00.1*", "icd10who", "F028"),
        ("G30.1† F00.1*", "icd10who", "G301"),
        ("B22.0", "icd10who", "B20"),
        ("E14.2", "icd10who", "E112"),
        ("E11.7", "icd10who", "E1169"),
        ("N18.0", "icd10who", "N186"),
        ("L89.3", "icd10who", "L8994"),
        ("J96.00", "icd10who", "J9601"),
        ("I21.4", "icd10who", "I214"),
        ("C46.8", "icd10who", "C46"),
        ("S72.01", "icd10who", "S720"),
        ("W18.0", "icd10who", "W18"),
        ("R65.21", "icd10who", "R6521"),
        ("U07.2", "icd10who", "U071"),
        ("U07.7", "icd10who", None),
        ("sepsis", "icd10who", None),
        ("I50.13", "icd10gm", "I501"),
        ("I50.-", "icd10gm", "I50"),
        ("R65.1!", "icd10gm", "R6520"),
        ("E11.21 G", "icd10gm", "E112"),
        ("C25.9 V", "icd10gm", None),
        ("C25.9A", "icd10gm", None),
        ("U82.3", "icd10am", "I10"),
        ("I48.01", "icd10ca", "I481"),
    ],
)
def test_maps_to_the_same_meaning(code, system, expected, is_cm_code):
    assert convert_who_to_cm(code, is_cm_code, system) == expected
    assert convert_who_to_cm(normalize_who_code(code), is_cm_code, system) == expected


@pytest.mark.parametrize("section", ["differences", "icd10gm", "icd10am", "icd10ca"])
def test_every_target_is_a_cm_code(section, is_cm_code):
    targets = load_table("icd10_who")[section].values()
    assert [target for target in targets if target and not is_cm_code(target)] == []


def test_target_missing_from_the_catalog_falls_back_to_its_parent():
    assert convert_who_to_cm("R57.2", {"R65", "R652"}.__contains__) == "R652"


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("http://hl7.org/fhir/sid/icd-10", "icd10who"),
        ("urn:oid:2.16.840.1.113883.6.3", "icd10who"),
        ("http://fhir.de/CodeSystem/bfarm/icd-10-gm|2025", "icd10gm"),
        ("ICD-10-AM", "icd10am"),
        ("https://fhir.infoway-inforoute.ca/CodeSystem/icd10ca/", "icd10ca"),
        ("http://hl7.org/fhir/sid/icd-10-cm", None),
        ("ICD10", None),
    ],
)
def test_finds_system(system, expected):
    assert find_who_system(system) == expected
