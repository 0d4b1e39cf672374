"""Explanations over HTTP and in bulk scoring."""

import json
import os
import signal
from pathlib import Path

import pytest

from app import EXAMPLE_JOURNEY_PATH
from tests.journeys import load_example, write_jsonl
from tests.processes import run_module, run_server, wait_until


@pytest.fixture(scope="module")
def server():
    limits = ("--max-explained-slots", 60, "--reasons-seconds", 30)
    with run_server("--demo", "--workers", 1, *limits) as running_server:
        yield running_server


def post_example(server, query=""):
    return server.post(f"/predict?{query}", json=load_example())


def find_explanation_worker_pid(server):
    (pid,) = (
        pid for pid in server.worker_pids if "libtorch" in Path(f"/proc/{pid}/maps").read_text()
    )
    return pid


def fetch_fhir_rationales(server):
    body = EXAMPLE_JOURNEY_PATH.with_name("example-fhir.json").read_bytes()
    entries = server.post("/predict/fhir", content=body).json()["entry"]
    return [
        entry["resource"]["prediction"][0].get("rationale")
        for entry in entries
        if "prediction" in entry["resource"]
    ]


def test_explanations_are_deterministic_and_leave_the_scores_unchanged(server):
    query = "explain=mortality&explain=Readmission"
    prediction = post_example(server, query).json()
    assert post_example(server, query).json() == prediction

    error, batch_prediction = server.post(
        f"/predict/batch?{query}", json=[{}, load_example()]
    ).json()
    assert error["status"] == 422
    assert batch_prediction == prediction

    assert [*prediction.pop("explanations")] == ["mortality", "readmission"]
    assert prediction == post_example(server).json()


def test_attention_can_be_requested_without_explanations(server):
    prediction = post_example(server, "attention=true").json()
    assert prediction.keys() - post_example(server).json().keys() == {"attention"}


def test_explanations_run_in_one_low_priority_process(server):
    post_example(server, "explain=mortality").raise_for_status()
    assert os.getpriority(os.PRIO_PROCESS, find_explanation_worker_pid(server)) >= 10


@pytest.mark.parametrize("query", ["explain=secret", "explain=", "attention=secret"])
def test_invalid_query_error_names_the_parameter_and_omits_its_value(server, query):
    response = post_example(server, query)
    assert response.status_code == 422
    assert response.json()["errors"][0]["path"] == query.partition("=")[0]
    assert "secret" not in response.text


def test_journey_that_exceeds_max_explained_slots_is_rejected(server):
    prediction, error = server.post("/predict/batch?explain=all", json=[load_example()] * 2).json()
    assert prediction["explanations"]
    assert error["status"] == 413
    assert "60 slots times tasks" in error["detail"]


def test_fhir_response_includes_reasons(server):
    rationales = fetch_fhir_rationales(server)
    assert rationales
    assert all("(raises)" in rationale or "(lowers)" in rationale for rationale in rationales)


def test_fhir_response_omits_reasons_after_the_timeout():
    with run_server("--demo", "--workers", 1, "--reasons-seconds", 0.001) as server:
        assert set(fetch_fhir_rationales(server)) == {None}


def test_cds_card_includes_reasons(server):
    operation = server.get("/openapi.json").json()["paths"]["/cds-services/{service}"]["post"]
    call = operation["requestBody"]["content"]["application/json"]["example"]
    detail = server.post("/cds-services/risks-patient-view", json=call).json()["cards"][0]["detail"]
    assert "| Main reasons |" in detail
    assert "(raises)" in detail
    assert "not causes" in detail


def test_scoring_continues_after_the_explanation_worker_is_killed(server):
    expected = post_example(server, "explain=mortality").json()
    pid = find_explanation_worker_pid(server)
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: pid not in server.worker_pids)
    assert post_example(server).is_success
    assert post_example(server, "explain=mortality").json() == expected


def test_bulk_explanations_match_the_server(server, tmp_path):
    data_path = write_jsonl(tmp_path / "data.jsonl", [load_example()])
    arguments = ("--demo", "--data", data_path, "--explain", "mortality")
    for filename in ("out.jsonl", "out.csv"):
        run_module("app.score", *arguments, "--out", tmp_path / filename)
    expected = post_example(server, "explain=mortality").json()
    assert json.loads((tmp_path / "out.jsonl").read_text()) == expected
    assert "heart failure (raises)" in (tmp_path / "out.csv").read_text()
