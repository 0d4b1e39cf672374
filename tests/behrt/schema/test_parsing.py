import json

import pytest

from behrt.errors import FieldError, LimitError
from behrt.schema.parsing import InputLimits, decode_journey, load_json, validate_journey
from tests.journeys import make_patient, make_visit

STAY = make_visit("2020-01-10", "2020-01-14")


def make_lab(**fields):
    return {"code": "2160-0", **fields}


@pytest.mark.parametrize(
    ("document", "path", "cause"),
    [
        (make_patient(STAY | {"diagnosis": ["I10"]}), "visits[0].diagnosis", "Unknown field"),
        (make_patient(STAY | {"diagnoses": [250.0]}), "visits[0].diagnoses[0]", "object"),
        (
            make_patient(STAY | {"diagnoses": [{"code": 389}]}),
            "visits[0].diagnoses[0].code",
            "string",
        ),
        (make_patient(STAY | {"labs": [{"code": " "}]}), "visits[0].labs[0].code", "not blank"),
        (make_patient(STAY | {"labs": [{"value": 1}]}), "visits[0].labs[0].code", "required"),
        (
            make_patient(STAY | {"labs": ["a", make_lab(valeu=1)]}),
            "visits[0].labs[1].valeu",
            "Unknown",
        ),
        (
            make_patient(STAY | {"labs": [make_lab(**{"` - at `$[0][7]`": 1})]}),
            "visits[0].labs[0].*",
            "Unk",
        ),
        (
            make_patient(STAY | {"labs": [make_lab(value="1")]}),
            "visits[0].labs[0].value",
            "a number",
        ),
        (
            make_patient(STAY | {"labs": [make_lab(value=True)]}),
            "visits[0].labs[0].value",
            "a number",
        ),
        (make_patient(STAY | {"labs": [make_lab(value=1e16)]}), "visits[0].labs[0].value", "1e15"),
        (make_patient(STAY | {"labs": [make_lab(time=[])]}), "visits[0].labs[0].time", "ISO 8601"),
        (
            make_patient(STAY | {"labs": [make_lab(unit="g" * 300)]}),
            "visits[0].labs[0]",
            "at most 256",
        ),
        (make_patient(STAY | {"labs": "a"}), "visits[0].labs", "array"),
        (make_patient(STAY | {"start": "10/01/2020"}), "visits[0].start", "ISO 8601"),
        (make_patient(STAY | {"start": "2020-02-30"}), "visits[0].start", "real date"),
        (make_patient(STAY | {"end": "2020-01-09"}), "visits[0]", "before its start"),
        (make_patient(STAY | {"bmi": 4649}), "visits[0].bmi", "200"),
        (make_patient(STAY, birth_date="2021"), "", "before birth_date"),
        (make_patient(), "visits", "at least 1"),
        (make_patient(STAY, patient_id="x" * 300), "", "at most 256 characters"),
    ],
)
@pytest.mark.parametrize("load", [load_json, decode_journey])
def test_invalid_journey_is_rejected_with_field_path_and_cause(document, path, cause, load):
    with pytest.raises(FieldError) as raised:
        validate_journey(load(json.dumps(document).encode()), InputLimits())
    assert raised.value.details[0]["path"] == path
    assert cause in raised.value.details[0]["message"]


def test_case_whitespace_and_abbreviations_are_normalized():
    journey = validate_journey(
        make_patient(STAY | {"type": " ICU ", "smoking": "Never"}, sex="m", birth_date=1950)
    )
    assert (journey.sex, journey.visits[0].type, journey.visits[0].smoking) == (
        "male",
        "icu",
        "never",
    )


def test_nan_value_is_rejected_in_non_json_input():
    with pytest.raises(FieldError, match="a number"):
        validate_journey(make_patient(STAY | {"labs": [make_lab(value=float("nan"))]}))


def test_long_list_of_invalid_items_reports_one_error():
    with pytest.raises(FieldError) as raised:
        validate_journey(make_patient(STAY | {"labs": [1] * 90_000}), InputLimits())
    assert len(raised.value.details) == 1


@pytest.mark.parametrize("index", [0, 1, 44_999, 45_000, 89_999])
def test_error_locates_the_first_invalid_entry_of_a_long_list(index):
    labs = [make_lab()] * index + [make_lab(unit=1)] + [1] * (89_999 - index)
    with pytest.raises(FieldError) as raised:
        validate_journey(make_patient(STAY | {"labs": labs}), InputLimits())
    assert raised.value.details == [
        {"path": f"visits[0].labs[{index}].unit", "message": "Input should be a string"}
    ]


@pytest.mark.parametrize(
    ("entry", "field", "message"),
    [
        ({"code": ""}, "code", "Input should be a string that is not blank"),
        ({"code": "a", "primary": "yes", "unit": 1}, "primary", "Input should be true or false"),
        ({"system": 1}, "system", "Input should be a string"),
        ({"cod": "a"}, "cod", "Unknown field"),
        ({}, "code", "Field required"),
    ],
)
def test_error_names_the_first_invalid_field_of_an_entry(entry, field, message):
    with pytest.raises(FieldError) as raised:
        validate_journey(make_patient(STAY | {"labs": [entry]}))
    assert raised.value.details == [{"path": f"visits[0].labs[0].{field}", "message": message}]


def test_entry_count_above_the_limit_is_rejected():
    with pytest.raises(LimitError, match="100,000"):
        validate_journey(make_patient(STAY | {"diagnoses": ["I10"] * 100_001}), InputLimits())


@pytest.mark.parametrize(
    "body", [b"[" * 5000 + b"]" * 5000, b"[" + b"[]," * 200_000 + b"[]]", b'{"a": NaN}']
)
def test_deep_dense_or_malformed_json_is_rejected(body):
    with pytest.raises(FieldError):
        load_json(body)
