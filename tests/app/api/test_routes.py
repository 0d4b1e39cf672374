import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import TypeAdapter

from behrt.schema.parsing import validate_journey
from behrt.schema.prediction import Prediction
from tests.journeys import generate_journeys, load_example, make_patient, make_visit
from tests.processes import run_module, run_server

MARKER = "Zq7Marker4471"
AUTHORIZATION = {"Authorization": "Bearer second"}


@pytest.fixture(scope="module")
def limited_server():
    limits = ("--max-journey-bytes", 4000, "--max-batch-bytes", 20_000, "--max-batch-journeys", 3)
    with run_server(
        "--demo", "--workers", 1, *limits, env={"BEHRT_API_KEYS": "first, second"}
    ) as server:
        server.headers.update(AUTHORIZATION)
        yield server


def assert_problem(response, status):
    assert response.status_code == status
    assert response.json()["status"] == status
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()


def test_predict_returns_the_scorers_prediction_in_the_documented_schema(demo_server, demo):
    prediction = demo_server.post("/predict", json=load_example()).json()
    assert prediction == demo.score_journey(validate_journey(load_example()))
    assert TypeAdapter(Prediction).validate_python(prediction) == prediction
    assert prediction["model"]["demo"] is True
    assert prediction["scores"]["mortality"]["status"] == "ok"


def test_concurrent_requests_receive_the_matching_prediction(demo_server, demo):
    documents = generate_journeys(80, seed=4)
    with ThreadPoolExecutor(16) as pool:
        predictions = pool.map(
            lambda journey: demo_server.post("/predict", json=journey).json(), documents
        )
    assert [*predictions] == [
        demo.score_journey(validate_journey(journey)) for journey in documents
    ]


def test_invalid_journey_in_a_batch_gets_an_error_at_its_index(demo_server):
    first, problem, last = demo_server.post(
        "/predict/batch", json=[load_example(), 7, load_example()]
    ).json()
    assert first == last == demo_server.post("/predict", json=load_example()).json()
    assert problem["status"] == 422


@pytest.mark.parametrize(
    "route", ["/predict", "/predict/batch", "/predict/fhir", "/cds-services/risks-patient-view"]
)
@pytest.mark.parametrize(
    "body", [b"", b"null", b"\xff\xfe", b'{"visits": NaN}', b"[" * 9999, b"{}"]
)
def test_malformed_body_returns_422(demo_server, route, body):
    assert_problem(demo_server.post(route, content=body), 422)


def test_validation_errors_name_fields_and_are_limited_to_twenty(demo_server):
    document = make_patient(make_visit("2020-01-10", **{f"field{n}": 1 for n in range(25)}))
    errors = assert_problem(demo_server.post("/predict", json=document), 422)["errors"]
    assert len(errors) == 20
    assert errors[0]["path"] == "visits[0].field0"


def test_routing_and_header_errors_use_the_problem_format(demo_server):
    assert_problem(demo_server.get("/nowhere"), 404)
    assert_problem(demo_server.get("/predict"), 405)
    assert_problem(demo_server.post("/predict?verbose=1", json=load_example()), 422)
    assert_problem(
        demo_server.post("/predict", content=b"{}", headers={"Content-Encoding": "br"}), 415
    )


def test_patient_data_reaches_no_error_log_or_metric(demo_server):
    stay = make_visit(
        "2020-01-10", "2020-01-14", MARKER, labs=[{"code": "2160-0", "value": 1, "unit": MARKER}]
    )
    warning_text = demo_server.post("/predict", json=make_patient(stay)).text
    invalid_journeys = [
        make_patient(stay | {field: MARKER}) for field in ("start", "type", "bmi", "labs", MARKER)
    ]
    error_texts = [demo_server.post("/predict", json=journey).text for journey in invalid_journeys]
    last_response = demo_server.post(f"/{MARKER}?{MARKER}", content=MARKER)
    demo_server.wait_for_audit_record(last_response)
    assert MARKER not in "".join(
        [
            warning_text,
            *error_texts,
            last_response.text,
            demo_server.log,
            demo_server.get("/metrics").text,
        ]
    )


def test_metrics_count_by_route(demo_server):
    demo_server.post("/predict", json=load_example())
    assert 'behrt_requests_total{route="/predict",status="200"}' in demo_server.get("/metrics").text


def test_model_route_describes_the_served_model(demo_server, demo):
    card = demo_server.get("/model").json()
    assert card.items() >= demo.model_id.items()
    assert card["precision"] == "fp32"
    assert card["provider"].endswith("ExecutionProvider")
    assert card["tasks"].keys() == card["test"].keys() == demo.tasks.keys()


@pytest.mark.parametrize(
    "route", ["/predict", "/predict/batch", "/predict/fhir", "/cds-services/{service}"]
)
def test_openapi_examples_are_scored(demo_server, route):
    operation = demo_server.get("/openapi.json").json()["paths"][route]["post"]
    (content,) = operation["requestBody"]["content"].values()
    response = demo_server.post(route.format(service="risks-patient-view"), json=content["example"])
    assert response.is_success
    body = response.json()
    if route == "/predict/fhir":
        resources = [entry["resource"] for entry in body["entry"]]
        statuses = {item["code"]["coding"][0]["code"]: item["status"] for item in resources}
        assert statuses["mortality"] == "final"
    elif route == "/cds-services/{service}":
        assert re.search(r"mortality <?[0-9.]+%", body["cards"][0]["summary"])
    else:
        prediction = body[0] if route == "/predict/batch" else body
        assert prediction["scores"]["mortality"]["status"] == "ok"


def test_openapi_references_resolve_and_docs_need_no_cdn(demo_server):
    document = demo_server.get("/openapi.json")
    referenced_names = {
        part.split('"')[0] for part in document.text.split("#/components/schemas/")[1:]
    }
    assert (
        {"Journey", "Prediction", "Problem"}
        <= referenced_names
        <= document.json()["components"]["schemas"].keys()
    )
    assert "//" not in demo_server.get("/docs").text


def test_all_routes_except_probes_require_a_key(limited_server):
    for headers in ({"Authorization": ""}, {"Authorization": "Bearer wrong"}):
        assert_problem(limited_server.post("/predict", json=load_example(), headers=headers), 401)
        for route in ("/predict/batch", "/predict/fhir", "/cds-services/risks-patient-view"):
            assert_problem(limited_server.post(route, json={}, headers=headers), 401)
        for route in ("/model", "/metrics", "/cds-services"):
            assert_problem(limited_server.get(route, headers=headers), 401)
        assert limited_server.get("/healthz", headers=headers).is_success
    assert limited_server.post("/predict", json=load_example()).is_success


def test_oversized_body_returns_413(limited_server):
    large_journey = load_example() | {"visits": load_example()["visits"] * 10}
    content = json.dumps(large_journey).encode()
    assert_problem(limited_server.post("/predict", content=content), 413)
    assert_problem(
        limited_server.post("/predict", content=iter([content[:3000], content[3000:]])), 413
    )
    assert_problem(
        limited_server.post(
            "/predict", content=gzip.compress(content), headers={"Content-Encoding": "gzip"}
        ),
        413,
    )
    assert_problem(limited_server.post("/predict/batch", json=[{}] * 4), 413)
    problem, prediction = limited_server.post(
        "/predict/batch", json=[large_journey, load_example()]
    ).json()
    assert problem["status"] == 413
    assert prediction["scores"]["mortality"]["status"] == "ok"
    assert "behrt_in_flight_bytes 0.0" in limited_server.get("/metrics").text


def test_gzipped_body_is_decompressed(limited_server):
    content = gzip.compress(json.dumps(load_example()).encode())
    response = limited_server.post(
        "/predict", content=content, headers={"Content-Encoding": "gzip"}
    )
    assert response.json() == limited_server.post("/predict", json=load_example()).json()


def test_generated_requests_get_no_500_and_conform_to_the_openapi_document():
    result = run_module(
        "benchmarks.robustness.schema", "--examples=15", "--phases=examples,fuzzing"
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_model_route_shows_the_training_support(demo_server, demo):
    expected = demo.artifact.card.support.model_dump(mode="json")
    assert demo_server.get("/model").json()["support"] == expected
