"""Visits from MEDS events: whole visits, pairs of admission and discharge, and transfers."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from typing import NamedTuple

from behrt import timestamps
from behrt.sources.normalization.rows import VisitRow

_DIED_BY_FLAG: dict[str | None, bool] = {"died": True, "alive": False}
_MAX_REGISTRATION_DELAY, _MAX_EMERGENCY_DURATION = timedelta(hours=12), timedelta(days=3)


class VisitEvent(NamedTuple):
    """A row whose `ParsedCode` bears on a visit."""

    origin: int
    time: str | None
    end: str | None
    role: str
    visit_type: str | None
    flag: str | None
    visit_id: str | None
    icustay_id: str | None


def build_visits(events: Iterable[VisitEvent]) -> list[VisitRow]:
    """Return the visits of one subject, whose `events` are sorted by time and role."""
    visits, transfers, died_by_id = [], [], {}
    boundaries = defaultdict(list)
    for event in events:
        if event.role == "visit":
            visits.append(_make_visit(event)._replace(end=event.end))
        elif event.role == "transfer":
            transfers.append(event)
        elif event.role == "disposition":
            died_by_id[event.visit_id or event.time] = _DIED_BY_FLAG.get(event.flag)
        else:
            key = event.icustay_id if event.visit_type == "icu" else event.visit_id
            boundaries[event.visit_type, key].append(event)
    for (_, key), group in sorted(boundaries.items(), key=lambda item: str(item[0])):
        visits += _pair_boundaries(group, is_one_visit=key is not None)
    visits = [
        visit._replace(died=died_by_id.get(visit.visit_id or visit.end, visit.died))
        if visit.type == "inpatient"
        else visit
        for visit in visits
    ]
    return _assign_unique_ids([*visits, *_iter_unit_visits(transfers, visits)])


def _make_visit(event: VisitEvent) -> VisitRow:
    planned = event.flag == "planned"
    return VisitRow(event.origin, event.visit_id, event.time, None, event.visit_type, planned)


def _end_visit(visit: VisitRow, discharge: VisitEvent) -> VisitRow:
    died = _DIED_BY_FLAG.get(discharge.flag)
    # A time may be the placeholder of an open stay, so only its absence needs a status.
    in_progress = None if discharge.time else False
    return visit._replace(end=discharge.time, died=died, in_progress=in_progress)


def _pair_boundaries(events: Sequence[VisitEvent], is_one_visit: bool) -> Iterator[VisitRow]:
    """Pair each admission with the discharge that follows it."""
    if is_one_visit and [event.role for event in events] == ["end", "start"]:
        events = events[::-1]
    open_visit: VisitRow | None = None
    discharge_only: VisitRow | None = None
    for event in events:
        visit = _make_visit(event)
        if event.role == "end" and open_visit:
            yield _end_visit(open_visit, event)
            open_visit = None
        elif event.role == "end":
            yield from filter(None, [discharge_only])
            discharge_only = _end_visit(visit._replace(start=None), event)
        elif discharge_only and discharge_only.end == event.time:
            # At equal times a discharge sorts first, even before its own admission.
            yield discharge_only._replace(start=visit.start, planned=visit.planned)
            discharge_only = None
        else:
            if open_visit:
                yield open_visit._replace(in_progress=False)
            open_visit = visit
    yield from filter(None, [discharge_only, open_visit])


def _iter_unit_visits(
    transfers: Sequence[VisitEvent], visits: Sequence[VisitRow]
) -> Iterator[VisitRow]:
    """Yield the emergency and ICU visits that only a transfer records. The next one ends them."""
    stay_ends = {visit.visit_id: visit.end for visit in visits if visit.type == "inpatient"}
    for index, transfer in enumerate(transfers):
        if not (transfer.visit_type and transfer.time):
            continue
        recorded_starts = [visit.start for visit in visits if visit.type == transfer.visit_type]
        if any(
            _is_near(start, transfer.time, _MAX_REGISTRATION_DELAY) for start in recorded_starts
        ):
            continue
        later_times = (
            later.time for later in transfers[index + 1 :] if later.visit_id == transfer.visit_id
        )
        end = transfer.end or next(later_times, None)
        if transfer.visit_type == "icu":
            end = end or stay_ends.get(transfer.visit_id)
        elif not _is_near(end, transfer.time, _MAX_EMERGENCY_DURATION):
            end = None
        yield _make_visit(transfer)._replace(end=end)


def _is_near(time: str | None, other_time: str, max_difference: timedelta) -> bool:
    try:
        first, second = (
            timestamps.to_earliest_instant(timestamps.parse_timestamp(text))
            for text in (time, other_time)
        )
    except ValueError:  # The normalization step reports an invalid time, with its row.
        return False
    return abs(timedelta(microseconds=first - second)) <= max_difference


def _assign_unique_ids(visits: list[VisitRow]) -> list[VisitRow]:
    """An admission's parts share its id. Only the first inpatient visit, if any, keeps it."""
    owners: dict[str | None, VisitRow] = {}
    for visit in sorted(visits, key=lambda visit: visit.type != "inpatient"):
        owners.setdefault(visit.visit_id, visit)
    return [
        visit if owners[visit.visit_id] is visit else visit._replace(visit_id=None)
        for visit in visits
    ]
