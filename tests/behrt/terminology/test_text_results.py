import pytest

from behrt.terminology.text_results import parse_text_quantity


@pytest.mark.parametrize(
    ("text", "unit", "expected"),
    [
        ("NEG", "mg/dL", 0),
        ("Not detected.", None, 0),
        ("3-5", "#/hpf", 4),
        ("0 - 2", "/[HPF]", 1),
        ("135-145", "mmol/L", None),
        ("3-5", None, None),
        ("None", "mg/dL", None),
        ("gram negative rods", None, None),
    ],
)
def test_only_text_that_states_a_quantity_is_parsed(text, unit, expected):
    assert parse_text_quantity(text, unit) == expected
