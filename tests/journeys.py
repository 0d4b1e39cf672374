"""Builders for test journeys, and shortcuts to their records, outcomes and scores."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from app import DEMO_BUNDLE_PATH, EXAMPLE_JOURNEY_PATH
from behrt import timestamps
from behrt.artifacts.artifact import Bundle
from behrt.schema.parsing import validate_journey
from behrt.sources.synthetic import SyntheticSource
from behrt.tasks.definitions import read_tasks
from behrt.tasks.eligibility import get_ineligibility_reason, get_task_window
from behrt.tasks.follow_up import FollowUpRule
from behrt.tasks.labels import OutcomeLabeler
from behrt.timeline.timeline import PatientRecord

TASKS = read_tasks()
CASES_DIRECTORY = Path(__file__).with_name("cases")
"""Invented records with the faults of real exports, each beside a clean control."""


def load_example():
    return json.loads(EXAMPLE_JOURNEY_PATH.read_text())


def make_visit(start, end=None, *diagnoses, **fields):
    return {"start": start, "end": end, "diagnoses": list(diagnoses), **fields}


def make_patient(*visits, **fields):
    return {"birth_date": "1950-01-01", "sex": "female", "visits": list(visits), **fields}


def parse_instant(text):
    return timestamps.to_latest_instant(timestamps.parse_timestamp(text))


@cache
def load_demo_tokenizer():
    return Bundle(DEMO_BUNDLE_PATH).tokenizer


def build_record(document, **options):
    return PatientRecord(validate_journey(document), load_demo_tokenizer().catalog, **options)


def observe_outcome(task, document, as_of):
    """Return the observed outcome, or the reason that the task does not apply."""
    record = build_record(document)
    timeline = record.cut_at(parse_instant(as_of))
    window = get_ineligibility_reason(timeline) or get_task_window(TASKS[task], timeline)
    if isinstance(window, str):
        return window
    follow_up = FollowUpRule("stated", parse_instant("2030-01-01"))(record)
    return OutcomeLabeler(record, follow_up).observe_outcome(TASKS[task], timeline, window)


def compute_scores(scorer, document):
    return scorer.score_journey(validate_journey(document))["scores"]


def write_jsonl(path, documents):
    path.write_text("".join(json.dumps(document) + "\n" for document in documents))
    return path


def generate_journeys(count, seed=0):
    return [
        journey.model_dump(mode="json", exclude_none=True)
        for journey in SyntheticSource(count, seed)
    ]


def generate_labeled_cohort(count, seed=0, shift=0.0):
    """Generate stays labeled at admission, with a risk that depends on diagnosis and age."""
    random, documents = np.random.default_rng(seed), []
    effects = {"A41.9": 2.0, "J18.9": 1.0, "I10": -0.5, "K21.9": -1.5}
    for index in range(count):
        code, age = str(random.choice([*effects])), int(random.integers(20, 90))
        has_sepsis = bool(random.logistic() < effects[code] + (age - 55) / 25 - 1.2 + shift)
        discharge_code = "R65.20" if random.random() < (0.7 if has_sepsis else 0.1) else "E11.9"
        start = "2020-01-10T08:00:00Z"
        documents.append(
            make_patient(
                make_visit(start, "2020-01-14", {"code": code, "time": start}, discharge_code),
                patient_id=f"patient-{seed}-{index}",
                sex=("female", "male")[index % 2],
                birth_date=2020 - age,
                labels=[{"task": "sepsis", "as_of": start, "value": has_sepsis}],
            )
        )
    return documents


def load_case(name):
    """Return a journey of tests/cases/journeys."""
    return json.loads((CASES_DIRECTORY / "journeys" / f"{name}.json").read_text())
