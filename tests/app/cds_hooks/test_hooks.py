"""CDS Hooks, against the specification's required fields and status codes."""

import json
import re
import threading
import time
import uuid
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from tests.processes import run_server
from tests.resources import (
    ICD10,
    load_example_resources,
    make_bundle,
    make_concept,
    make_condition,
    make_encounter,
    make_outcome,
    make_resource,
)

ISSUER, PUBLIC_URL = "https://ehr.example.org/", "https://cds.example.org"
PRIVATE_KEY = ec.generate_private_key(ec.SECP384R1())
PATIENT_VIEW_PATH = "/cds-services/risks-patient-view"
CANCER_CONDITION = make_resource("Condition", id="c2", code=make_concept("C78.7", ICD10))


def make_call(hook="patient-view", **prefetch):
    patient, stay, condition, lab = load_example_resources()
    default_prefetch = {
        "encounters": make_bundle(stay),
        "conditions": make_bundle(condition),
        "observations": make_bundle(lab),
    }
    return {
        "hook": hook,
        "hookInstance": str(uuid.uuid4()),
        "context": {"userId": "Practitioner/1", "patientId": "example-1", "encounterId": "stay-1"},
        "prefetch": {"patient": patient, "procedures": None, "medications": make_bundle()}
        | default_prefetch
        | prefetch,
    }


def fetch_card(server, document, **options):
    response = server.post(f"/cds-services/risks-{document['hook']}", json=document, **options)
    assert response.status_code == 200, response.text
    (card,) = response.json()["cards"]
    assert 0 < len(card["summary"]) < 140
    assert card["indicator"] in ("info", "warning", "critical")
    assert card["source"]["label"]
    return card


def make_open_stay_bundle(days):
    start = (datetime.now(UTC) - timedelta(days)).isoformat()
    return make_bundle(
        load_example_resources()[1] | {"status": "in-progress", "period": {"start": start}}
    )


def test_discovery_lists_three_services_that_accept_their_prefetch(demo_server):
    services = demo_server.get("/cds-services").json()["services"]
    assert [service["hook"] for service in services] == [
        "patient-view",
        "encounter-start",
        "encounter-discharge",
    ]
    for service in services:
        assert service["description"]
        assert service["id"] == f"risks-{service['hook']}"
        assert service["prefetch"].keys() == make_call()["prefetch"].keys()
        assert fetch_card(demo_server, make_call(service["hook"]))["summary"].startswith(
            "DEMO, not for care. Risks: mortality"
        )


def test_encounter_start_opens_a_planned_encounter(demo_server):
    planned = make_bundle(load_example_resources()[1] | {"status": "planned"})
    assert (
        "hospital mortality"
        in fetch_card(demo_server, make_call("encounter-start", encounters=planned))["summary"]
    )


def test_encounter_discharge_ends_only_a_stay_with_diagnoses(demo_server):
    coded, uncoded = (
        make_call("encounter-discharge", encounters=make_open_stay_bundle(3), **prefetch)
        for prefetch in ({}, {"conditions": None})
    )
    assert "hospital mortality" not in fetch_card(demo_server, coded)["summary"]
    assert "hospital mortality" in fetch_card(demo_server, uncoded)["summary"]
    for call in (coded, uncoded):
        assert "readmission" in fetch_card(demo_server, call)["summary"]


def format_days_ago(days):
    return (datetime.now(UTC) - timedelta(days)).isoformat()


def fetch_risk(server, call, task):
    summary = fetch_card(server, call)["summary"]
    return float(re.search(rf"[:,] {task} <?([0-9.]+)%", summary)[1])


@pytest.mark.parametrize("status", ["active", "resolved"])
def test_undated_cancer_counts_and_starts_no_clock(demo_server, status):
    cancer = make_condition("C78.7", clinicalStatus=make_concept(status))
    call = make_call(conditions=make_bundle(load_example_resources()[2], cancer))
    baseline = fetch_risk(demo_server, make_call(), "mortality")
    assert fetch_risk(demo_server, call, "mortality") > baseline
    assert "first cancer diagnosis" not in fetch_card(demo_server, call)["detail"]


def test_condition_recorded_today_counts(demo_server):
    def fetch_hospital_risk(*conditions):
        call = make_call(
            encounters=make_open_stay_bundle(0.2),
            conditions=make_bundle(*conditions),
            observations=None,
        )
        return fetch_risk(demo_server, call, "hospital mortality")

    date_only_risk, timed_risk = (
        fetch_hospital_risk(make_condition("R65.21", "stay-1", recordedDate=recorded_date))
        for recorded_date in (format_days_ago(0)[:10], format_days_ago(0))
    )
    assert date_only_risk == timed_risk
    assert date_only_risk > 2 * fetch_hospital_risk()


@pytest.mark.parametrize(
    "death",
    [
        {"deceasedDateTime": format_days_ago(0)[:10]},
        {"deceasedDateTime": format_days_ago(0)[:4]},
        {"deceasedBoolean": True},
    ],
)
def test_deceased_patient_gets_no_score(demo_server, death):
    card = fetch_card(demo_server, make_call(patient=load_example_resources()[0] | death))
    assert "No risk score: the patient has died" in card["summary"]


@pytest.mark.parametrize("status", ["in-progress", "unknown"])
def test_stale_stay_is_over_if_it_has_an_end_and_else_withheld(demo_server, status):
    start, end, clinic_time = (format_days_ago(days) for days in (1460, 1455, 30))
    clinic_visit = make_encounter("clinic", clinic_time, clinic_time, "AMB")

    def fetch_summary(stay):
        call = make_call(encounters=make_bundle(stay, clinic_visit), observations=None)
        return fetch_card(demo_server, call)["summary"]

    expected = fetch_summary(make_encounter("stay-1", start, end))
    assert "Risks: mortality" in expected
    assert fetch_summary(make_encounter("stay-1", start, end, status=status)) == expected
    assert "No risk score: withheld" in fetch_summary(
        make_encounter("stay-1", start, status=status)
    )


def test_encounter_start_does_not_admit_next_months_stay(demo_server):
    planned_stay = make_encounter("planned", format_days_ago(-30), status="planned")
    encounters = make_bundle(load_example_resources()[1], planned_stay)
    call = make_call("encounter-start", encounters=encounters)
    call["context"]["encounterId"] = "planned"
    assert (
        fetch_card(demo_server, call)["summary"] == fetch_card(demo_server, make_call())["summary"]
    )


def test_suppressed_results_give_a_card_with_no_score(demo_server):
    conditions = make_bundle(load_example_resources()[2], make_outcome("suppressed"))
    summary = fetch_card(demo_server, make_call(conditions=conditions))["summary"]
    assert "No risk score" in summary
    assert "partial" in summary


def test_patient_alone_gets_a_card_with_no_score(demo_server):
    call = make_call(encounters=None, conditions=None, observations=None)
    assert "No risk score: the record has nothing dated" in fetch_card(demo_server, call)["summary"]


def test_card_lists_withheld_tasks_and_unreadable_values(demo_server):
    creatinine = load_example_resources()[3] | {
        "issued": format_days_ago(0.1),
        "valueQuantity": {"value": 1.7, "unit": "furlongs"},
    }
    call = make_call(encounters=make_open_stay_bundle(0.2), observations=make_bundle(creatinine))
    detail = fetch_card(demo_server, call)["detail"]
    assert re.search(r"Withheld \([a-z ,]+\): the score depends on the unreadable value", detail)
    assert "Unreadable values: 1 of the labs." in detail


def test_card_reports_the_ineligibility_reason(demo_server):
    child = load_example_resources()[0] | {"birthDate": "2025-01-01"}
    assert (
        "No risk score: the patient is a child"
        in fetch_card(demo_server, make_call(patient=child))["summary"]
    )


def make_call_without(parent_key, key):
    document = make_call()
    del (document[parent_key] if parent_key else document)[key]
    return document


@pytest.mark.parametrize(
    ("document", "status"),
    [
        (make_call_without(None, "prefetch"), 412),
        (make_call_without("prefetch", "conditions"), 412),
        (make_call(patient=None), 412),
        (make_call(conditions={"resourceType": "OperationOutcome"}), 412),
        (make_call(conditions=make_bundle(CANCER_CONDITION, total=9)), 412),
        (
            make_call(
                conditions=make_bundle(
                    {"resourceType": "OperationOutcome", "issue": [{"code": "incomplete"}]}
                )
            ),
            412,
        ),
        (make_call_without(None, "hookInstance"), 422),
        (make_call_without("context", "patientId"), 422),
        (make_call("encounter-start"), 422),
        (make_call(patient=load_example_resources()[0] | {"id": "another"}), 422),
    ],
)
def test_incomplete_record_returns_412_and_invalid_call_returns_422(demo_server, document, status):
    assert demo_server.post(PATIENT_VIEW_PATH, json=document).status_code == status


def test_unknown_service_returns_404(demo_server):
    assert demo_server.post("/cds-services/other", json=make_call()).status_code == 404


class FhirPageHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers["Authorization"]))
        base_url = f"http://127.0.0.1:{self.server.server_port}"
        links = (
            [{"relation": "next", "url": base_url + self.path}] if "endless" in self.path else []
        )
        self.send_response(302 if "moved" in self.path else 200)
        self.send_header("Location", f"{base_url}/fhir/last")
        self.end_headers()
        self.wfile.write(json.dumps(make_bundle(CANCER_CONDITION, link=links)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def fhir_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), FhirPageHandler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def jwt_server(fhir_server, tmp_path_factory):
    public_key = jwt.algorithms.ECAlgorithm.to_jwk(PRIVATE_KEY.public_key(), as_dict=True) | {
        "kid": "one"
    }
    (key_set_path := tmp_path_factory.mktemp("keys") / "jwks.json").write_text(
        json.dumps({"keys": [public_key]})
    )
    options = (
        "--cds-issuers",
        f"{ISSUER}={key_set_path}",
        "--public-url",
        PUBLIC_URL,
        "--fhir-servers",
        f"{fhir_server.url}/fhir",
    )
    with run_server("--demo", "--workers", 1, "--max-fhir-pages", 3, *options) as server:
        yield server


def make_auth_headers(
    path=PATIENT_VIEW_PATH, key=PRIVATE_KEY, algorithm="ES384", kid="one", **claim_overrides
):
    now = int(time.time())
    claims = {
        "iss": ISSUER,
        "aud": PUBLIC_URL + path,
        "iat": now,
        "exp": now + 300,
        "jti": str(uuid.uuid4()),
    }
    claims = {
        name: value for name, value in (claims | claim_overrides).items() if value is not None
    }
    key = key and jwt.Key.load(key, algorithm)
    return {"Authorization": f"Bearer {jwt.encode(claims, key, algorithm, {'kid': kid})}"}


def test_valid_token_is_accepted_only_once(jwt_server):
    assert jwt_server.get("/cds-services").status_code == 401
    assert jwt_server.get("/cds-services", headers=make_auth_headers("/cds-services")).is_success
    fetch_card(jwt_server, make_call(), headers=(headers := make_auth_headers()))
    assert jwt_server.post(PATIENT_VIEW_PATH, json=make_call(), headers=headers).status_code == 401


@pytest.mark.parametrize(
    "token_overrides",
    [
        {"iss": "https://other.example.org/"},
        {"path": "/cds-services"},
        {"kid": "two"},
        {"exp": 1_000_000},
        {"exp": 2**40},
        {"jti": None},
        {"iat": None},
        {"key": ec.generate_private_key(ec.SECP384R1())},
        {"key": None, "algorithm": "none"},
        {"key": "s" * 64, "algorithm": "HS384"},
    ],
)
def test_invalid_token_returns_401(jwt_server, token_overrides):
    assert (
        jwt_server.post(
            PATIENT_VIEW_PATH, json=make_call(), headers=make_auth_headers(**token_overrides)
        ).status_code
        == 401
    )


def make_paginated_call(fhir_server, path, base="/fhir"):
    first_page = make_bundle(
        load_example_resources()[2],
        total=2,
        link=[{"relation": "next", "url": fhir_server.url + path}],
    )
    authorization = {
        "access_token": "secret",
        "token_type": "Bearer",
        "expires_in": 300,
        "scope": "",
        "subject": "s",
    }
    fhir_server.requests.clear()
    return make_call(conditions=first_page) | {
        "fhirServer": fhir_server.url + base,
        "fhirAuthorization": authorization,
    }


def test_pagination_is_disabled_by_default(demo_server, fhir_server):
    call = make_paginated_call(fhir_server, "/fhir?page=2")
    assert demo_server.post(PATIENT_VIEW_PATH, json=call).status_code == 412
    assert fhir_server.requests == []


def test_pagination_fetches_remaining_pages_from_an_allowed_server(jwt_server, fhir_server):
    unpaginated_card = fetch_card(
        jwt_server,
        make_call(conditions=make_bundle(load_example_resources()[2], CANCER_CONDITION)),
        headers=make_auth_headers(),
    )
    assert (
        fetch_card(
            jwt_server,
            make_paginated_call(fhir_server, "/fhir?page=2"),
            headers=make_auth_headers(),
        )["detail"]
        == unpaginated_card["detail"]
    )
    assert fhir_server.requests == [("/fhir?page=2", "Bearer secret")]


@pytest.mark.parametrize(
    ("path", "base", "request_count"),
    [
        ("/other/page", "/other", 0),
        ("/fhir-admin/page", "/fhir", 0),
        ("/fhir/../admin", "/fhir", 0),
        ("/fhir/%2e%2e/admin", "/fhir", 0),
        ("/fhir/moved", "/fhir", 1),
        ("/fhir/endless", "/fhir", 3),
    ],
)
def test_pagination_rejects_disallowed_urls_redirects_and_excess_pages(
    jwt_server, fhir_server, path, base, request_count
):
    assert (
        jwt_server.post(
            PATIENT_VIEW_PATH,
            json=make_paginated_call(fhir_server, path, base),
            headers=make_auth_headers(),
        ).status_code
        == 412
    )
    assert len(fhir_server.requests) == request_count
