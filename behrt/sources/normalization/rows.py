"""The rows that a reader translates its format into. Dates and times are ISO 8601 text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

BMI_LOINC_CODE = "39156-5"
PARTIAL_DEATH_DATE_REASON = "deaths dated only by month or year"
MIMIC_FOLLOW_UP_DAYS = 365
"""MIMIC records deaths for a year after the last discharge. Visits are assumed to match."""

Origin = Any
"""A row's source location, in a reader-specific form that `format_origin` converts to text."""


class PatientRow(NamedTuple):
    origin: Origin
    patient_id: str | None
    birth_date: str | None
    sex: str | None = None
    death_date: str | None = None
    deaths_until: str | None = None
    visits_until: str | None = None
    follow_up_days: int | None = None
    """Follow-up after the last visit. Overrides `deaths_until` and `visits_until`."""
    as_of: str | None = None
    split: str | None = None


class VisitRow(NamedTuple):
    origin: Origin
    visit_id: str | None
    start: str | None
    end: str | None = None
    type: str | None = None
    """A visit type, or the source's own word or code for one."""
    planned: bool | None = None
    died: bool | None = None
    """Whether the patient died during the visit; None if the source does not state it."""
    in_progress: bool | None = None
    """Whether the source says that it is still open or is over, regardless of `end`."""


class EventRow(NamedTuple):
    origin: Origin
    visit_id: str | None
    kind: str | None
    """One of `ENTRY_KINDS`, `bmi` (with `value`) or `smoking` (with the status in `code`)."""
    code: str | None
    system: str | None = None
    value: float | None = None
    unit: str | None = None
    time: str | None = None
    """When the event became available. None means the end of its visit."""
    occurred_at: str | None = None
    """Selects the visit if `visit_id` matches none. Defaults to `time`."""
    primary: bool | None = None
    comparator: str | None = None
    text: str | None = None
    """A result that is no plain number, as written: ">7.5", "3.4 H" or "positive"."""
    historical: bool | None = None


class LabelRow(NamedTuple):
    origin: Origin
    task: str | None
    as_of: str | None
    value: bool | None


class DeathRow(NamedTuple):
    """One of possibly several recorded deaths, beside `PatientRow.death_date`."""

    origin: Origin
    time: str | None


class PeriodRow(NamedTuple):
    """A period in which the source records the patient's visits."""

    origin: Origin
    start: str | None
    end: str | None


class SkippedRow(NamedTuple):
    """A source row of this patient that the reader could not translate."""

    origin: Origin
    reason: str
    """A plural noun phrase with no patient data, such as "resources with no code"."""
    kind: str | None = None
    withholds: bool | None = None
    """Whether the loss could change a score by an unknown amount."""


class PatientRows(NamedTuple):
    patient: PatientRow
    visits: Sequence[VisitRow] = ()
    events: Sequence[EventRow] = ()
    labels: Sequence[LabelRow] = ()
    deaths: Sequence[DeathRow] = ()
    periods: Sequence[PeriodRow] = ()
    skipped: Sequence[SkippedRow] = ()
