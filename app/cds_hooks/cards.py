"""Format a prediction as one CDS Hooks card."""

import re
import textwrap
import uuid
from collections import defaultdict
from typing import Any

from app.fhir.risk_assessment import list_caveats
from behrt.explain.reasons import ASSOCIATION_DISCLAIMER, format_top_reasons
from behrt.inference.withholding import WITHHELD_PREFIX, is_withheld
from behrt.schema.prediction import ModelId, Prediction
from behrt.tasks.definitions import Tasks

_MAX_SUMMARY_LENGTH = 139
_MAX_SUMMARY_RISKS = 4


def build_cards(prediction: Prediction, tasks: Tasks) -> dict[str, Any]:
    model, scores = prediction["model"], prediction["scores"]
    risks = {
        name: _format_percentage(score["probability"])
        for name, score in scores.items()
        if score["status"] == "ok"
    }
    if risks:
        labeled_risks = [f"{name.replace('_', ' ')} {risk}" for name, risk in risks.items()]
        withheld_count = sum(map(is_withheld, scores.values()))
        heading = f"Risks ({withheld_count} withheld)" if withheld_count else "Risks"
        summary = f"{heading}: {', '.join(labeled_risks[:_MAX_SUMMARY_RISKS])}"
        paragraphs = _format_risk_details(prediction, tasks, risks)
        paragraphs += map(_escape_markdown, _list_withheld_tasks(prediction))
    else:
        reasons = [score["reason"] for score in scores.values() if score["status"] != "ok"]
        reasons.sort(key=lambda reason: not reason.startswith(WITHHELD_PREFIX))
        summary = f"No risk score: {reasons[0]}"
        paragraphs = [_escape_markdown(reason) for reason in dict.fromkeys(reasons)]
    paragraphs += map(_escape_markdown, list_caveats(prediction))
    return _build_response(model, summary, paragraphs)


def build_unscored_cards(model: ModelId, reason: str) -> dict[str, Any]:
    """Build the response for a valid record that has no journey."""
    return _build_response(model, f"No risk score: {reason.lower()}", [f"{reason}."])


def _list_withheld_tasks(prediction: Prediction) -> list[str]:
    task_names_by_reason = defaultdict(list)
    for name, score in prediction["scores"].items():
        if score["status"] != "ok" and is_withheld(score):
            task_names_by_reason[score["reason"]].append(name.replace("_", " "))
    return [
        f"Withheld ({', '.join(names)}): {reason.removeprefix(WITHHELD_PREFIX)}."
        for reason, names in task_names_by_reason.items()
    ]


def _build_response(model: ModelId, summary: str, paragraphs: list[str]) -> dict[str, Any]:
    if model["demo"]:
        summary = f"DEMO, not for care. {summary}"
    card = {
        "uuid": str(uuid.uuid4()),
        "summary": textwrap.shorten(summary, _MAX_SUMMARY_LENGTH),
        "detail": "\n\n".join(paragraphs),
        # An action threshold is a site's clinical decision, so no card indicates urgency.
        "indicator": "info",
        "source": {"label": f"behrt-risk: {model['name']} {model['version']}"},
    }
    return {"cards": [card]}


def _format_risk_details(prediction: Prediction, tasks: Tasks, risks: dict[str, str]) -> list[str]:
    """Return Markdown paragraphs: a table of `risks`, and a disclaimer if it includes reasons."""
    reasons = {name: format_top_reasons(prediction, name) or "" for name in risks}
    rows = [["Outcome", "Risk", "Main reasons"], ["---"] * 3]
    for name, risk in risks.items():
        cells = (tasks[name].description or name, risk, reasons[name])
        rows.append([_escape_markdown(cell) for cell in cells])
    if any(reasons.values()):
        return [_format_table(rows), ASSOCIATION_DISCLAIMER]
    return [_format_table([row[:2] for row in rows])]


def _format_table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _format_percentage(probability: float) -> str:
    if probability < 0.001:
        return "<0.1%"
    return f"{probability:.1%}" if probability < 0.1 else f"{probability:.0%}"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#~!&])", r"\\\1", " ".join(text.split()))
