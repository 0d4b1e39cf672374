import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from behrt.terminology.conversion import convert_unit
from behrt.terminology.units import IDENTITY, normalize_unit, parse_unit
from scripts.build_unit_terms import OUTPUT_PATH, render_unit_terms

EQUAL_UNITS = {
    "10*3/uL": "K/uL|10^3/uL|x10E9/L|thou/mm3|10*9/L|G/L|10⁹/L|x 10 9/L|10e3/mcL|x10(3)/mcL|/nL|"
    "K/cumm|Gpt/L|1000/uL|10**3/µL|THOUS/MCL|10^3 cells/uL|\N{MULTIPLICATION SIGN}10³/μL|1e9/L|"
    "{10^3}/uL|x1000/mm^3|*10^9/L|10*9.L-1|thousand per microliter|k/mm³|10*3{cells}/uL|E9/L",
    "10*6/uL": "m/uL|M/uL|T/L|10^12/L|mill/cumm|million/uL|x10E6/uL",
    "/uL": "#/uL|/cumm|cells/mm3|{cells}/uL|10*6/L|1/uL|per cumm",
    "mm[Hg]": "mmHg|mm Hg|MMHG|torr|mm(Hg)",
    "/min": "bpm|breaths/min|insp/min|{beats}/min|1/min|min-1|beats per minute|{H.B.}/min|/MIN",
    "[degF]": "°F|degF|deg F|F|℉|ºF|Fahrenheit",
    "Cel": "°C|degC|C|℃|degrees Celsius",
    "ug/L": "mcg/L|µg/L|μg/L|ng/mL|microgram/liter",
    "U/L": "IU/L|[IU]/L|[iU]/L|units/L|mU/mL|unit/L",
    "mg/dL": "MG/DL|mg%|mg/100 mL|mg/(100.mL)|mg.dL-1|milligram per deciliter",
    "mmol/L": "mM|mmol l-1|mmol·L⁻¹|mol/m3|MMOL/L|umol/mL",
    "m[IU]/L": "uIU/mL|mIU/L|mcIU/mL",
    "mL/min/{1.73_m2}": "mL/min/1.73m2|mL/min/1.73 m²|mL/min/1.73m*2|ml/min/1,73m^2|"
    "mL/min per 1.73 m2|mL/min/1.73",
    "mg/d": "mg/24hr|mg/(24.h)|mg/day",
    "s": "sec|seconds|Sec.",
    "%": "percent|/100{WBCs}|%{vol}",
    "[lb_av]": "lbs|lb|pounds",
    "[in_i]": "inches|Inch|in",
    "kg/m2": "kg/m^2|kg/m²|kg.m-2",
    "ng{FEU}/mL": "ng/mL FEU|ng/mL{FEU}|ug FEU/L|ng/mL (FEU)",
}


@pytest.mark.parametrize(
    ("spelling", "unit"),
    [(spelling, unit) for unit, text in EQUAL_UNITS.items() for spelling in text.split("|")],
)
def test_spelling_equals_its_ucum_unit_in_any_stored_form(spelling, unit):
    format_1_spelling = "".join(spelling.split()).casefold().replace("μ", "u")
    assert convert_unit(spelling, unit) == IDENTITY
    assert convert_unit(unit, format_1_spelling) == IDENTITY


@pytest.mark.parametrize(
    ("unit", "to_unit"),
    [
        ("%", "mmol/mol"),
        ("mg/g", "mg/mmol"),
        ("mg/g", "%"),
        ("ratio", "%"),
        ("ng/mL FEU", "ng/mL DDU"),
        ("ng/mL FEU", "ng/mL"),
        ("mEq/L", "mmol/L"),
        ("mosm/L", "mmol/L"),
        ("U/mL", "IU/mL"),
        ("mL/min", "mL/min/1.73m2"),
        ("log10 copies/mL", "copies/mL"),
        ("{log_copies}/mL", "/mL"),
        ("mg{N}/dL", "mg/dL"),
        ("/hpf", "/lpf"),
        ("mg/kg.d", "mg.d/kg"),
        ("", "1"),
    ],
)
def test_different_quantities_do_not_convert(unit, to_unit):
    assert convert_unit(unit, to_unit) is None


def test_unrecognized_unit_converts_to_itself():
    assert convert_unit("U/g/Hb", "u/g/hb") == IDENTITY


@pytest.mark.parametrize("unit", [None, " ", "UNK", "N/A"])
def test_placeholder_is_missing(unit):
    assert normalize_unit(unit) == ""


@pytest.mark.parametrize(
    "unit",
    ["10*999999999/L", "m999999999", "9^9^9^9", "g/0", "(" * 60, "g/" * 10**5, "10*99." * 10 + "g"],
    ids=range(7),
)
def test_extreme_unit_is_rejected_quickly(unit):
    start_time = time.perf_counter()
    assert parse_unit(unit) == ()
    assert time.perf_counter() - start_time < 1


@given(st.lists(st.sampled_from([*"/.*^(){}-019exgmL%", "10*", "10*-29", "fg5", "Cel"])))
def test_any_text_converts_or_returns_none(tokens):
    conversion = convert_unit("".join(tokens), "g/L")
    assert conversion is None or 0 < conversion.factor < 1e40


def test_shipped_terms_match_ucum():
    assert OUTPUT_PATH.read_text("utf-8") == render_unit_terms()


def test_conversion_imports_no_unit_library():
    program = (
        "import sys; from behrt.terminology.conversion import convert_unit;"
        "convert_unit('furlong', 'g/L'); sys.exit('pint' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
