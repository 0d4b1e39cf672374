"""Bundles as EHRs write them, through the server."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.processes import run_server
from tests.resources import (
    LOINC,
    load_example_resources,
    load_fhir_case,
    make_bundle,
    make_concept,
    make_condition,
    make_encounter,
    make_outcome,
    make_resource,
)

PATIENT, STAY, CONDITION, LAB = load_example_resources()
LACTATE_AS_OF = "2026-03-01T12:00:00Z"
MODIFIER = {"modifierExtension": [{"url": "https://ehr.example/negated", "valueBoolean": True}]}


def fetch_assessments(server, bundle, **query):
    response = server.post("/predict/fhir", json=bundle, params=query)
    assert response.status_code == 200, response.text
    resources = [entry["resource"] for entry in response.json()["entry"]]
    return {resource["code"]["coding"][0]["code"]: resource for resource in resources}


def fetch_risks(server, bundle, **query):
    return {
        task: assessment["prediction"][0]["probabilityDecimal"]
        for task, assessment in fetch_assessments(server, bundle, **query).items()
        if "prediction" in assessment
    }


def fetch_notes(server, bundle, task="mortality", **query):
    notes = fetch_assessments(server, bundle, **query)[task]["note"]
    return " ".join(note["text"] for note in notes)


def fetch_journey(server, bundle, **query):
    response = server.post("/convert/fhir", json=bundle, params=query)
    assert response.status_code == 200, response.text
    return response.json()["journey"]


def list_entries(journey, kind):
    return [entry for visit in journey["visits"] for entry in visit.get(kind, ())]


@pytest.mark.parametrize(
    ("name", "control_name", "as_of"),
    [
        ("class-v2-0004", "class-control", ""),
        ("multi-icd", "multi-icd-control", ""),
        ("diagnosis-linked-from-encounter", "multi-icd-control", ""),
        ("differential", "differential-control", ""),
        ("lactate-over-15", "lactate-control-15", LACTATE_AS_OF),
    ],
)
def test_case_scores_as_its_control(demo_server, name, control_name, as_of):
    expected = fetch_risks(demo_server, load_fhir_case(control_name), as_of=as_of)
    assert "mortality" in expected
    assert fetch_risks(demo_server, load_fhir_case(name), as_of=as_of) == expected


def test_vendor_class_needs_the_layout(demo_server, tmp_path):
    bundle = load_fhir_case("class-vendor-code")
    response = demo_server.post("/predict/fhir", json=bundle)
    assert response.status_code == 422
    assert "'3'" in response.text
    assert "[values.type]" in response.text
    (layout_path := tmp_path / "layout.toml").write_text('[values.type]\n"3" = "inpatient"\n')
    expected = fetch_risks(demo_server, load_fhir_case("class-control"))
    with run_server("--demo", "--workers", 1, "--layout", layout_path) as server:
        assert fetch_risks(server, bundle) == expected


@pytest.mark.parametrize(
    ("name", "kind", "expected_codes"),
    [
        ("multi-loinc-vitals", "observations", ["8867-4", "9279-1"]),
        ("value-string", "labs", ["600-7=Positive", "600-7=Negative"]),
        ("reported-home-medication", "medications", ["warfarin"]),
        ("contained-practitioner-role", "medications", ["warfarin"]),
    ],
)
def test_case_gives_its_entries(demo_server, name, kind, expected_codes):
    journey = fetch_journey(demo_server, load_fhir_case(name))
    assert [entry["code"] for entry in list_entries(journey, kind)] == expected_codes


def test_lab_without_category_scores_as_a_lab(demo_server):
    bundle, as_of = load_fhir_case("lab-without-category"), "2026-05-14T13:00:00Z"
    risks = fetch_risks(demo_server, bundle, as_of=as_of)
    bundle["entry"][-1]["resource"]["category"] = [make_concept("laboratory")]
    assert risks["hospital_mortality"] > 10
    assert risks == fetch_risks(demo_server, bundle, as_of=as_of)


@pytest.mark.parametrize("name", ["old-visit-ends-before-start", "old-visit-partial-date"])
def test_faulty_old_visit_is_reported_and_scored(demo_server, name):
    assert "mortality" in fetch_risks(demo_server, load_fhir_case(name))
    assert "Set aside: 1 visits" in fetch_notes(demo_server, load_fhir_case(name))


@pytest.mark.parametrize(
    ("name", "expected_count"),
    [("who-icd10-stroke-sepsis", 4), ("icd10-gm", 1)],
)
def test_who_codes_are_recognized(demo_server, name, expected_count):
    journey = fetch_journey(demo_server, load_fhir_case(name))
    coverage = demo_server.post("/predict", json=journey).json()["coverage"]["diagnoses"]
    assert coverage["known"] + coverage["related"] == expected_count


@pytest.mark.parametrize(
    ("name", "as_of", "expected_codes"),
    [
        ("resolved-cancer-recorded-late", "", ["C18.9"]),
        ("undated-problem-list", "2026-05-14T13:00:00Z", ["C25.9", "C78.7"]),
    ],
)
def test_past_condition_counts_and_starts_no_clock(demo_server, name, as_of, expected_codes):
    bundle = load_fhir_case(name)
    diagnoses = list_entries(fetch_journey(demo_server, bundle), "diagnoses")
    assert [entry["code"] for entry in diagnoses if entry.get("historical")] == expected_codes
    risks = fetch_risks(demo_server, bundle, as_of=as_of)
    assert "cancer_mortality" not in risks
    del bundle["entry"][-len(expected_codes) :]
    assert risks["mortality"] > fetch_risks(demo_server, bundle, as_of=as_of)["mortality"]


def test_intensive_care_location_is_an_icu_visit(demo_server):
    bundle, as_of = load_fhir_case("icu-in-location"), "2026-03-02T08:00:00Z"
    expected = [{"start": "2026-03-01T09:00:00+00:00", "type": "icu"}]
    assert fetch_journey(demo_server, bundle, as_of=as_of)["visits"][:1] == expected
    unit = bundle["entry"][-1]["resource"]
    bed = {"resourceType": "Location", "id": "u", "partOf": {"reference": "Location/unit"}}
    bundle["entry"][-1:] = [{"resource": bed}, {"resource": unit | {"id": "unit"}}]
    assert fetch_journey(demo_server, bundle, as_of=as_of)["visits"][:1] == expected


def test_expired_disposition_is_a_death(demo_server):
    assert "has died" in fetch_notes(demo_server, load_fhir_case("expired-in-hospice-41"))


@pytest.mark.parametrize("death_date", ["2026", "2026-06", "2027"])
@pytest.mark.parametrize("as_of", ["", "2026-01-13", "now"])
def test_partial_death_date_gives_no_score(demo_server, death_date, as_of):
    bundle = make_bundle(PATIENT | {"deceasedDateTime": death_date}, STAY, CONDITION)
    assert fetch_risks(demo_server, bundle, as_of=as_of) == {}


@pytest.mark.parametrize(
    ("bundle", "expected_message"),
    [
        (load_fhir_case("failed-search-in-bundle"), "entry[2].resource: This OperationOutcome"),
        (load_fhir_case("failed-entry-in-batch"), "entry[2].response.status"),
        (make_bundle(PATIENT, STAY, make_resource("Conditon")), "entry[2].resource.resourceType"),
        (make_bundle(PATIENT, STAY, LAB | {"valueQuantty": {}}), "entry[2].resource.valueQuantty"),
        (make_bundle(PATIENT, STAY, LAB | {"valueQuantity": {"vaule": 1}}), "valueQuantity.vaule"),
        (make_bundle(PATIENT, STAY | {"period": {"start": "2026", "edn": "2026"}}), "period.edn"),
        (make_bundle(PATIENT, STAY) | {"entries": [{}]}, "entries"),
        (make_bundle() | {"entry": [{"resouce": LAB}]}, "entry[0].resouce"),
        (make_bundle(PATIENT | MODIFIER, STAY), "entry[0].resource.modifierExtension"),
        (make_bundle(PATIENT | {"_deceasedDateTime": {"extension": [{}]}}, STAY), "has died"),
        (make_bundle(PATIENT, STAY, link=[{"relation": "previous", "url": "1"}]), "one page"),
    ],
)
def test_failed_or_misspelled_bundle_returns_422(demo_server, bundle, expected_message):
    response = demo_server.post("/predict/fhir", json=bundle)
    assert response.status_code == 422
    assert expected_message in response.json()["detail"]


def test_extensions_and_informational_outcomes_change_nothing(demo_server):
    extension = {"extension": [{"url": "https://ehr.example/flag", "valueString": "x"}]}
    bundle = make_bundle(
        PATIENT | extension | {"_birthDate": extension},
        STAY | {"period": STAY["period"] | extension | {"_end": extension}},
        CONDITION | {"modifierExtension": []},
        LAB | {"_status": extension},
        make_outcome("processing"),
    )
    expected = fetch_risks(demo_server, make_bundle(PATIENT, STAY, CONDITION, LAB))
    assert fetch_risks(demo_server, bundle) == expected


@pytest.mark.parametrize(
    ("resource", "expected_note"),
    [
        (make_condition("C25.9", "stay-1") | MODIFIER, "modifierExtension"),
        (LAB | {"component": [MODIFIER]}, "modifierExtension"),
        (make_outcome("suppressed"), "partial search results"),
        (CONDITION | {"code": make_concept("I10")}, "differing copies"),
        (
            make_resource("MedicationRequest", medicationReference={"reference": "Medication/1"}),
            "Medication is missing",
        ),
        (
            PATIENT
            | {
                "meta": {"versionId": "2"},
                "link": [{"type": "replaced-by", "other": {"reference": "Patient/2"}}],
            },
            "merged into a Patient that is missing",
        ),
    ],
)
def test_loss_of_unknown_size_withholds_every_score(demo_server, resource, expected_note):
    bundle = make_bundle(PATIENT | {"meta": {"versionId": "1"}}, STAY, CONDITION, resource)
    assert fetch_risks(demo_server, bundle) == {}
    assert expected_note in fetch_notes(demo_server, bundle)


@pytest.mark.parametrize("stay_end", [None, "2026-01-22T10:00:00Z"])
def test_parts_of_a_stay_score_as_the_stay(demo_server, stay_end):
    stay = make_encounter("stay-1", "2026-01-12T09:30:00Z", stay_end)
    part_of = {"partOf": {"reference": "Encounter/stay-1"}}
    parts = [
        make_encounter("ward-1", "2026-01-12T09:30:00Z", status="finished", **part_of),
        make_encounter("ward-2", "2026-01-16T09:30:00Z", **part_of),
        make_encounter("consult", "2026-01-19T09:00:00Z", "2026-01-19T10:00:00Z", "AMB")
        | {"partOf": {"reference": "Encounter/ward-2"}},
    ]
    as_of = stay_end or "2026-01-20T10:00:00Z"
    expected = fetch_risks(demo_server, make_bundle(PATIENT, stay, CONDITION), as_of=as_of)
    bundle = make_bundle(PATIENT, stay, *parts, make_condition("I50.23", "consult"))
    assert "mortality" in expected
    assert fetch_risks(demo_server, bundle, as_of=as_of) == expected


def test_now_and_timestamp_count_todays_results_and_ignore_an_expected_end(demo_server):
    now = datetime.now(UTC)
    start, end = ((now + timedelta(hours=hours)).isoformat() for hours in (-30, 48))
    lactate = make_resource(
        "Observation",
        code=make_concept("2524-7", LOINC),
        effectiveDateTime=now.date().isoformat(),
        valueQuantity={"value": 15, "code": "mmol/L"},
    )
    resources = PATIENT, make_encounter("stay-1", start, end, status="unknown")
    baseline = fetch_risks(demo_server, make_bundle(*resources), as_of="now")["hospital_mortality"]
    for risks in (
        fetch_risks(demo_server, make_bundle(*resources, lactate), as_of="now"),
        fetch_risks(demo_server, make_bundle(*resources, lactate, timestamp=now.isoformat())),
    ):
        assert risks["hospital_mortality"] > 2 * baseline


def test_notes_report_hidden_and_unreadable_entries(demo_server):
    lab = LAB | {"valueQuantity": {"value": 1.7, "unit": "furlongs"}}
    notes = fetch_notes(demo_server, make_bundle(PATIENT, STAY, CONDITION, lab), as_of="2026-01-13")
    assert "Unreadable values: 1 of the labs." in notes
    assert "Hidden, since they are dated after the prediction time: 1 diagnoses." in notes


@pytest.mark.parametrize("extra_resource", [make_outcome("suppressed"), make_resource("Condition")])
def test_converted_journey_scores_the_same_on_predict(demo_server, extra_resource):
    open_stay = STAY | {"status": "in-progress"}
    bundle = make_bundle(PATIENT, open_stay, LAB, extra_resource, timestamp="2026-01-13T10:00:00Z")
    converted = demo_server.post("/convert/fhir", json=bundle).json()
    prediction = demo_server.post("/predict", content=json.dumps(converted["journey"])).json()
    assert prediction["set_aside"] == converted["set_aside"]
    assert fetch_risks(demo_server, bundle) == {
        task: pytest.approx(100 * score["probability"])
        for task, score in prediction["scores"].items()
        if score["status"] == "ok"
    }
