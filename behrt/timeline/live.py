"""The meaning of `"as_of": "now"`: everything that was sent is already known."""

from datetime import date, datetime

from msgspec.structs import replace

from behrt import timestamps
from behrt.schema.journey import ENTRY_KINDS, Journey, Visit
from behrt.timestamps import MINUTE

_MAX_CLOCK_SKEW = 15 * MINUTE
_MAX_ZONE_OFFSET = 14 * 60 * MINUTE
"""A date-only value is local, so its day may have begun this long before it does in UTC."""


def make_live_journey(journey: Journey, now: datetime) -> Journey:
    """Return `journey` as of `now`, with no entry hidden by a date-only or future time.

    An `end` that is still to come is an expectation, and is removed. A visit that has not begun is
    left as it is, so the cut hides it.
    """
    death_date = journey.death_date and _limit_time(journey.death_date, now)
    visits = [_make_live_visit(visit, now) for visit in journey.visits]
    return journey.model_copy(update={"as_of": now, "death_date": death_date, "visits": visits})


def _make_live_visit(visit: Visit, now: datetime) -> Visit:
    instant = timestamps.to_latest_instant(now)
    start = timestamps.to_earliest_instant(visit.start)
    tolerance = _MAX_ZONE_OFFSET if timestamps.is_date_only(visit.start) else _MAX_CLOCK_SKEW
    # Tomorrow's planned admission is date-only too, but it has no entries yet.
    has_begun = start <= instant or (
        start <= instant + tolerance and any(getattr(visit, kind) for kind in ENTRY_KINDS)
    )
    if not has_begun:
        return visit
    has_ended = visit.end and timestamps.to_earliest_instant(visit.end) <= instant
    update: dict[str, object] = {
        kind: [
            replace(entry, time=now)
            if entry.time and timestamps.to_latest_instant(entry.time) > instant
            else entry
            for entry in getattr(visit, kind)
        ]
        for kind in ENTRY_KINDS
    }
    end = _limit_time(visit.end, now) if visit.end and has_ended else None
    return visit.model_copy(
        update={**update, "start": visit.start if start <= instant else now, "end": end}
    )


def _limit_time(timestamp: date, now: datetime) -> date:
    return min(timestamp, now, key=timestamps.to_latest_instant)
