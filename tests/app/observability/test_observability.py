"""The contents of the log, the audit records and the metrics."""

import copy
import gzip
import json
import socket
from collections import Counter

import numpy as np
import pytest

from app.api.auth import compute_key_id
from app.api.openapi import EXAMPLE_FHIR_BUNDLE
from app.cds_hooks.routes import EXAMPLE_CALL
from behrt.inference.drift import SCORE_BANDS
from behrt.sources.detection import open_source
from tests.journeys import generate_journeys, load_example
from tests.processes import run_server, wait_until
from training.evaluation.dataset import EvaluationDataset

MARKER, NUMBER = "Zebulon", 7331.7331
REQUEST_ID = "0b1f6c0e-5a51-4c55-9d0a-3f6d2f8c7e11"


def insert_markers(document):
    """Yield copies of `document` in which single_response value or key is a marker."""
    if isinstance(document, dict | list):
        for key in [*document] if isinstance(document, dict) else range(min(2, len(document))):
            for marked_child in insert_markers(document[key]):
                (variant := copy.copy(document))[key] = marked_child
                yield variant
        if isinstance(document, dict):
            yield document | {MARKER: MARKER}
    yield MARKER
    if not isinstance(document, str | list | dict):
        yield NUMBER


def test_no_field_of_any_request_reaches_a_log_or_a_metric():
    routes = {
        "/predict": load_example(),
        "/predict/batch": [load_example() | {"visits": load_example()["visits"][-1:]}],
        "/predict/fhir": EXAMPLE_FHIR_BUNDLE,
        "/convert/fhir": EXAMPLE_FHIR_BUNDLE,
        "/cds-services/risks-patient-view": EXAMPLE_CALL,
    }
    statuses = Counter()
    with run_server("--demo", "--reasons-seconds", 0, "--api-keys", "k") as server:
        server.headers["Authorization"] = "Bearer k"
        for route, document in routes.items():
            statuses.update(
                server.post(route, json=variant).status_code for variant in insert_markers(document)
            )
            for name in ("X-Request-ID", "Content-Encoding", "Authorization", "User-Agent", "Host"):
                server.post(route, json=document, headers={name: MARKER})
            for query in ({MARKER: MARKER}, {"explain": MARKER}, {"as_of": MARKER}):
                server.post(route, json=document, params=query)
            server.post(f"{route}/{MARKER}", json=document)
            server.post(route, content=f'{{"{MARKER}')
            server.post(route, content=MARKER, headers={"Content-Encoding": "gzip"})
        server.post(f"/cds-services/{MARKER}", json=EXAMPLE_CALL)
        assert server.post(
            "/predict?explain=all", json=load_example() | {"patient_id": MARKER}
        ).is_success
        for malformed_request in (
            f"{MARKER} / HTTP/1.1\r\n\r\n",
            f"GET /{MARKER}\xff HTTP/1.1\r\n\r\n",
        ):
            with socket.create_connection(("127.0.0.1", server.port)) as client:
                client.sendall(malformed_request.encode("latin-1"))
                assert client.recv(12) == b"HTTP/1.1 400"
        metrics = server.get("/metrics").text
        server.wait_for_audit_record(server.post("/predict", json=load_example()))
        server.process.terminate()
        server.process.wait(30)
        output = (server.log + metrics).lower()
        assert len([json.loads(line) for line in server.log.splitlines()]) > statuses.total()
    assert min(statuses[200], statuses[422]) > 50
    assert max(statuses) < 500
    for secret in (MARKER, NUMBER, load_example()["patient_id"], load_example()["birth_date"]):
        assert str(secret).lower() not in output


def test_audit_record_names_the_caller_and_the_model():
    with run_server("--demo", "--api-keys", "old,new", "--caller-header", "X-User") as server:
        headers = {"Authorization": "Bearer new", "X-Request-ID": REQUEST_ID, "X-User": 'a"\\b'}
        single_response = server.post("/predict", json=load_example(), headers=headers)
        batch_response = server.post(
            "/predict/batch",
            json=[{}, *[load_example()] * 70],
            headers={"Authorization": "Bearer old"},
        )
        server.get("/model")
        wait_until(lambda: len(server.audit_records) == 3)
        first, second, third = server.audit_records
    assert single_response.headers["x-request-id"] == first["request_id"] == REQUEST_ID
    assert batch_response.headers["x-request-id"] == second["request_id"] != third["request_id"]
    assert [
        (record["caller"], record["status"], record["predictions"])
        for record in (first, second, third)
    ] == [
        (compute_key_id(b"new"), 200, 1),
        (compute_key_id(b"old"), 200, 70),
        (None, 401, 0),
    ]
    assert (first["user"], first["version"]) == (
        'a"\\b',
        single_response.json()["model"]["version"],
    )


def test_metrics_aggregate_all_workers_and_pools():
    documents = [
        journey | {"as_of": journey["visits"][-1]["start"]} for journey in generate_journeys(100)
    ]
    documents[0]["visits"][0]["medications"] = ["no such drug"]
    compressed = gzip.compress(json.dumps(documents).encode())
    with run_server("--demo") as server:
        predictions = server.post(
            "/predict/batch", content=compressed, headers={"Content-Encoding": "gzip"}
        ).json()
        assert predictions == [
            server.post("/predict", json=journey).json() for journey in documents
        ]
        risks = [
            prediction["scores"]["mortality"].get("probability", -1) for prediction in predictions
        ]
        unknown_count = sum(
            prediction["coverage"]["medications"]["unknown"] for prediction in predictions
        )
        assert server.get_metric("behrt_journeys_total") == 200
        assert (
            server.get_metric('behrt_unknown_entries_total{kind="medications"}')
            == 2 * unknown_count
            > 0
        )
        band_count = server.get_metric('behrt_scores_total{band="0.05",task="mortality"}')
        assert band_count == 2 * sum(0.02 < risk <= 0.05 for risk in risks) > 0
        for stage in ("receive", "queue", "prepare", "model", "reply"):
            assert server.get_metric(f'behrt_stage_seconds_count{{stage="{stage}"}}') > 90


def test_drift_baseline_matches_the_scores_of_the_validation_patients(trained):
    baseline = (bundle := trained()[1]).card.usual
    dataset = EvaluationDataset(open_source("demo:300"), bundle)
    examples = dataset.score_splits({"validation"})["validation"].examples
    risks = examples.risks[:, [*bundle.tasks].index("mortality")]
    risks = risks[~np.isnan(risks)]
    fractions = np.histogram(risks, (0, *SCORE_BANDS))[0] / len(risks)
    assert baseline.scores["mortality"] == pytest.approx(fractions, abs=0.02)
    assert baseline.truncated == 0
    assert baseline.unknown["diagnoses"] < 0.1


def test_metrics_count_withheld_scores_and_lost_entries(demo_server):
    names = (
        'behrt_withheld_scores_total{task="mortality"}',
        'behrt_lost_entries_total{cause="set_aside",kind="labs"}',
    )
    withheld_count, lost_count = map(demo_server.get_metric, names)
    set_aside = [{"reason": MARKER, "kind": "labs", "count": 3, "withholds": True}]
    demo_server.post("/predict", json=load_example() | {"set_aside": set_aside})
    assert [*map(demo_server.get_metric, names)] == [withheld_count + 1, lost_count + 3]
    assert MARKER not in demo_server.get("/metrics").text
