"""Placeholder dates, which mean an empty field, and dates that lack a day or a month."""

import calendar
import re
from collections.abc import Mapping, Sequence
from typing import Any

from behrt.sources.normalization.losses import LossLog
from behrt.sources.normalization.rows import PatientRows
from behrt.sources.normalization.time_zones import infer_offsets

_DATE_PREFIX = re.compile(r"\d{4}-\d\d-\d\d|\d{4}$")
_PARTIAL_DATE = re.compile(r"([12][0-9]{3})(?:-(0[1-9]|1[0-2]))?")
_CONVENTIONAL_DATE = re.compile(
    r"""
    0 | 1[0-8] | 190[0-4]              # The minimums of .NET, SQL Server, MUMPS and Excel.
    | (1960-01-01 | 1969-12-31 | 1970-01-01) ($ | .\d\d:[03]0(:00|$|[Z+-]))  # SAS and Unix epochs.
    | 2038-01-19 | 2079-06-06          # The maximums of time_t and smalldatetime.
    | 2099 | (20[3-9]\d | 2[12]\d\d)-(01-01 | 12-31) ($ | .00:00 | .23:59)
    | 22[5-9] | 2[3-9] | [3-9]
    """,
    re.VERBOSE,
)
"""Matches the start of a value that systems write for "no date". It may still be a real date."""
_MAX_YEARS_FROM_RECORD = 5
_MAX_AGE = 125
_LAST_UNSHIFTED_YEAR = 2099
_MAX_PLAUSIBLE_AGE = 105
_PLACEHOLDER_BIRTHS = ("1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01", "1901-01-01")
_DATE_FIELDS = {
    "patient": ("death_date", "deaths_until", "visits_until", "as_of"),
    "visits": ("start", "end"),
    "events": ("time", "occurred_at"),
    "labels": ("as_of",),
    "deaths": ("time",),
    "periods": ("start", "end"),
}


def get_partial_date_range(text: str | None) -> tuple[str, str] | None:
    """Return the first and last day of a year or a month, or None for any other `text`."""
    if not text or not (match := _PARTIAL_DATE.fullmatch(text)):
        return None
    year, month = match.groups()
    _, last_day = calendar.monthrange(int(year), int(month or 12))
    return f"{year}-{month or '01'}-01", f"{year}-{month or 12}-{last_day}"


def normalize_dates(rows: PatientRows, losses: LossLog) -> PatientRows:
    """Clear placeholder dates, and complete naive times and the partial dates of events."""
    event_times = {event.time for event in rows.events}
    event_times.update([event.occurred_at for event in rows.events])
    visit_times = {time for visit in rows.visits for time in (visit.start, visit.end)}
    activity_times = {*filter(None, event_times | visit_times)}
    other_times = {
        time
        for name in ("patient", "labels", "deaths", "periods")
        for row in _get_table(rows, name)
        for field in _DATE_FIELDS[name]
        if (time := getattr(row, field))
    }
    birth_date = rows.patient.birth_date or ""
    placeholders = _find_placeholders(activity_times, other_times, birth_date)
    if placeholders:
        losses.count_lossless("placeholder dates, read as empty", len(placeholders))
        for name in _DATE_FIELDS:
            rows = _replace_dates(rows, name, dict.fromkeys(placeholders))
    last_day = max(activity_times - placeholders, default="")[:10]
    if birth_date.startswith(_PLACEHOLDER_BIRTHS) and (
        _parse_year(last_day) - _parse_year(birth_date) > _MAX_PLAUSIBLE_AGE
    ):
        losses.add_row("birth dates that are a placeholder", withholds=True)
    # The end of the period is when the event is certain to have been known.
    completions = {
        time: min(day_range[1], last_day) if len(last_day) == 10 else day_range[0]
        for time in event_times
        if time and len(time) < 8 and (day_range := get_partial_date_range(time))
    }
    if completions:
        rows = _replace_dates(rows, "events", completions)
    if aware_times := infer_offsets((activity_times | other_times) - placeholders):
        reason = "times with no zone, read in the zone of the patient's other times"
        losses.count_lossless(reason, len(aware_times))
        for name in _DATE_FIELDS:
            rows = _replace_dates(rows, name, aware_times)
    return rows


def _find_placeholders(
    activity_times: set[str], other_times: set[str], birth_date: str
) -> set[str]:
    """A conventional date is real if the patient has other activity near it, as in shifted data."""
    times = activity_times | other_times
    candidates = {*filter(_CONVENTIONAL_DATE.match, times)}
    birth_year = _parse_year(birth_date)
    max_year = str(birth_year + _MAX_AGE)
    # If all activity is beyond a lifespan, the birth date is at fault.
    if birth_year and min(activity_times - candidates, default=max_year) < max_year:
        candidates.update(time for time in times if time > max_year)
    if not candidates:
        return candidates
    active_years = {*map(_parse_year, {time[:4] for time in activity_times - candidates})}
    if not active_years:
        # The only visit of a shifted record may be on New Year's Day.
        first_year = _parse_year(min(activity_times, default=""))
        if first_year > _LAST_UNSHIFTED_YEAR and 0 <= first_year - birth_year <= _MAX_PLAUSIBLE_AGE:
            active_years = {first_year}
    return {
        time
        for time in candidates
        if _DATE_PREFIX.match(time)
        and all(abs(_parse_year(time) - year) > _MAX_YEARS_FROM_RECORD for year in active_years)
    }


def _parse_year(text: str) -> int:
    return int(text[:4]) if text[:4].isdecimal() else 0


def _get_table(rows: PatientRows, name: str) -> Sequence[Any]:
    return [rows.patient] if name == "patient" else getattr(rows, name)


def _replace_dates(
    rows: PatientRows, name: str, replacements: Mapping[str, str | None]
) -> PatientRows:
    table = [*_get_table(rows, name)]
    for field in _DATE_FIELDS[name]:
        for index, row in enumerate(table):
            if (time := getattr(row, field)) in replacements:
                table[index] = row._replace(**{field: replacements[time]})
    update: dict[str, Any] = {name: table[0] if name == "patient" else table}
    return rows._replace(**update)
