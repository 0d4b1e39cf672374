import pytest

from behrt.terminology.analytes import (
    find_analyte,
    get_description,
    get_equivalent_keys,
    load_analytes,
)
from behrt.terminology.conversion import convert_unit
from behrt.terminology.units import parse_unit

ANALYTES = list(load_analytes().values())


def has_valid_check_digit(code):
    digits = [int(digit) for digit in reversed(code.replace("-", ""))]
    return sum(sum(divmod(d * (1 + index % 2), 10)) for index, d in enumerate(digits)) % 10 == 0


@pytest.mark.parametrize("analyte", ANALYTES, ids=lambda analyte: analyte.name)
def test_entry_is_consistent(analyte):
    codes = [*analyte.loinc, *analyte.loinc_variants]
    keys = [
        *(f"loinc:{code}" for code in codes),
        *(f"local:{name}" for name in analyte.names),
        *(f"mimic-lab:{item}" for item in analyte.mimic_items),
    ]
    assert all(map(has_valid_check_digit, codes))
    assert {find_analyte(key) for key in keys} == {analyte}
    assert all(map(parse_unit, [*analyte.known_units, *analyte.conversions]))
    if not analyte.requires_qualifier:
        assert all(convert_unit(unit, analyte.unit, analyte) for unit in analyte.other_units)


def test_describes_loinc_codes():
    assert get_description("loinc:2744-1") == "Arterial pH"
    assert get_description("loinc:2746-6") == "Venous pH"
    assert get_description("loinc:1-8") is None


def test_equivalent_keys_cover_molar_forms_but_not_variants():
    assert "loinc:2160-0" in get_equivalent_keys("loinc:14682-9")
    assert "loinc:3094-0" in get_equivalent_keys("loinc:22664-7")
    assert get_equivalent_keys("loinc:2746-6") == ()


@pytest.mark.parametrize("key", ["local:glucose, pleural", "local:50912", "local:", "local:blood"])
def test_uncertain_name_is_no_analyte(key):
    assert find_analyte(key) is None
