"""The catalog that training builds from the published ICD tables."""

import pytest

from training.data import icd_catalog


@pytest.fixture(scope="module")
def catalog():
    return icd_catalog.load_diagnosis_catalog()[0]


@pytest.mark.parametrize(
    ("icd9_code", "icd10_code"),
    [("4280", "I509"), ("41401", "I2510"), ("311", "F329"), ("0389", "A419")],
)
def test_icd9_code_maps_to_its_general_icd10_equivalent(catalog, icd9_code, icd10_code):
    assert catalog.get_icd10_equivalent(f"icd9cm:{icd9_code}") == f"icd10cm:{icd10_code}"


def test_every_equivalent_is_a_code_in_the_catalog(catalog):
    assert len(catalog.equivalents) > 14_000
    assert [key for key in catalog.equivalents.values() if key not in catalog] == []


def test_code_without_description_uses_the_knowledge_row_of_its_parent(catalog):
    assert "icd10cm:I5099" not in catalog
    parent_row = catalog.get_knowledge_row("icd10cm:I509")
    assert parent_row > 0
    assert catalog.get_knowledge_row("icd10cm:I5099") == parent_row
