import gzip
import json

import pytest

from behrt.errors import InputError
from behrt.sources.detection import open_source
from tests.journeys import parse_instant
from tests.resources import (
    ICD10,
    LOINC,
    SNOMED,
    load_example_resources,
    make_bundle,
    make_concept,
    make_resource,
)
from tests.sources import read_source

DRUG = make_concept("furosemide")


def read_bundle(directory, *extra_resources, resources=None):
    (path := directory / "bundle.json").write_text(
        json.dumps(
            make_bundle(*(resources or load_example_resources()), *extra_resources), indent=1
        )
    )
    return read_source(path)


def read_first_visit(directory, *extra_resources):
    return read_bundle(directory, *extra_resources).journeys["example-1"].visits[0]


def test_bundles_transactions_and_bulk_files_give_the_same_journey(tmp_path):
    expected = read_bundle(tmp_path).journeys
    assert expected["example-1"].visits[0].labs[0].time.isoformat() == "2026-01-12T11:05:00+00:00"

    (bulk := tmp_path / "bulk").mkdir()
    (bulk / "manifest.json").write_text('{"output": []}')
    for resource in load_example_resources():
        (bulk / f"{resource['resourceType']}.ndjson.gz").write_bytes(
            gzip.compress(json.dumps(resource).encode() + b"\n\n")
        )
    assert read_source(bulk).journeys == expected
    next(iter(source := open_source(str(bulk))))
    assert source.skipped_rows == {"JSON files with no resource in them": 1}

    entries = [
        {"fullUrl": f"urn:uuid:{resource.pop('id')}", "resource": resource}
        for resource in load_example_resources()
    ]
    text = (
        json.dumps(make_bundle() | {"entry": entries[::-1]})
        .replace('"Patient/', '"urn:uuid:')
        .replace('"Encounter/', '"urn:uuid:')
    )
    (transaction := tmp_path / "transaction.json").write_text(text)
    assert read_source(transaction).journeys == expected


@pytest.mark.parametrize(
    "excluded_resource",
    [
        make_resource(
            "Condition",
            code=make_concept("C34.90", ICD10),
            verificationStatus=make_concept("refuted"),
        ),
        make_resource(
            "Condition",
            code=make_concept("C34.90", ICD10),
            verificationStatus=make_concept("entered-in-error"),
        ),
        make_resource("Procedure", code=make_concept("5A09357"), status="not-done"),
        make_resource("Procedure", code=make_concept("5A09357"), status="Entered-In-Error"),
        make_resource("Observation", code=make_concept("2524-7", LOINC), status="cancelled"),
        make_resource("Observation", code=make_concept("2524-7", LOINC), status="entered-in-error"),
        make_resource("MedicationRequest", medicationCodeableConcept=DRUG, status="cancelled"),
        make_resource(
            "MedicationRequest", medicationCodeableConcept=DRUG, status="active", doNotPerform=True
        ),
        make_resource("MedicationStatement", medicationCodeableConcept=DRUG, status="not-taken"),
        load_example_resources()[1] | {"id": "stay-2", "status": "cancelled"},
        load_example_resources()[1] | {"id": "stay-2", "status": "planned"},
    ],
)
def test_skips_refuted_cancelled_and_erroneous_resources(tmp_path, excluded_resource):
    contents = read_bundle(tmp_path, excluded_resource)
    journey = contents.journeys["example-1"]
    assert journey.visits == read_bundle(tmp_path).journeys["example-1"].visits
    assert [(item.row_count, item.withholds) for item in journey.set_aside] == [(1, False)]
    assert contents.set_aside.total() == 1


def test_prefers_icd_to_snomed_and_ignores_backdated_onset(tmp_path):
    codings = (
        make_concept("233604007", SNOMED)["coding"]
        + make_concept("J18.9", "urn:oid:2.16.840.1.113883.6.90")["coding"]
    )
    record = read_bundle(
        tmp_path, make_resource("Condition", code={"coding": codings}, onsetDateTime="2026-01-10")
    ).build_record("example-1")
    assert not record.cut_at(parse_instant("2026-01-16")).diagnoses
    assert {event.key for event in record.full_timeline.diagnoses} == {
        "icd10cm:I5023",
        "icd10cm:J189",
    }


def test_resolves_referenced_and_contained_medications(tmp_path):
    def make_medication(name):
        return {"resourceType": "Medication", "id": "m", "code": make_concept(name)}

    referencing_request = make_resource(
        "MedicationRequest",
        medicationReference={"reference": "https://ehr.example/Medication/m/_history/2"},
    )
    containing_request = make_resource(
        "MedicationRequest",
        medicationReference={"reference": "#m"},
        contained=[make_medication("inner")],
    )
    assert [
        entry.code
        for entry in read_first_visit(
            tmp_path, referencing_request, containing_request, make_medication("outer")
        ).medications
    ] == ["outer", "inner"]


def test_missing_medication_is_counted_or_read_from_its_display(tmp_path):
    references = [
        {"reference": "Medication/1"},
        {"reference": "Medication/2", "display": "heparin"},
    ]
    journey = read_bundle(
        tmp_path,
        {"resourceType": "Medication", "id": "3", "code": DRUG},
        *(make_resource("MedicationRequest", medicationReference=item) for item in references),
    ).journeys["example-1"]
    assert [entry.code for entry in journey.visits[0].medications] == ["heparin"]
    assert [(item.kind, item.withholds) for item in journey.set_aside] == [("medications", False)]


def test_observations_give_bmi_smoking_components_and_coded_answers(tmp_path):
    def make_observation(code, **fields):
        return make_resource(
            "Observation", status="final", code=make_concept(code, LOINC), **fields
        )

    systolic = {
        "code": make_concept("8480-6", LOINC),
        "valueQuantity": {"value": 81, "code": "mm[Hg]"},
    }
    visit = read_first_visit(
        tmp_path,
        make_observation("39156-5", valueQuantity={"value": 31.5}),
        make_observation("72166-2", valueCodeableConcept=make_concept("8517006", SNOMED)),
        make_observation("85354-9", component=[systolic]),
        make_observation("94500-6", valueCodeableConcept=make_concept("260415000", SNOMED)),
        make_observation("10839-9", valueQuantity={"value": 0.01, "comparator": "<"}),
    )
    assert (visit.bmi, visit.smoking) == (31.5, "former")
    assert [(entry.code, entry.value) for entry in visit.observations] == [
        ("85354-9", None),
        ("8480-6", 81),
        ("94500-6=260415000", None),
        ("10839-9", 0.01),
    ]


def test_in_progress_encounter_ignores_period_end(tmp_path):
    resources = load_example_resources()
    resources[1]["status"] = "in-progress"
    assert (
        read_bundle(tmp_path, resources=resources).build_record("example-1").full_timeline.open_stay
    )


def test_invalid_resource_error_includes_entry_index(tmp_path):
    with pytest.raises(InputError, match=r"bundle\.json, entry\[4\]: code"):
        read_bundle(tmp_path, make_resource("Condition", code="I10"))


@pytest.mark.parametrize(
    ("patient_count", "expected"), [(10, {}), (11, {"snomed:233604007": "Pneumonia"})]
)
def test_display_becomes_description_only_if_11_patients_share_it(
    tmp_path, patient_count, expected
):
    concept = {"coding": [{"system": SNOMED, "code": "233604007", "display": "Pneumonia"}]}
    resources = []
    for index in range(patient_count):
        condition = make_resource(
            "Condition", code=concept, subject={"reference": f"Patient/{index}"}
        )
        resources += [load_example_resources()[0] | {"id": str(index)}, condition, condition]
    read_bundle(tmp_path, resources=resources)
    source = open_source(str(tmp_path))
    list(source)
    assert source.read_descriptions() == expected
