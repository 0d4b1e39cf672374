"""The conversion of a journey's visits into encounters of normalized clinical events."""

from collections.abc import Iterable
from operator import attrgetter

from behrt import timestamps
from behrt.schema.entries import Entry
from behrt.schema.journey import ENTRY_KINDS, Visit
from behrt.terminology.terms import ResolveTerm, Term
from behrt.timeline.encounters import STAY_TYPES, ClinicalEvent, Encounter
from behrt.timestamps import NEVER

BY_AVAILABILITY = attrgetter("available_at")
_LIFESTYLE_TERMS = {kind: Term(kind, kind, "") for kind in ("bmi", "smoking")}


def build_encounter(visit: Visit, visit_index: int, resolve_term: ResolveTerm) -> Encounter:
    start = timestamps.to_earliest_instant(visit.start)
    end = timestamps.to_latest_instant(visit.end) if visit.end else NEVER
    default_time = end if visit.end else start
    events: list[ClinicalEvent] = []
    for kind in ENTRY_KINDS:
        if entries := getattr(visit, kind):
            events += build_events(kind, entries, visit_index, start, default_time, resolve_term)
    if visit.bmi:
        events.append(_build_lifestyle_event("bmi", "", visit.bmi, default_time, visit_index))
    if visit.smoking:
        events.append(
            _build_lifestyle_event("smoking", visit.smoking, None, default_time, visit_index)
        )
    events.sort(key=BY_AVAILABILITY)
    return Encounter(
        type=visit.type,
        start=start,
        end=end,
        start_is_date_only=timestamps.is_date_only(visit.start),
        end_is_date_only=visit.end is not None and timestamps.is_date_only(visit.end),
        planned=bool(visit.planned) and visit.type in STAY_TYPES,
        visit_indices=[visit_index],
        events=events,
    )


def build_events(
    kind: str,
    entries: Iterable[Entry],
    visit_index: int,
    visit_start: int,
    default_time: int,
    resolve_term: ResolveTerm,
) -> list[ClinicalEvent]:
    """Normalize `entries`, of which those with no `time` become available at `default_time`."""
    events = []
    previous_timestamp, time, available_at = None, default_time, default_time
    for entry_index, entry in enumerate(entries):
        if entry.time is not previous_timestamp:
            previous_timestamp = entry.time
            time = timestamps.to_latest_instant(entry.time) if entry.time else default_time
            available_at = time if time > visit_start else visit_start
        value = entry.value
        term = resolve_term(kind, entry.system, entry.code, entry.unit, value is not None)
        if value is None:
            value = term.text_quantity
        if value is not None and not term.minimum <= value <= term.maximum:
            term, value = term.read_value(value)
        events.append(
            ClinicalEvent(
                available_at,
                -NEVER if entry.historical else time,
                term.kind,
                term.key,
                value,
                term.unit,
                entry.primary is True,
                visit_index,
                entry_index,
                term,
            )
        )
    return events


def _build_lifestyle_event(
    kind: str, key: str, value: float | None, time: int, visit_index: int
) -> ClinicalEvent:
    term = _LIFESTYLE_TERMS[kind]
    return ClinicalEvent(time, time, kind, key, value, "", False, visit_index, None, term)
