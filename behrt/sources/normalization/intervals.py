"""Visits whose interval is reversed, partly dated, or at odds with their status."""

from bisect import bisect_right
from collections.abc import Sequence

from behrt import timestamps
from behrt.sources.normalization.dates import get_partial_date_range
from behrt.sources.normalization.errors import parse_row_timestamp
from behrt.sources.normalization.losses import LossLog
from behrt.sources.normalization.rows import VisitRow
from behrt.sources.normalization.visits import SourceVisit
from behrt.timestamps import DAY, NEVER

_MAX_ESTIMATED_STAY = 90 * DAY
_MIN_AGE_BEFORE_STAY, _MIN_AGE_BEFORE_VISIT = 30 * DAY, 365 * DAY
"""A stay's exact dates stop mattering this long before another stay, or any other visit."""
_MIN_DELAY_AFTER_STAY = 3 * DAY
"""Wards record consultations as visits, and an expected end is often a little early."""


def resolve_intervals(
    visits: list[SourceVisit], birth_date: str, losses: LossLog
) -> list[SourceVisit]:
    """Give each visit a valid interval, and return those that have one."""
    valid_visits, faulty_visits = [], []
    for visit in visits:
        if reason := _read_interval(visit):
            faulty_visits.append((visit, reason))
        else:
            valid_visits.append(visit)
    starts = sorted(visit.start for visit in valid_visits if visit.row.type != "icu")
    for visit in valid_visits:
        if visit.row.in_progress and visit.row.end and not _has_stale_status(visit, starts):
            visit.set_interval(visit.row.start, None)
    if not faulty_visits:
        return visits

    stay_starts = sorted(visit.start for visit in valid_visits if visit.row.type == "inpatient")
    undated_ids = set()
    for visit, reason in faulty_visits:
        row = visit.row
        if not _estimate_interval(visit, birth_date, stay_starts):
            undated_ids.add(id(visit))
            losses.add_row("visits with no date", withholds=visit.is_stay)
            losses.add_events("events with no time and no known visit", visit.events)
            continue
        is_old = _is_old(visit, row.end or row.start, stay_starts, starts)
        losses.add_row(
            reason, withholds=visit.is_stay and not (is_old or _has_one_complete_day(row))
        )
    return [visit for visit in visits if id(visit) not in undated_ids]


def _has_one_complete_day(row: VisitRow) -> bool:
    start_day, end_day = (row.start or "")[:10], (row.end or "")[:10]
    return start_day == end_day and len(start_day) == len("YYYY-MM-DD")


def _read_interval(visit: SourceVisit) -> str | None:
    """Set the interval as it is written, or return why it needs an estimate."""
    row = visit.row
    if not row.start:
        return "visits with no start, read with estimated dates"
    end = None if row.in_progress and get_partial_date_range(row.end) else row.end
    if get_partial_date_range(row.start) or get_partial_date_range(end):
        return "visits with a partial date, read with estimated dates"
    visit.set_interval(row.start, end)
    if visit.end < visit.start:
        if not row.in_progress:
            return "visits that end before they start, read with estimated dates"
        visit.set_interval(row.start, None)
    if visit.is_stay and not end and (row.died or row.in_progress is False):
        return "stays that finished at no known time, read with estimated dates"
    return None


def _has_stale_status(visit: SourceVisit, starts: Sequence[int]) -> bool:
    """Return whether a visit that is marked as in progress ended when its `end` says."""
    if not starts or starts[-1] <= visit.end + _MIN_DELAY_AFTER_STAY:
        return False
    last_activity = max((instant for instant, _ in visit.list_event_times()), default=visit.end)
    return starts[-1] > last_activity + _MIN_DELAY_AFTER_STAY


def _estimate_interval(visit: SourceVisit, birth_date: str, stay_starts: list[int]) -> bool:
    """Set the shortest interval that the evidence supports. Return False if there is none."""
    row = visit.row
    start, end = (None if get_partial_date_range(time) else time for time in (row.start, row.end))
    event_times = visit.list_event_times()
    if start and end:
        visit.set_interval(end, start)
        if start[:10] != end[:10] and visit.end <= _get_max_end(visit, stay_starts):
            return True
        end = None
    if not start:
        start = _estimate_start(visit, end, event_times, birth_date)
    if not start:
        return False
    visit.set_interval(start, None)
    if row.in_progress or not (row.end or row.died or row.in_progress is False):
        return True
    if not end:
        max_end = _get_max_end(visit, stay_starts)
        times = [time for time in event_times if visit.start <= time[0] <= max_end]
        _, end = max([(_parse_instant(start[:10], visit), start[:10]), *times])
    visit.set_interval(start, end)
    if visit.end < visit.start:  # The day of `start` is local, and a date-only `end` is in UTC.
        visit.set_interval(start, start)
    return True


def _estimate_start(
    visit: SourceVisit, end: str | None, event_times: list[tuple[int, str]], birth_date: str
) -> str | None:
    if end:
        end_instant = _parse_instant(end, visit)
        min_instant = end_instant - _MAX_ESTIMATED_STAY
        texts = (text for instant, text in event_times if min_instant <= instant <= end_instant)
        return next(texts, end)
    day_range = get_partial_date_range(visit.row.start) or get_partial_date_range(visit.row.end)
    if not day_range:
        return event_times[0][1] if event_times else None
    first_day, last_day = day_range
    texts = (text for _, text in event_times if first_day <= text[:10] <= last_day)
    return next(texts, max(first_day, birth_date[:10]))


def _get_max_end(visit: SourceVisit, stay_starts: list[int]) -> int:
    """An estimate must not reach the next admission, which would merge the two stays."""
    index = bisect_right(stay_starts, visit.start)
    next_start = stay_starts[index] if index < len(stay_starts) else NEVER
    return min(next_start - DAY, visit.start + _MAX_ESTIMATED_STAY)


def _is_old(
    visit: SourceVisit, source_date: str | None, stay_starts: list[int], starts: list[int]
) -> bool:
    day_range = get_partial_date_range(source_date)
    end = max(visit.end, _parse_instant(day_range[1], visit)) if day_range else visit.end
    return any(
        later_starts and later_starts[-1] > end + min_age
        for later_starts, min_age in (
            (stay_starts, _MIN_AGE_BEFORE_STAY),
            (starts, _MIN_AGE_BEFORE_VISIT),
        )
    )


def _parse_instant(text: str, visit: SourceVisit) -> int:
    return timestamps.to_latest_instant(parse_row_timestamp(text, visit.row.origin, "end"))
