import pytest

from tests.rows import assemble_journey, make_diagnosis


@pytest.mark.parametrize(
    ("cell", "expected_codes"),
    [
        ("A41.9;I50.23", ["A41.9", "I50.23"]),
        ("a419 | i5023 |", ["a419", "i5023"]),
        ("038.9, 428.0", ["038.9", "428.0"]),
        ("I50,23", ["I50,23"]),
        ("Sepsis, severe", ["Sepsis, severe"]),
    ],
)
def test_a_cell_of_several_icd_codes_gives_an_entry_for_each(cell, expected_codes):
    (visit,) = assemble_journey(events=[make_diagnosis(cell, primary=True)]).visits
    assert [entry.code for entry in visit.diagnoses] == expected_codes
    assert [entry.code for entry in visit.diagnoses if entry.primary] == expected_codes[:1]
