"""The join of events to visits by an id that spreadsheets and data frames may have respelled."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from behrt.sources.normalization.errors import RowError
from behrt.sources.normalization.rows import EventRow
from behrt.sources.normalization.visits import SourceVisit

ID_PADDING = " '=\"\u200b\u200e\u200f\ufeff"
"""Excel marks text as '1 or ="1", and pasted or concatenated text has invisible characters."""
_INTEGER = re.compile(r"\+?(-?)0*([0-9]+)(?:[.,]0*)?")
_GROUPED_INTEGER = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+")
_SCIENTIFIC_NUMBER = re.compile(r"-?[0-9](?:[.,]([0-9]+))?e\+?[0-9]{1,2}")
_MIN_SCIENTIFIC_DECIMALS = 5
"""Spreadsheets round to this many decimals, and omit trailing zeros."""


def join_events_by_id(visits: Sequence[SourceVisit], events: Iterable[EventRow]) -> list[EventRow]:
    """Append each event to the visit that its `visit_id` names. Return the other events."""
    events_by_id: dict[str | None, list[EventRow]] = {}
    for visit in visits:
        visit_id = visit.row.visit_id
        if visit_id and events_by_id.setdefault(visit_id, visit.events) is not visit.events:
            raise RowError(visit.row.origin, "visit_id", "Duplicate visit_id for this patient")
    unjoined_events: list[EventRow] = []
    events_by_id[None] = unjoined_events
    visits_by_spelling: dict[str, list[SourceVisit]] | None = None
    for event in events:
        if (visit_events := events_by_id.get(event.visit_id)) is None:
            visits_by_spelling = visits_by_spelling or _group_by_spelling(visits)
            matches = _find_matching_visits(event.visit_id or "", visits_by_spelling)
            visit_events = matches[0].events if len(matches) == 1 else unjoined_events
            events_by_id[event.visit_id] = visit_events
        visit_events.append(event)
    return unjoined_events


def _normalize_id(visit_id: str) -> str:
    text = visit_id.casefold().strip(ID_PADDING)
    if _GROUPED_INTEGER.fullmatch(text):
        text = text.replace(",", "")
    return match[1] + match[2] if (match := _INTEGER.fullmatch(text)) else text


def _group_by_spelling(visits: Sequence[SourceVisit]) -> dict[str, list[SourceVisit]]:
    groups = defaultdict(list)
    for visit in visits:
        if visit.row.visit_id:
            groups[_normalize_id(visit.row.visit_id)].append(visit)
    return dict(groups)


def _find_matching_visits(
    visit_id: str, visits_by_spelling: dict[str, list[SourceVisit]]
) -> list[SourceVisit]:
    spelling = _normalize_id(visit_id)
    if spelling in visits_by_spelling or not (match := _SCIENTIFIC_NUMBER.fullmatch(spelling)):
        return visits_by_spelling.get(spelling, [])
    number_format = f".{max(len(match[1] or ''), _MIN_SCIENTIFIC_DECIMALS)}e"
    rounded_id = format(float(spelling.replace(",", ".")), number_format)
    return [
        visit
        for other_id, visits in visits_by_spelling.items()
        if _INTEGER.fullmatch(other_id) and format(float(other_id), number_format) == rounded_id
        for visit in visits
    ]
