"""The choice of one time of death among those that a source records."""

from collections.abc import Sequence
from datetime import date, datetime, time

from behrt import timestamps
from behrt.sources.normalization.dates import get_partial_date_range
from behrt.sources.normalization.errors import parse_row_timestamp
from behrt.sources.normalization.losses import LossLog
from behrt.sources.normalization.rows import DeathRow, PatientRows, VisitRow
from behrt.sources.normalization.visits import SourceVisit
from behrt.timestamps import DAY, is_date_only, parse_timestamp, to_latest_instant

_MAX_ADMISSION_DELAY, _MAX_DISCHARGE_DELAY, _MAX_VISIT_DELAY = DAY, 7 * DAY, 60 * DAY
"""How long after a death each may be recorded. Organ donation keeps a stay open, and OMOP's
conventions allow 60 days for late results and claims."""
_MAX_DEATH_DISAGREEMENT = 31 * DAY
_MAX_OPEN_STAY = 90 * DAY
"""An open stay that began longer than this before a death may have ended in another way."""


def complete_fatal_visit(visit: VisitRow, rows: PatientRows) -> VisitRow:
    """Give a visit that ended in death, at no stated time, the recorded death as its end."""
    if visit.end or not (visit.died and visit.start):
        return visit
    times = (row.time for row in _list_deaths(rows) if row.time and row.time >= visit.start[:10])
    return visit._replace(end=min(times, default=None))


def resolve_death(
    rows: PatientRows, visits: list[SourceVisit], losses: LossLog
) -> tuple[date | None, list[SourceVisit]]:
    """Return the death that fits the record, and `visits` with no stay running on after it."""
    recorded_deaths = [_parse_death(row, visits) for row in _list_deaths(rows) if row.time]
    fatal_visits = [visit for visit in visits if visit.row.died and visit.row.end]
    if not (recorded_deaths or fatal_visits):
        return None, visits
    deaths = [death for death in recorded_deaths if _fits_record(death, visits)]
    fitting_visits = [visit for visit in fatal_visits if _fits_record(_parse_end(visit), visits)]
    if fitting_visits:
        death = _find_death_in_visit(min(fitting_visits, key=lambda visit: visit.end), deaths)
    elif deaths:
        death = min(deaths, key=to_latest_instant)
        if max(map(to_latest_instant, deaths)) - to_latest_instant(death) > _MAX_DEATH_DISAGREEMENT:
            losses.add_row("patients with conflicting dates of death", withholds=True)
        death = _move_after_live_discharge(death, visits)
    else:
        losses.add_row("patients with visits after their death", withholds=True)
        all_deaths = [*recorded_deaths, *map(_parse_end, fatal_visits)]
        return max(all_deaths, key=to_latest_instant), visits
    ignored_count = len(recorded_deaths) - len(deaths) + len(fatal_visits) - len(fitting_visits)
    for _ in range(ignored_count):
        losses.add_row("deaths that later visits contradict")
    return death, _end_stays_at_death(death, visits, losses)


def _list_deaths(rows: PatientRows) -> list[DeathRow]:
    return [DeathRow(rows.patient.origin, rows.patient.death_date), *rows.deaths]


def _parse_death(row: DeathRow, visits: Sequence[SourceVisit]) -> date:
    """Read a year or a month as its first day on which the patient has no visit to come."""
    if day_range := get_partial_date_range(row.time):
        days = [(visit.row.end or visit.row.start or "")[:10] for visit in visits]
        return parse_timestamp(min(max([day_range[0], *days]), day_range[1]))
    return parse_row_timestamp(row.time, row.origin, "death_date")


def _parse_end(visit: SourceVisit) -> date:
    return parse_timestamp(visit.row.end)


def _fits_record(death: date, visits: Sequence[SourceVisit]) -> bool:
    earliest_instant, instant = timestamps.to_earliest_instant(death), to_latest_instant(death)
    for visit in visits:
        if visit.start > instant + (_MAX_ADMISSION_DELAY if visit.is_stay else _MAX_VISIT_DELAY):
            return False
        is_live_discharge = visit.row.died is False and visit.start < earliest_instant
        max_delay = DAY if is_live_discharge else _MAX_DISCHARGE_DELAY
        if visit.is_stay and visit.row.end and visit.end > instant + max_delay:
            return False
    return True


def _find_death_in_visit(visit: SourceVisit, deaths: Sequence[date]) -> date:
    """Return the end of a visit that ended in death, unless a recorded death is earlier."""
    first_day, last_day = (
        parse_timestamp((text or "")[:10]) for text in (visit.row.start, visit.row.end)
    )
    candidates = [_parse_end(visit)]
    for recorded_death in deaths:
        death = first_day if to_latest_instant(recorded_death) < visit.start else recorded_death
        if not is_date_only(death) or (death < last_day and to_latest_instant(death) > visit.start):
            candidates.append(death)
    return min(candidates, key=to_latest_instant)


def _move_after_live_discharge(death: date, visits: Sequence[SourceVisit]) -> date:
    """Give a date-only death a time if the patient left alive that day, since it would be fatal."""
    instant = to_latest_instant(death)
    if is_date_only(death) and any(
        visit.row.died is False
        and visit.end != instant
        and timestamps.get_end_of_day(visit.end) == instant
        for visit in visits
    ):
        return timestamps.to_datetime(instant)
    return death


def _end_stays_at_death(
    death: date, visits: list[SourceVisit], losses: LossLog
) -> list[SourceVisit]:
    if isinstance(death, datetime) and death.time() == time.min:
        death = death.date()  # Midnight stands for an unknown time of day.
    instant, text = to_latest_instant(death), death.isoformat()
    remaining_visits = []
    for visit in visits:
        if visit.is_stay and visit.start >= instant and visit.end > instant:
            losses.add_row("stays that begin after death")
            for event in visit.events:
                losses.add_row("events of a stay that begins after death", event.kind)
            continue
        if visit.is_stay and visit.end > instant:
            ends_on_later_day = (visit.row.end or "")[:10] > text[:10]
            is_open_at_death = not visit.row.end and instant - visit.start <= _MAX_OPEN_STAY
            if ends_on_later_day or is_open_at_death:
                visit.set_interval(visit.row.start, text)
        remaining_visits.append(visit)
    # A journey needs a visit, and that of a deceased patient is never scored.
    return remaining_visits or visits
