"""Assembly of one patient's rows into a `Journey`, by applying each rule of this package."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from behrt import timestamps
from behrt.errors import FieldError
from behrt.schema.journey import ENTRY_KINDS, MAX_BMI, MIN_BMI, Journey
from behrt.schema.parsing import InputLimits, validate_journey
from behrt.sources.layout import Layout
from behrt.sources.normalization.billing import (
    correct_kind,
    resolve_billing_times,
    split_code_lists,
)
from behrt.sources.normalization.dates import normalize_dates
from behrt.sources.normalization.deaths import complete_fatal_visit, resolve_death
from behrt.sources.normalization.duplicates import remove_duplicate_rows
from behrt.sources.normalization.errors import RowError, parse_row_timestamp
from behrt.sources.normalization.follow_up import build_follow_up
from behrt.sources.normalization.intervals import resolve_intervals
from behrt.sources.normalization.losses import LossLog
from behrt.sources.normalization.results import read_text_result
from behrt.sources.normalization.rows import EventRow, LabelRow, Origin, PatientRow, PatientRows
from behrt.sources.normalization.visit_ids import join_events_by_id
from behrt.sources.normalization.visit_times import join_events_by_time
from behrt.sources.normalization.visit_types import resolve_visit_type
from behrt.sources.normalization.visits import SourceVisit
from behrt.sources.source import RejectedRecord

type _Document = dict[str, Any]


class JourneyAssembler:
    def __init__(
        self,
        format_origin: Callable[[Origin], str],
        set_aside: Counter[str],
        layout: Layout,
        limits: InputLimits | None = None,
    ) -> None:
        self.format_origin, self.set_aside, self.limits = format_origin, set_aside, limits
        self.layout = layout
        self._site_types = layout.get_value_map("type")

    def build_journey(self, rows: PatientRows) -> Journey | RejectedRecord | None:
        """Return None if the patient has no dated visit and no dated event."""
        try:
            return self._assemble_journey(rows)
        except RowError as error:
            location = self.format_origin(error.origin)
            return RejectedRecord(location, error.cause, rows.patient.patient_id)

    def _assemble_journey(self, rows: PatientRows) -> Journey | None:
        losses = LossLog(self.set_aside)
        for skipped in rows.skipped:
            losses.add_row(skipped.reason, skipped.kind, withholds=bool(skipped.withholds))
        rows = normalize_dates(rows, losses)
        visits = self._build_visits(rows, losses)
        if not visits:
            self.set_aside["patients with no visit"] += 1
            return None
        death, visits = resolve_death(rows, visits, losses)
        for visit in visits:
            if visit.is_stay:
                resolve_billing_times(visit, self.layout.billing_times)
        patient, labels = rows.patient, remove_duplicate_rows(rows.labels, "labels", losses)
        document = {
            "patient_id": patient.patient_id,
            "sex": patient.sex,
            "birth_date": patient.birth_date,
            "as_of": patient.as_of,
            "split": patient.split,
            "death_date": death,
            "visits": [_build_visit_document(visit, losses) for visit in visits],
            "labels": [
                {"task": task, "as_of": as_of, "value": value} for _, task, as_of, value in labels
            ],
            "set_aside": losses.list_items(),
            **build_follow_up(rows, visits),
        }
        try:
            return validate_journey(document, self.limits)
        except FieldError as error:
            raise _locate_field_error(error, patient, visits, labels) from None

    def _build_visits(self, rows: PatientRows, losses: LossLog) -> list[SourceVisit]:
        visit_rows = [
            complete_fatal_visit(resolve_visit_type(visit, self._site_types), rows)
            for visit in rows.visits
        ]
        visits = [*map(SourceVisit, remove_duplicate_rows(visit_rows, "visits", losses))]
        event_rows = split_code_lists(remove_duplicate_rows(rows.events, "events", losses))
        events = [
            event if event.text is None else read_text_result(event)
            for event in map(correct_kind, event_rows)
        ]
        unjoined_events = join_events_by_id(visits, events)
        visits = resolve_intervals(visits, rows.patient.birth_date or "", losses)
        return visits + join_events_by_time(visits, unjoined_events, losses)


def _build_visit_document(visit: SourceVisit, losses: LossLog) -> _Document:
    row = visit.row
    document: _Document = {
        "start": row.start,
        "end": row.end,
        "type": row.type,
        "planned": row.planned,
    }
    attributes = []
    for event in visit.events:
        _, _, kind, code, system, value, unit, time, _, primary, comparator, _, historical = event
        if kind in ENTRY_KINDS:
            entry = {"code": code, "system": system, "value": value, "unit": unit, "time": time}
            if primary or comparator or historical:
                entry |= {
                    "primary": primary or None,
                    "comparator": None if value is None else comparator,
                    "historical": historical or None,
                }
            document.setdefault(kind, []).append(entry)
        elif kind == "bmi" and not MIN_BMI <= (value or 0) <= MAX_BMI:
            losses.add_row(f"BMIs outside {MIN_BMI} to {MAX_BMI}")
        elif kind in ("bmi", "smoking"):
            attributes.append((kind, _get_instant(event), value if kind == "bmi" else code or ""))
        else:
            message = f"Should be one of {', '.join(ENTRY_KINDS)}, bmi, smoking"
            raise RowError(event.origin, "kind", message)
    # The latest value of each kind wins.
    return document | {kind: value for kind, _, value in sorted(attributes)}


def _get_instant(event: EventRow) -> int:
    if not (text := event.occurred_at or event.time):
        return 0
    return timestamps.to_latest_instant(parse_row_timestamp(text, event.origin, "time"))


def _locate_field_error(
    error: FieldError,
    patient: PatientRow,
    visits: Sequence[SourceVisit],
    labels: Sequence[LabelRow],
) -> RowError:
    """Map the first validation error from its path in the journey to its source row."""
    path, message = error.details[0]["path"], error.details[0]["message"]
    origin = patient.origin
    if match := re.match(r"(visits|labels)\[(\d+)\](?:\.(\w+)\[(\d+)\])?\.?", path):
        index, path = int(match[2]), path[match.end() :]
        origin = labels[index].origin if match[1] == "labels" else visits[index].row.origin
        if match[3]:
            events = [event for event in visits[index].events if event.kind == match[3]]
            origin = events[int(match[4])].origin
    return RowError(origin, path, message)
