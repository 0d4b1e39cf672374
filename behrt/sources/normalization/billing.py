"""Billing codes: which kind of entry they are, and when they become known."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from behrt import timestamps
from behrt.sources.normalization.errors import parse_row_timestamp
from behrt.sources.normalization.rows import EventRow
from behrt.sources.normalization.visits import SourceVisit
from behrt.terminology.codes import (
    CODE_PATTERNS,
    ICD9,
    ICD10,
    is_billing_system,
    make_code_key,
    normalize_system,
)

_BILLING_KINDS = ("diagnoses", "procedures")
_PROCEDURE_SYSTEMS = ("icd10pcs", "icd9pcs", "cpt")
_DIAGNOSIS_ONLY_CODE = re.compile(
    rf"(?!(?:{CODE_PATTERNS['icd10pcs']})$)(?:{CODE_PATTERNS[ICD10]})|\d{{3}}\.\d*|\d{{5}}"
)
"""Sources use one system name for ICD diagnoses and procedures, so the format must decide."""
_ADMISSION_TOLERANCE = 60 * timestamps.MINUTE
_MAX_ADMITTING_CODES = 3
# A comma before a digit is a decimal mark, as in A41,9.
_SEPARATOR = re.compile(r"\s*(?:[;|]|,(?![0-9]))\s*")
_ICD_CODE = re.compile(f"{CODE_PATTERNS[ICD10]}|{CODE_PATTERNS[ICD9]}", re.IGNORECASE)
_MAX_SINGLE_CODE_LENGTH = 6


def split_code_lists(events: Iterable[EventRow]) -> Iterator[EventRow]:
    """Yield one row for each listed ICD code. Only the first can be primary."""
    for event in events:
        text = event.code or ""
        if event.kind == "diagnoses" and len(text) > _MAX_SINGLE_CODE_LENGTH:
            codes = [code for code in _SEPARATOR.split(text.strip()) if code]
            if len(codes) > 1 and all(map(_ICD_CODE.fullmatch, codes)):
                yield event._replace(code=codes[0])
                yield from (event._replace(code=code, primary=None) for code in codes[1:])
                continue
        yield event


def correct_kind(event: EventRow) -> EventRow:
    """Give an ICD or CPT code the kind of its system, whichever table it came from."""
    kind = _get_system_kind(event.system)
    if kind is None or kind == event.kind:
        return event
    if event.kind in _BILLING_KINDS:
        is_procedure = kind == "diagnoses" and not _DIAGNOSIS_ONLY_CODE.fullmatch(
            (event.code or "").strip().upper()
        )
        return event if is_procedure else event._replace(kind=kind)
    has_result = event.value is not None or event.text is not None
    if event.kind not in ("labs", "observations", "medications") or (
        has_result and kind == "procedures"
    ):
        return event
    return event._replace(
        kind=kind, value=None, unit=None, time=None, occurred_at=event.occurred_at or event.time
    )


def resolve_billing_times(stay: SourceVisit, billing_times: str | None) -> None:
    """Set when the billing codes of `stay` become known. `billing_times` is the layout's key."""
    for kind in _BILLING_KINDS:
        codes = {
            index: event
            for index, event in enumerate(stay.events)
            if event.kind == kind and not event.historical
        }
        if not stay.row.end:
            # With no discharge to wait for, an entry with no time would be known from admission.
            for index, event in codes.items():
                if not event.time and _is_after_start(event, stay):
                    stay.events[index] = event._replace(time=event.occurred_at)
        elif billing_times != "recorded" and any(event.time for event in codes.values()):
            for index in _find_backdated_codes(codes, stay, billing_times == "discharge"):
                stay.events[index] = codes[index]._replace(time=None)


def _find_backdated_codes(
    events: dict[int, EventRow], stay: SourceVisit, is_always_backdated: bool
) -> list[int]:
    codes = {index: event for index, event in events.items() if _is_billing_code(event)}
    if is_always_backdated:
        return [*codes]
    admission_indices = [index for index, event in codes.items() if _is_at_admission(event, stay)]
    later_count = sum(
        not event.time or _is_after_start(event, stay)
        for index, event in codes.items()
        if index not in admission_indices
    )
    # Later codes show that the source dates each code, unless most still carry the admission.
    is_admitting = later_count and len(admission_indices) <= max(later_count, _MAX_ADMITTING_CODES)
    return [] if is_admitting else admission_indices


@lru_cache(maxsize=256)
def _get_system_kind(system: str | None) -> str | None:
    if not system or not is_billing_system(system):
        return None
    return "procedures" if normalize_system(system) in _PROCEDURE_SYSTEMS else "diagnoses"


def _is_billing_code(event: EventRow) -> bool:
    if event.system:
        return _get_system_kind(event.system) is not None
    key = make_code_key(event.kind or "", None, event.code or "")
    return key.startswith("icd")


def _is_at_admission(event: EventRow, stay: SourceVisit) -> bool:
    if not event.time:
        return False
    time = parse_row_timestamp(event.time, event.origin, "time")
    delay = timestamps.to_earliest_instant(time) - stay.start
    start = stay.row.start or ""
    is_same_day = event.time[:10] == start[:10]
    return abs(delay) <= _ADMISSION_TOLERANCE or (
        is_same_day and (delay < 0 or start == start[:10])
    )


def _is_after_start(event: EventRow, stay: SourceVisit) -> bool:
    text = event.time or event.occurred_at
    if not text:
        return False
    time = parse_row_timestamp(text, event.origin, "time")
    return timestamps.to_earliest_instant(time) > stay.start
