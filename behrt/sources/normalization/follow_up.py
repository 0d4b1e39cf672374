"""The end of follow-up, and the gaps in it, as a source states them."""

from collections.abc import Sequence
from typing import Any

from behrt import timestamps
from behrt.sources.normalization.errors import parse_row_timestamp
from behrt.sources.normalization.rows import PatientRows, PeriodRow
from behrt.sources.normalization.visits import SourceVisit
from behrt.timestamps import DAY, NEVER, SECOND


def build_follow_up(rows: PatientRows, visits: Sequence[SourceVisit]) -> dict[str, Any]:
    """Return the journey's `observed_until` and `observation_gaps`."""
    patient = rows.patient
    period_end, gaps = _merge_periods(rows.periods)
    visits_until = patient.visits_until or period_end
    deaths_until = patient.deaths_until or visits_until
    observed_until: dict[str, Any] | None = None
    if days := patient.follow_up_days:
        last_end = max(visit.end if visit.row.end else visit.start for visit in visits)
        last_day = timestamps.to_datetime(last_end + days * DAY).date()
        observed_until = {"death": last_day, "visits": last_day, "days_after_visit": days}
    elif deaths_until:
        observed_until = {"death": deaths_until, "visits": visits_until}
    return {"observed_until": observed_until, "observation_gaps": gaps}


def _merge_periods(periods: Sequence[PeriodRow]) -> tuple[str | None, list[dict[str, Any]]]:
    """Return the end of the last period, or None if it is open, and the gaps between periods."""
    gaps: list[dict[str, Any]] = []
    max_end, max_end_text = None, None
    for start, end, end_text in sorted(map(_parse_period, periods)):
        if max_end is not None and start > max_end + SECOND:
            gap_start, gap_end = map(timestamps.to_datetime, (max_end, start))
            gaps.append({"start": gap_start, "end": gap_end})
        if max_end is None or end > max_end:
            max_end, max_end_text = end, end_text
    return max_end_text or None, gaps


def _parse_period(period: PeriodRow) -> tuple[int, int, str]:
    start, end = -NEVER, NEVER
    if period.start:
        first_time = parse_row_timestamp(period.start, period.origin, "start")
        start = timestamps.to_earliest_instant(first_time)
    if period.end:
        end = timestamps.to_latest_instant(parse_row_timestamp(period.end, period.origin, "end"))
    return start, end, period.end or ""
