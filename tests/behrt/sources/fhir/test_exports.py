"""Directories of pages, incremental exports and merged patients."""

import json
import shutil

import pytest

from behrt.errors import InputError
from behrt.sources.fhir import files
from tests.journeys import CASES_DIRECTORY
from tests.resources import load_example_resources, make_bundle, make_condition, make_outcome
from tests.sources import read_source

EXPORTS = CASES_DIRECTORY / "fhir-exports"
PATIENT, STAY, CONDITION, LAB = load_example_resources()


def list_diagnoses(journey):
    return [entry.code for visit in journey.visits for entry in visit.diagnoses]


def write_documents(directory, **documents):
    """Write each list as NDJSON, and each other document as JSON."""
    for name, document in documents.items():
        if isinstance(document, list):
            (directory / f"{name}.ndjson").write_text("\n".join(map(json.dumps, document)))
        else:
            (directory / f"{name}.json").write_text(json.dumps(document))
    return directory


def make_page(code, **urls):
    links = [
        {"relation": relation, "url": f"https://ehr.example/Condition?page={number}"}
        for relation, number in urls.items()
    ]
    return make_bundle(make_condition(code, "stay-1"), type="searchset", link=links)


def test_pages_are_joined():
    journey = read_source(EXPORTS / "pages-control").journeys["p"]
    assert list_diagnoses(journey) == ["I50.23", "C25.9", "C78.7"]


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("page-missing", r"page1\.json: .* another is missing"),
        ("page-truncated", r"page2\.json: Not valid JSON"),
    ],
)
def test_missing_or_truncated_page_stops(name, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_source(EXPORTS / name)


def test_missing_middle_page_stops(tmp_path):
    write_documents(
        tmp_path,
        record=[PATIENT, STAY],
        first=make_page("I10", self=1, next=2),
        third=make_page("C25.9", self=3, previous=2),
    )
    with pytest.raises(InputError, match="another is missing"):
        read_source(tmp_path)
    write_documents(tmp_path, second=make_page("N18.4", self=2, previous=1, next=3))
    assert list_diagnoses(read_source(tmp_path).journeys["example-1"]) == ["I10", "N18.4", "C25.9"]


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        ({"output": [{"type": "Condition", "count": 2}]}, "at least 2 Condition"),
        ({"output": [{"type": "Procedure"}]}, "at least 1 Procedure"),
        ([make_outcome("exception", "error")], "failed search or export"),
        ([make_outcome("suppressed")], "suppressed resources"),
        ([LAB | {"subject": {"reference": "Patient/0001"}}], "1 of 1 Observation"),
        (make_bundle(CONDITION, total=5), "another is missing"),
    ],
)
def test_incomplete_export_stops(tmp_path, document, expected_message):
    write_documents(tmp_path, record=[PATIENT, STAY, CONDITION], extra=document)
    with pytest.raises(InputError, match=expected_message):
        read_source(tmp_path)


def test_manifest_and_log_of_a_complete_export_are_accepted(tmp_path):
    write_documents(
        tmp_path,
        record=[PATIENT, STAY, CONDITION],
        manifest={"output": [{"type": "Condition", "count": 1}]},
        log=[{"exportId": "1", "eventDetail": {"resourceType": "Condition"}}],
    )
    assert list_diagnoses(read_source(tmp_path).journeys["example-1"]) == ["I50.23"]


@pytest.mark.parametrize("first_run_name", ["run-9", "run-09"])
def test_newest_version_wins_and_deletions_apply(tmp_path, first_run_name):
    directory = shutil.copytree(EXPORTS / "incremental", tmp_path / "export")
    (directory / "run-9").rename(directory / first_run_name)
    journeys = read_source(directory).journeys
    assert journeys["a"].death_date.isoformat() == "2024-03-09T12:00:00+00:00"
    assert journeys["a"].visits[0].end == journeys["a"].death_date
    assert list_diagnoses(journeys["b"]) == ["I10"]


def test_version_created_after_a_deletion_is_kept(tmp_path):
    deletion = make_bundle(type="transaction", meta={"lastUpdated": "2026-02-01T00:00:00Z"})
    deletion["entry"] = [{"request": {"method": "DELETE", "url": "Condition/condition-1"}}]
    condition = CONDITION | {"meta": {"lastUpdated": "2026-03-01T00:00:00Z"}}
    write_documents(tmp_path, record=[PATIENT, STAY, condition], deleted=[deletion])
    assert list_diagnoses(read_source(tmp_path).journeys["example-1"]) == ["I50.23"]


@pytest.mark.parametrize("partition_bytes", [2**24, 100])
def test_merged_patients_are_one_patient(monkeypatch, partition_bytes):
    monkeypatch.setattr(files, "_PARTITION_BYTES", partition_bytes)
    ((patient_id, journey),) = read_source(EXPORTS / "merged-patient").journeys.items()
    assert patient_id == "new"
    assert list_diagnoses(journey) == ["I50.9", "I50.9"]
    assert journey.death_date.isoformat() == "2024-03-25T12:00:00+00:00"


def test_layout_maps_a_vendor_class(tmp_path):
    shutil.copy(CASES_DIRECTORY / "fhir" / "class-vendor-code.json", tmp_path)
    (tmp_path / "layout.toml").write_text('[values.type]\n"3" = "inpatient"\n')
    expected = read_source(CASES_DIRECTORY / "fhir" / "class-control.json").journeys
    assert read_source(tmp_path).journeys == expected
