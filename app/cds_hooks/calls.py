"""Convert a CDS Hooks call to the patient's current journey. An incomplete record is rejected."""

from collections import Counter
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import ValidationError

from app.cds_hooks.services import PREFETCH, HookCall
from app.settings import Settings
from behrt.errors import FieldError, IncompleteRecordError
from behrt.schema.journey import Journey
from behrt.sources.fhir.bundles import (
    BundleContents,
    FailedSearchError,
    get_link_url,
    get_member,
    get_total,
    read_bundle,
)
from behrt.sources.fhir.chart import PatientChart
from behrt.sources.fhir.datatypes import is_earlier
from behrt.sources.fhir.request import build_chart, convert_chart_to_journey
from behrt.timeline.encounters import STAY_TYPES
from behrt.timeline.live import make_live_journey

_MAX_DAYS_TO_START = 0.5
"""An encounter that starts within this time is an early arrival, or the EHR's clock is ahead."""


def validate_hook_call(document: Any, hook: str) -> HookCall:
    try:
        call = HookCall.model_validate(document)
    except ValidationError as error:
        raise FieldError.from_validation_error(error) from None
    if call.hook != hook:
        raise FieldError.for_field("hook", f"Should be {hook} for this service")
    if hook != "patient-view" and not call.context.encounter_id:
        raise FieldError.for_field("context.encounterId", "Field required")
    prefetch = call.prefetch or {}
    missing_keys = [
        key for key in PREFETCH if key not in prefetch or (key == "patient" and not prefetch[key])
    ]
    if missing_keys:
        raise IncompleteRecordError(f"The prefetch is missing {', '.join(missing_keys)}")
    return call


def find_next_page_urls(call: HookCall) -> dict[str, str]:
    """Return the URL of the second page of each paginated search, by prefetch key."""
    prefetch = call.prefetch or {}
    return {key: url for key in PREFETCH if (url := get_link_url(prefetch[key], "next"))}


def build_current_journey(
    call: HookCall, pages: dict[str, list[Any]], now: datetime, settings: Settings
) -> Journey:
    """Build the journey as of `now`. `pages` holds each search's pages after the first."""
    contents, now_text = BundleContents(), now.isoformat()
    for key in PREFETCH:
        contents.extend(_read_search(call, key, pages.get(key, [])))
    patient_key = f"Patient/{call.context.patient_id}"
    if any(entry.type == "Patient" and entry.key != patient_key for entry in contents.entries):
        raise FieldError.for_field("prefetch.patient", "Should match context.patientId")
    encounter_key = f"Encounter/{call.context.encounter_id}"
    if call.hook != "patient-view":
        encounters = [entry.resource for entry in contents.entries if entry.key == encounter_key]
        if not encounters:
            raise IncompleteRecordError("prefetch.encounters does not include context.encounterId")
        for encounter in encounters:
            _ensure_encounter_started(encounter, now_text)
    chart = build_chart(contents, settings, settings.site_layout)
    if call.hook == "encounter-discharge":
        _end_coded_stay(chart, encounter_key, now_text)
    if not chart.visits:
        # With no visit to hold it, an undated item of a problem list is available at `now`.
        chart.events = [
            event._replace(time=now_text)
            if event.historical and not (event.time or event.occurred_at)
            else event
            for event in chart.events
        ]
    return make_live_journey(convert_chart_to_journey(chart, Counter(), now_text), now)


def _read_search(call: HookCall, key: str, remaining_pages: list[Any]) -> BundleContents:
    contents, first_page = BundleContents(), (call.prefetch or {})[key]
    if first_page is None:  # In CDS Hooks, null means that the client has no such data.
        return contents
    expected_type = "Patient" if key == "patient" else "Bundle"
    incomplete_error = IncompleteRecordError(f"prefetch.{key} is an incomplete search result")
    for page in (first_page, *remaining_pages):
        page_type = page.get("resourceType") if isinstance(page, dict) else None
        if page_type not in (expected_type, "Bundle", "OperationOutcome"):
            raise IncompleteRecordError(f"prefetch.{key} is not a {expected_type}")
        try:
            contents.extend(read_bundle(page, partial(_format_entry_path, key)))
        except FailedSearchError:
            raise incomplete_error from None
        if page_type == "OperationOutcome" and (key == "patient" or not contents.is_suppressed):
            raise incomplete_error
    if get_total(first_page) > len(contents.match_keys) and not contents.is_suppressed:
        raise incomplete_error
    return contents


def _format_entry_path(key: str, index: int | None) -> str:
    return f"prefetch.{key}" + ("" if index is None else f".entry[{index}].resource")


def _ensure_encounter_started(encounter: dict[str, Any], now: str) -> None:
    """Start `encounter` at `now` if the EHR has not saved its start, or its clock is ahead."""
    start = get_member(encounter, "period", "start")
    if is_earlier(now, start, _MAX_DAYS_TO_START):
        return
    if encounter.get("status") == "planned":
        encounter |= {"status": "in-progress", "period": {"start": now}}
    elif not encounter.get("period") or is_earlier(now, start):
        encounter["period"] = {"start": now}


def _end_coded_stay(chart: PatientChart, encounter_key: str, now: str) -> None:
    """End the stay at `now` only if it has diagnoses, as the ended stays in training data do."""
    stay = chart.visits_by_key.get(encounter_key)
    if not stay or stay.type not in STAY_TYPES:
        return
    if stay.end and not stay.in_progress and not is_earlier(now, stay.end):
        return
    if any(
        event.kind == "diagnoses" and event.visit_id == stay.visit_id and not event.historical
        for event in chart.events
    ):
        chart.visits = [
            visit._replace(end=now, in_progress=False)
            if visit is stay or (visit.type == "icu" and visit.in_progress)
            else visit
            for visit in chart.visits
        ]
