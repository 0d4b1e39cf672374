"""The small-group rule: a report describes no group of fewer than `MIN_CELL_SIZE` patients."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import SerializerFunctionWrapHandler, WrapSerializer

from behrt.artifacts.model_card import TaskMetrics
from training.data.vocabulary import MIN_CELL_SIZE


def is_reportable(metrics: TaskMetrics) -> bool:
    return (metrics.patients or 0) >= MIN_CELL_SIZE


def is_small_group(patient_count: int) -> bool:
    return 0 < patient_count < MIN_CELL_SIZE


def select_reportable_counts(
    row_counts: Mapping[str, int], patient_counts: Mapping[str, int]
) -> dict[str, int]:
    """Return the `row_counts` of the reasons that affect at least `MIN_CELL_SIZE` patients."""
    return {
        reason: count
        for reason, count in row_counts.items()
        if patient_counts.get(reason, 0) >= MIN_CELL_SIZE
    }


def _serialize_metrics(metrics: TaskMetrics, serialize: SerializerFunctionWrapHandler) -> Any:
    fields = serialize(metrics)
    if is_small_group(metrics.patients or 0):
        return dict.fromkeys(fields) | {"intervals": {}}
    return fields


ReportedMetrics = Annotated[TaskMetrics, WrapSerializer(_serialize_metrics)]
"""In report.json, a small group's counts and metrics are null."""
