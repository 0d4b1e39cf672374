"""An explanation's largest attributions, formatted as one line of text."""

from behrt.schema.prediction import Prediction, Reason

ASSOCIATION_DISCLAIMER = "Reasons are associations in the training data, and not causes."
_MAX_REASON_COUNT = 3


def format_top_reasons(prediction: Prediction, task: str) -> str | None:
    if not (explanation := prediction.get("explanations", {}).get(task)):
        return None
    return "; ".join(map(_format_reason, explanation["entries"][:_MAX_REASON_COUNT])) or None


def _format_reason(reason: Reason) -> str:
    value = f"{reason['value']:g}" if isinstance(reason["value"], float) else reason["value"]
    parts = (reason["description"], value, reason["unit"])
    label = " ".join(str(part) for part in parts if part not in (None, "", "yes"))
    direction = "raises" if reason["attribution"] > 0 else "lowers"
    return f"{label} ({direction})"
