"""The mapping from names in the code to the spellings that released files and clients rely on."""

from collections.abc import Mapping

WEIGHT_NAMES = {
    "token_embeddings": "tokens",
    "knowledge_projection": "f",
    "knowledge_to_hidden": "meaning",
    "pooler": "pool",
    "attention_output": "mix",
    "attention_norm": "attended_norm",
    "up_projection": "widen",
    "down_projection": "narrow",
}
"""An encoder module's name, and its name in `weights.safetensors`."""

SCHEMA_NAMES = {
    "AttendedPosition": "Attended",
    "Attribution": "Share",
    "CohortSummary": "Cohort",
    "CurvePoint": "Point",
    "DriftBaseline": "Usual",
    "ErrorDetail": "Fault",
    "InputWarning": "Notice",
    "ModelSize": "Size",
    "ScoreWindow": "Dates",
    "TaskMetrics": "Figures",
    "VisitAttribution": "VisitShare",
}
"""A class's name, and its component name in the OpenAPI document."""

PRECISION_REPORT_KEYS = {
    "passed": "passed",
    "cohort_description": "patients",
    "prediction_count": "moments",
    "mean_error": "mean",
    "p999_error": "rare",
    "log_odds_error": "log_odds",
}
"""A field of `PrecisionReport`, and its key in `precisions.json`."""

ONNX_DIMENSION_NAMES = {"batch": "batch", "positions": "slots", "features": "entries"}
"""A dynamic dimension of the encoder's inputs, and its name in an exported graph."""

_MODULE_NAMES = {stored_name: name for name, stored_name in WEIGHT_NAMES.items()}


def to_stored_weight_names[T](weights: Mapping[str, T]) -> dict[str, T]:
    return _rename_key_parts(weights, WEIGHT_NAMES)


def from_stored_weight_names[T](weights: Mapping[str, T]) -> dict[str, T]:
    return _rename_key_parts(weights, _MODULE_NAMES)


def _rename_key_parts[T](weights: Mapping[str, T], names: Mapping[str, str]) -> dict[str, T]:
    return {
        ".".join(names.get(part, part) for part in key.split(".")): weight
        for key, weight in weights.items()
    }
