import json

import pytest

from behrt.errors import FieldError
from behrt.schema.parsing import decode_journey, load_json
from tests.journeys import CASES_DIRECTORY, load_case


@pytest.mark.parametrize("decode", [decode_journey, load_json])
@pytest.mark.parametrize(
    ("body", "key"),
    [
        ((CASES_DIRECTORY / "journeys" / "duplicate-key.json").read_bytes(), "diagnoses"),
        (b'{"visits": [], "sex": "F", "visits": []}', "visits"),
        (b'{"visits": [{"labs": [{"code": "a", "value": 1, "value": 2}]}]}', "value"),
        (
            b'{"visits": [{"labs": [{"code": "a", "value": 1, "unit": null, "value": null}]}]}',
            "value",
        ),
        (b'{"visits": [{"labs": ["a"], "l\\u0061bs" : []}]}', "labs"),
    ],
)
def test_a_repeated_key_is_an_error(decode, body, key):
    with pytest.raises(FieldError, match=f"^{key}: This key appears twice"):
        decode(body)


def test_null_fields_and_escaped_quotes_are_not_repeated_keys():
    body = json.dumps(load_case("units-missing") | {"patient_id": '"null"'}).encode()
    assert decode_journey(body.replace(b'\\"', b"\\u0022"))["patient_id"] == '"null"'
