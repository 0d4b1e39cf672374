"""Context features of the prediction time and of each visit, such as age, timing and position."""

from collections.abc import Set
from typing import Any

from behrt.timeline.encounters import Encounter
from behrt.timeline.timeline import PatientRecord, Timeline
from behrt.timestamps import DAY, NEVER

ContextFeature = tuple[str, Any]
"""A token family of the vocabulary, and its categorical or numeric value."""


def get_prediction_context(
    timeline: Timeline, latest_entry_time: int | None, enabled_kinds: Set[str]
) -> list[ContextFeature]:
    as_of = timeline.as_of
    features = [
        *_get_demographics(timeline.record, as_of, enabled_kinds),
        ("moment", timeline.phase),
    ]
    if timeline.open_stay:
        features.append(("days_in_stay", (as_of - timeline.open_stay.duration_start) / DAY))
    elif timeline.stays:
        features.append(("days_since_discharge", (as_of - timeline.stays[-1].end) / DAY))
    if timeline.open_icu:
        features.append(("days_in_icu", (as_of - timeline.open_icu.duration_start) / DAY))
    if latest_entry_time is not None:
        features.append(("days_since_entry", (as_of - latest_entry_time) / DAY))
    if "timing" in enabled_kinds:
        features.append(("stays", len(timeline.stays)))
    return features


def get_visit_context(
    record: PatientRecord, encounter: Encounter, position: int, enabled_kinds: Set[str]
) -> list[ContextFeature]:
    """Return the features of `encounter` that do not depend on `as_of`."""
    features = _get_demographics(record, encounter.start, enabled_kinds)
    if "position" in enabled_kinds:
        features.append(("position", position))
    if "segment" in enabled_kinds:
        features.append(("segment", "ab"[position % 2]))
    if "timing" in enabled_kinds:
        features.append(("type", encounter.type))
        if encounter.type == "inpatient":
            if not encounter.is_open:
                features.append(("days_long", (encounter.end - encounter.duration_start) / DAY))
            flags = {
                "open": encounter.is_open,
                "planned": encounter.planned,
                "icu": encounter.icu_stays,
            }
            features += [(flag, "yes") for flag, is_set in flags.items() if is_set]
    return features


def get_recency_context(timeline: Timeline, encounter: Encounter) -> tuple[ContextFeature, ...]:
    if encounter.end == NEVER:
        days_feature = "days_long", (timeline.as_of - encounter.duration_start) / DAY
    else:
        days_feature = "days_ago", (timeline.as_of - encounter.end) / DAY
    is_latest = timeline.stays and encounter.visit_indices is timeline.stays[-1].visit_indices
    return (days_feature, ("latest_stay", "yes")) if is_latest else (days_feature,)


def _get_demographics(
    record: PatientRecord, instant: int, enabled_kinds: Set[str]
) -> list[ContextFeature]:
    features: list[ContextFeature] = (
        [("age", record.get_age(instant))] if "age" in enabled_kinds else []
    )
    return [*features, ("sex", record.journey.sex)] if "sex" in enabled_kinds else features
