import pytest
from fhir.resources.R4B.bundle import Bundle

from tests.journeys import compute_scores, make_patient, make_visit
from tests.resources import SNOMED, load_example_resources, make_bundle, make_concept, make_resource

MARKER = "Zq7Marker4471"


def fetch_assessments(server, document, **query):
    response = server.post("/predict/fhir", json=document, params=query)
    assert response.headers["content-type"] == "application/fhir+json", response.text
    Bundle.model_validate(response.json())
    resources = [entry["resource"] for entry in response.json()["entry"]]
    return {resource["code"]["coding"][0]["code"]: resource for resource in resources}


def test_risks_match_the_equivalent_journey_as_percentages(demo_server, demo):
    lab = {"code": "2160-0", "value": 1.7, "unit": "mg/dL", "time": "2026-01-12T11:05"}
    journey = make_patient(
        make_visit("2026-01-12T09:30", "2026-01-17T14:00", "I50.23", labs=[lab]),
        birth_date="1948-06-19",
    )
    assessments = fetch_assessments(demo_server, make_bundle(*load_example_resources()))
    for task, score in compute_scores(demo, journey).items():
        assert assessments[task]["subject"] == {"reference": "Patient/example-1"}
        assert any("Demo model" in note["text"] for note in assessments[task]["note"])
        if score["status"] == "ok":
            assert assessments[task]["prediction"][0]["probabilityDecimal"] == pytest.approx(
                100 * score["probability"]
            )
        else:
            assert assessments[task]["status"] == "cancelled"
            assert "prediction" not in assessments[task]


def test_open_stay_takes_as_of_from_the_query_or_bundle_timestamp(demo_server):
    resources = load_example_resources()
    resources[1]["status"] = "in-progress"
    assert (
        "as_of" in demo_server.post("/predict/fhir", json=make_bundle(*resources)).json()["detail"]
    )
    timestamped_bundle = make_bundle(*resources, timestamp="2026-01-13T10:00:00Z")
    assert (
        fetch_assessments(demo_server, timestamped_bundle)["mortality"]["occurrenceDateTime"]
        == "2026-01-13T10:00:00Z"
    )
    assessments = fetch_assessments(
        demo_server, timestamped_bundle, as_of="2026-01-14T10:00:00+02:00"
    )
    assert assessments["hospital_mortality"]["occurrenceDateTime"] == "2026-01-14T08:00:00Z"


def test_utc_offset_can_move_as_of_past_the_maximum_year(demo_server):
    assessments = fetch_assessments(
        demo_server, make_bundle(*load_example_resources()), as_of="2999-12-31T23:00-05:00"
    )
    assert assessments["mortality"]["occurrenceDateTime"] == "3000-01-01T04:00:00Z"
    assert "the age is outside" in assessments["mortality"]["note"][0]["text"]


def test_note_reports_that_all_diagnoses_are_unknown(demo_server):
    resources = load_example_resources()
    resources[2]["code"] = make_concept("84114007", SNOMED)
    for assessment in fetch_assessments(demo_server, make_bundle(*resources)).values():
        assert "prediction" not in assessment
        assert "--code-map" in assessment["note"][0]["text"]


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        ([], "resourceType"),
        (
            make_bundle(*load_example_resources(), make_resource("condition")),
            "entry[4].resource.resourceType",
        ),
        (load_example_resources()[0], "Should be Bundle"),
        (make_bundle(*load_example_resources()[1:]), "exactly one Patient"),
        (
            make_bundle(*load_example_resources(), load_example_resources()[0] | {"id": MARKER}),
            "exactly one Patient",
        ),
        (
            make_bundle(
                *load_example_resources(),
                make_resource("Condition", subject={"reference": f"Patient/{MARKER}"}),
            ),
            "entry[4].resource.subject",
        ),
        (
            make_bundle(*load_example_resources(), make_resource("Condition", code=MARKER)),
            "entry[4].resource.code",
        ),
        (
            make_bundle(
                *load_example_resources(),
                make_resource("Condition", code=make_concept("I10"), recordedDate=MARKER),
            ),
            "entry[4].resource.time",
        ),
        (
            make_bundle(*load_example_resources(), link=[{"relation": "next", "url": MARKER}]),
            "one page of several",
        ),
        (make_bundle(*load_example_resources(), total=50), "one page of several"),
        (
            make_bundle(
                load_example_resources()[0] | {"deceasedBoolean": True},
                *load_example_resources()[1:],
            ),
            "has died",
        ),
        (make_bundle(load_example_resources()[0]), "nothing dated"),
    ],
)
def test_invalid_or_incomplete_bundle_returns_422_without_patient_data(
    demo_server, document, expected_message
):
    response = demo_server.post("/predict/fhir", json=document)
    assert response.status_code == 422, response.text
    assert expected_message in response.json()["detail"]
    assert MARKER not in response.text + demo_server.log
