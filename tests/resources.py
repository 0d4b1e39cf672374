"""Builders of FHIR resources."""

import copy
import json

from app.api.openapi import EXAMPLE_FHIR_BUNDLE
from tests.journeys import CASES_DIRECTORY

ICD10, SNOMED, LOINC = (
    "http://hl7.org/fhir/sid/icd-10-cm",
    "http://snomed.info/sct",
    "http://loinc.org",
)
STAY_REFERENCES = {
    "subject": {"reference": "Patient/example-1"},
    "encounter": {"reference": "Encounter/stay-1"},
}


def make_concept(code, system=None):
    return {"coding": [{"code": code} | ({"system": system} if system else {})]}


def load_example_resources():
    """Return copies of the example's Patient, Encounter, Condition and Observation."""
    return [copy.deepcopy(entry["resource"]) for entry in EXAMPLE_FHIR_BUNDLE["entry"]]


def make_resource(resource_type, **fields):
    return {"resourceType": resource_type, **STAY_REFERENCES, **fields}


def make_bundle(*resources, **fields):
    return {
        "resourceType": "Bundle",
        "type": "collection",
        "entry": [{"resource": resource} for resource in resources],
        **fields,
    }


def make_encounter(encounter_id, start, end=None, encounter_class="IMP", **fields):
    return {
        "resourceType": "Encounter",
        "id": encounter_id,
        "status": "finished" if end else "in-progress",
        "class": {"code": encounter_class},
        "subject": STAY_REFERENCES["subject"],
        "period": {"start": start} | ({"end": end} if end else {}),
        **fields,
    }


def make_condition(code, encounter_id=None, **fields):
    return {
        "resourceType": "Condition",
        "subject": STAY_REFERENCES["subject"],
        "code": make_concept(code, ICD10),
        **({"encounter": {"reference": f"Encounter/{encounter_id}"}} if encounter_id else {}),
        **fields,
    }


def make_outcome(code, severity="warning"):
    return {"resourceType": "OperationOutcome", "issue": [{"severity": severity, "code": code}]}


def load_fhir_case(name):
    return json.loads((CASES_DIRECTORY / "fhir" / f"{name}.json").read_text())
