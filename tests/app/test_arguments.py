import json
from pathlib import Path

import pytest

from app.arguments import parse_settings
from behrt.errors import InputError

FIRST_URL, SECOND_URL = "https://a.test/fhir", "https://b.test/fhir"
BASE_ARGUMENTS = ["--demo", "--public-url", "https://risk.test"]


@pytest.mark.parametrize(
    "values",
    [
        [FIRST_URL, SECOND_URL],
        [f"{FIRST_URL}, {SECOND_URL}"],
        [f"[{FIRST_URL},{SECOND_URL}]"],
        [json.dumps([FIRST_URL, SECOND_URL])],
        [json.dumps([FIRST_URL]), SECOND_URL],
    ],
)
def test_list_option_accepts_repeated_comma_separated_and_json_values(values):
    settings = parse_settings([*BASE_ARGUMENTS, *(f"--fhir-servers={value}" for value in values)])
    assert [str(url) for url in settings.fhir_servers] == [FIRST_URL, SECOND_URL]


@pytest.mark.parametrize(
    "values", [["a=x", "b=y"], ["a=x,b=y"], ['{"a": "x", "b": "y"}'], ['{"a": "x"},b=y']]
)
def test_map_option_accepts_pairs_and_json(values):
    settings = parse_settings([*BASE_ARGUMENTS, *(f"--cds-issuers={value}" for value in values)])
    assert settings.cds_issuers == {"a": Path("x"), "b": Path("y")}


def test_options_override_environment_variables(monkeypatch):
    for name, value in {"DEMO": "1", "MAX_QUEUE": "3", "PORT": "1", "BATCH_SLOTS": "64"}.items():
        monkeypatch.setenv(f"BEHRT_{name}", value)
    settings = parse_settings(["--no-demo", "--model=bundle", "--port=2", "--batch-slots=null"])
    assert settings.model_dump(exclude_defaults=True) == {
        "model": Path("bundle"),
        "max_queue": 3,
        "port": 2,
    }


def test_invalid_value_names_its_setting():
    with pytest.raises(InputError, match="max_queue"):
        parse_settings(["--demo", "--max-queue", "0"])
