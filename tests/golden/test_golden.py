"""The public interface matches the golden files in this directory, apart from its prose.

To rewrite the files after an intended change, run `BEHRT_UPDATE_GOLDEN=1 pytest tests/golden`.
"""

import json
import os
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.processes import run_module, run_server

GOLDEN_DIRECTORY = Path(__file__).parent
# A released bundle never changes, whereas the demo can be retrained.
BUNDLE_DIRECTORY = GOLDEN_DIRECTORY.parent / "formats/1-release-0.3/bundle"
ENTRY_POINTS = [
    "app",
    "app.score",
    "app.smoke",
    "model_export",
    "training.cluster",
    "training.compare",
    "training.convert",
    "training.describe",
    "training.evaluate",
    "training.finetune",
    "training.map_codes",
    "training.pretrain",
    "training.recalibrate",
]
# Responses are rounded to 6 decimals, and float32 sums differ between CPU instruction sets.
RESPONSE_TOLERANCE = 1e-5


def flatten_json(value, path=""):
    """Map the path of each leaf to its value, so that a failure names the fields that differ."""
    if not (isinstance(value, dict | list) and value):
        # Booleans become text, because False == 0 in Python.
        return {path: json.dumps(value) if isinstance(value, bool) else value}
    leaves = {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        leaves |= flatten_json(child, f"{path}[{key!r}]")
    return leaves


def assert_matches_golden(actual, file_name, tolerance=0):
    path = GOLDEN_DIRECTORY / file_name
    if os.environ.get("BEHRT_UPDATE_GOLDEN") == "1":
        path.write_text(json.dumps(actual, indent=1, sort_keys=True) + "\n")
        pytest.skip(f"Rewrote {file_name} because BEHRT_UPDATE_GOLDEN=1")
    expected_leaves = {
        leaf_path: pytest.approx(value, rel=0, abs=tolerance) if isinstance(value, float) else value
        for leaf_path, value in flatten_json(json.loads(path.read_text())).items()
    }
    assert flatten_json(actual) == expected_leaves


def remove_openapi_prose(node):
    if isinstance(node, list):
        return [remove_openapi_prose(child) for child in node]
    if not isinstance(node, dict):
        return node
    # A property that is named `description` holds a schema, not a string, and is kept.
    return {
        key: remove_openapi_prose(child)
        for key, child in node.items()
        if not (key in {"description", "summary", "title"} and isinstance(child, str))
    }


def mask_response_prose(node):
    if isinstance(node, list):
        return [mask_response_prose(child) for child in node]
    if not isinstance(node, dict):
        return node
    # The description of a code is data from the bundle, and is compared.
    prose_keys = {"message", "reason"} if node.get("code") else {"message", "reason", "description"}
    return {
        key: "<prose>"
        if key in prose_keys and isinstance(child, str) and child
        else mask_response_prose(child)
        for key, child in node.items()
    }


def parse_argument(metavar, is_required):
    argument = {"required": is_required, "values": "one" if metavar else "none"}
    if "..." in metavar:
        argument["values"] = "zero_or_more" if metavar.startswith("[") else "one_or_more"
    elif metavar.startswith("["):
        argument["values"] = "zero_or_one"
    if choices := re.search(r"\{(.*?)\}", metavar):
        argument["choices"] = sorted(choices[1].split(","))
    return argument


def parse_help(help_text):
    """Extract the arguments from `--help` output whose lines are not wrapped."""
    required_usage = help_text.partition("\n\n")[0]
    while (stripped := re.sub(r"\[[^][]*\]", "", required_usage)) != required_usage:
        required_usage = stripped
    required_groups = re.findall(r"\((.*?)\)", required_usage)
    required_words = re.sub(r"\(.*?\)", "", required_usage).split()

    options, positionals = {}, []
    # An argument's line is indented by two spaces, and two more precede its help text.
    for invocation in re.findall(r"^  (\S+(?: \S+)*)", help_text, re.MULTILINE):
        if invocation.startswith("-"):
            flags = re.findall(r"(?:^|, )(-[\w-]+)", invocation)
            metavar = invocation.rpartition(flags[-1])[2].strip()
            options |= {flag: parse_argument(metavar, flag in required_words) for flag in flags}
        elif invocation in re.findall(r"[^][\s]+", help_text.partition("\n\n")[0]):
            positionals.append(parse_argument(invocation, invocation in required_words))
    return {
        "options": options,
        "positionals": positionals,
        "required_groups": [sorted(re.findall(r"--[\w-]+", group)) for group in required_groups],
    }


@pytest.fixture(scope="module")
def server():
    arguments = ("--model", BUNDLE_DIRECTORY, "--device", "cpu", "--precision", "fp32")
    with run_server(*arguments, "--workers", 1) as running_server:
        yield running_server


@pytest.fixture(scope="module")
def prediction(server):
    response = server.post(
        "/predict",
        params={"explain": ["mortality", "length_of_stay"], "attention": "true"},
        json=json.loads((GOLDEN_DIRECTORY / "predict_request.json").read_text()),
    )
    return response.raise_for_status().json()


def test_openapi_document_matches_golden(server):
    document = remove_openapi_prose(server.get("/openapi.json").raise_for_status().json())
    del document["info"]["version"]  # It changes with every release.
    assert_matches_golden(document, "openapi.json")


def test_explained_prediction_matches_golden(prediction):
    actual = mask_response_prose(prediction)
    assert_matches_golden(actual, "predict_response.json", RESPONSE_TOLERANCE)


@pytest.mark.usefixtures("prediction")
def test_metric_names_and_labels_match_golden(server):
    metrics = {}
    for family in text_string_to_metric_families(server.get("/metrics").raise_for_status().text):
        for sample in family.samples:
            # The series of other routes depend on the test order and on readiness polling.
            if sample.labels.get("route", "/predict") != "/predict":
                continue
            metric = metrics.setdefault(sample.name, {"type": family.type, "labels": {}})
            for label, value in sample.labels.items():
                metric["labels"][label] = sorted({*metric["labels"].get(label, ()), value})
    assert_matches_golden(metrics, "metrics.json")


@pytest.mark.parametrize("module", ENTRY_POINTS)
def test_command_options_match_golden(module):
    result = run_module(
        module, "--help", env=os.environ | {"COLUMNS": "10000", "PYTHON_COLORS": "0"}
    )
    assert result.returncode == 0, result.stderr
    assert_matches_golden(parse_help(result.stdout), f"options/{module}.json")
