"""Format a prediction as FHIR RiskAssessment resources, one for each task."""

import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from behrt import timestamps
from behrt.explain.reasons import ASSOCIATION_DISCLAIMER, format_top_reasons
from behrt.schema.prediction import Prediction, Score
from behrt.tasks.definitions import Task, Tasks

TASK_SYSTEM = "urn:behrt-risk:task"
_COUNTED_WARNINGS = ("unknown_code", "unused", "more_warnings", "not_yet_known", "set_aside")
"""The counts in the caveats replace these warnings."""


def list_caveats(prediction: Prediction) -> Iterator[str]:
    """Yield sentences on the demo status, the warnings, and all input that was not used."""
    if prediction["model"]["demo"]:
        yield "Demo model, trained on synthetic patients: not for patient care."
    for kind, coverage in prediction["coverage"].items():
        recognized_count = coverage["known"] + coverage["related"]
        if recognized_count < coverage["total"]:
            yield f"The model could read {recognized_count} of {coverage['total']} {kind}."
        if count := coverage["unreadable_values"]:
            yield f"Unreadable values: {count} of the {kind}."
        if count := coverage["not_yet_known"]:
            yield f"Hidden, since they are dated after the prediction time: {count} {kind}."
    messages = {warning["code"]: warning["message"] for warning in prediction["warnings"]}
    for code, message in messages.items():
        if code not in _COUNTED_WARNINGS:
            yield f"Warning {code}: {message}."
    for reason, count in sorted(prediction.get("set_aside", {}).items()):
        yield f"Set aside: {count} {reason}."


def build_risk_assessments(prediction: Prediction, tasks: Tasks) -> dict[str, Any]:
    caveats = list(list_caveats(prediction))
    resources = [
        _build_resource(prediction, name, tasks[name], caveats) for name in prediction["scores"]
    ]
    entries = [
        {"fullUrl": f"urn:uuid:{resource['id']}", "resource": resource} for resource in resources
    ]
    return {"resourceType": "Bundle", "type": "collection", "entry": entries}


def _build_resource(
    prediction: Prediction, task_name: str, task: Task, notes: list[str]
) -> dict[str, Any]:
    model, score = prediction["model"], prediction["scores"][task_name]
    resource: dict[str, Any] = {
        "resourceType": "RiskAssessment",
        "id": str(uuid.uuid4()),
        "status": "final" if score["status"] == "ok" else "cancelled",
        "method": {"text": f"{model['name']} {model['version']} ({model['architecture']})"},
        "code": {
            "coding": [{"system": TASK_SYSTEM, "code": task_name}],
            "text": task.description or task_name,
        },
        "subject": {"reference": f"Patient/{prediction['patient_id']}"},
        "occurrenceDateTime": prediction["as_of"],
    }
    if score["status"] == "ok":
        resource["prediction"] = list(_build_prediction_elements(task_name, task, score))
        if reasons := format_top_reasons(prediction, task_name):
            resource["prediction"][0]["rationale"] = f"{reasons}. {ASSOCIATION_DISCLAIMER}"
    else:
        notes = [f"Not applicable: {score['reason']}.", *notes]
    if notes:
        resource["note"] = [{"text": text} for text in notes]
    return resource


def _build_prediction_elements(
    task_name: str, task: Task, score: Score
) -> Iterator[dict[str, Any]]:
    """Yield the element for the task's horizon, then those for the rest of its curve."""
    points = [(score["horizon_days"], score["probability"])]
    points += [
        (point["days"], point["probability"])
        for point in score["curve"]
        if point["days"] != score["horizon_days"]
    ]
    for days, probability in points:
        suffix = f" {'over' if task.is_duration else 'within'} {days:g} days" if days else ""
        element = {
            "outcome": {"text": task_name.replace("_", " ") + suffix},
            # FHIR R4 defines this field as a percentage.
            "probabilityDecimal": round(100 * probability, 5),
        }
        if days and (start := score["window"]["start"]):
            start_instant = timestamps.to_latest_instant(datetime.fromisoformat(start))
            end = timestamps.format_instant(start_instant + round(days * timestamps.DAY))
            element["whenPeriod"] = {"start": start, "end": end}
        yield element
