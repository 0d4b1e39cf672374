"""The join of events to visits by time, for events whose `visit_id` names no visit."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from itertools import accumulate

from behrt import timestamps
from behrt.sources.normalization.errors import parse_row_timestamp
from behrt.sources.normalization.losses import LossLog
from behrt.sources.normalization.rows import EventRow, VisitRow
from behrt.sources.normalization.visits import SourceVisit

_RANK_BY_TYPE: dict[str | None, int] = {"inpatient": 0, "icu": 1}
_DAY_VISIT_RANK = 2
_MAX_RECENT_DAYS = 30

type _TimedEvent = tuple[int, str, EventRow]
"""An event, after the instant and the text of its time."""


def join_events_by_time(
    visits: Sequence[SourceVisit], events: Iterable[EventRow], losses: LossLog
) -> list[SourceVisit]:
    """Append each event to the visit in progress. Return an outpatient visit for each other day."""
    visit_index, events_by_day = None, defaultdict(list)
    for event in events:
        if not (text := event.occurred_at or event.time):
            losses.add_events("events with no time and no known visit", [event])
            continue
        timestamp = parse_row_timestamp(text, event.origin, "time")
        visit_index = visit_index or _VisitIndex(visits)
        if (index := visit_index.find_visit(timestamp)) is not None:
            visits[index].events.append(event)
            continue
        instant = timestamps.to_latest_instant(timestamp)
        events_by_day[instant // timestamps.DAY].append((instant, text, event))
    if events_by_day:
        last_day = max([*events_by_day, *(visit.start // timestamps.DAY for visit in visits)])
        _report_missing_visits(events_by_day, last_day, losses)
    return [_build_day_visit(day_events) for _, day_events in sorted(events_by_day.items())]


def _report_missing_visits(
    events_by_day: Mapping[int, list[_TimedEvent]], last_day: int, losses: LossLog
) -> None:
    """A missing visit with events on several days may be a stay, which matters if it is recent."""
    days_by_visit_id = defaultdict(list)
    for day, timed_events in events_by_day.items():
        for _, _, event in timed_events:
            if event.visit_id:
                days_by_visit_id[event.visit_id].append(day)
    for days in days_by_visit_id.values():
        is_recent_stay = min(days) < max(days) and last_day - max(days) <= _MAX_RECENT_DAYS
        for _ in days:
            losses.add_row(
                "events of an unknown visit, read as outpatient", withholds=is_recent_stay
            )


def _build_day_visit(timed_events: list[_TimedEvent]) -> SourceVisit:
    times = [(instant, text) for instant, text, _ in timed_events]
    events = [event for _, _, event in timed_events]
    (_, start), (_, end) = min(times), max(times)
    visit = SourceVisit(VisitRow(events[0].origin, None, start, end, "outpatient"), events)
    visit.set_interval(start, end)
    return visit


class _VisitIndex:
    """Finds the visit in progress at a timestamp, preferring inpatient and then ICU stays."""

    def __init__(self, visits: Sequence[SourceVisit]) -> None:
        intervals: tuple[list[tuple[int, int, int]], ...] = ([], [], [])
        for index, visit in enumerate(visits):
            rank = _RANK_BY_TYPE.get(visit.row.type, _DAY_VISIT_RANK)
            end = visit.end if visit.row.end else _get_implied_end(visit, visits)
            intervals[rank].append((visit.start, end, index))
        sorted_intervals = [sorted(rank_intervals) for rank_intervals in intervals]
        # An event at the exact instant of a transfer was coded for the stay that ends then.
        self._stay_index_by_end = {end: index for _, end, index in sorted_intervals[0]}
        self._starts = [
            [start for start, _, _ in rank_intervals] for rank_intervals in sorted_intervals
        ]
        self._running_max_ends = [
            [*accumulate((interval[1:] for interval in rank_intervals), max)]
            for rank_intervals in sorted_intervals
        ]

    def find_visit(self, timestamp: date) -> int | None:
        earliest = timestamps.to_earliest_instant(timestamp)
        latest = timestamps.to_latest_instant(timestamp)
        if earliest == latest and latest in self._stay_index_by_end:
            return self._stay_index_by_end[latest]
        for starts, running_max_ends in zip(self._starts, self._running_max_ends, strict=True):
            if started_count := bisect_right(starts, latest):
                max_end, index = running_max_ends[started_count - 1]
                if max_end >= earliest:
                    return index
        return None


def _get_implied_end(visit: SourceVisit, visits: Sequence[SourceVisit]) -> int:
    """A stay with no end takes no event of a later admission, nor an ICU visit of a discharge."""
    if not visit.is_stay:
        return timestamps.get_end_of_day(visit.start)
    ends = (
        stay.start - 1 if stay.start > visit.start else stay.end
        for stay in visits
        if stay.row.type == "inpatient"
        and (stay.start > visit.start or (visit.row.type == "icu" and stay.end >= visit.start))
    )
    return min(ends, default=timestamps.NEVER)
