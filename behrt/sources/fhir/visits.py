"""The visits of one patient, which depend on how their Encounters relate to each other."""

from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from behrt.sources.fhir.datatypes import is_earlier
from behrt.sources.fhir.encounters import Encounter
from behrt.sources.normalization.rows import SkippedRow, VisitRow

_MAX_NESTING_DEPTH = 8


class VisitTable(NamedTuple):
    rows: list[VisitRow]
    rows_by_key: dict[str | None, VisitRow]
    """The visit that holds each Encounter's events. For a part of a stay, it is the stay."""
    skipped: list[SkippedRow]


def build_visits(
    encounters: list[tuple[Encounter, VisitRow]], icu_keys: Container[str | None]
) -> VisitTable:
    """Combine each Encounter's row into visits. `icu_keys` are the intensive care Locations."""
    encounters_by_key = {row.visit_id: (encounter, row) for encounter, row in encounters}
    encounters_by_key.pop(None, None)
    table = VisitTable([], {}, [])
    for encounter, row in encounters:
        if not (row.start or row.end) and row.type == "outpatient":
            table.skipped.append(SkippedRow(row.origin, "encounters with no start"))
            continue
        stay = _find_enclosing_stay(encounter, row, encounters_by_key)
        if stay and stay.end and not row.end:
            row = row._replace(end=stay.end, in_progress=stay.in_progress and row.in_progress)
        if encounter.location and row.type == "inpatient":
            table.rows.extend(encounter.iter_icu_rows(row, icu_keys))
        # As a separate visit, a ward transfer or a consultation would contradict an open stay.
        if stay and row.type in ("inpatient", "outpatient") and not row.died:
            table.rows_by_key[row.visit_id] = stay
        else:
            table.rows_by_key[row.visit_id] = row
            table.rows.append(row)
    table.rows_by_key.pop(None, None)
    return table


def _find_enclosing_stay(
    encounter: Encounter, row: VisitRow, encounters: Mapping[str | None, tuple[Encounter, VisitRow]]
) -> VisitRow | None:
    """Return the outermost inpatient visit that `row` is part of, and lies within."""
    stay = None
    for ancestor in _iter_ancestors(encounter, encounters):
        if ancestor.visit_id == row.visit_id:
            return None
        if ancestor.type == "inpatient" and not _is_outside_stay(row, ancestor):
            stay = ancestor
    return stay


def _is_outside_stay(row: VisitRow, stay: VisitRow) -> bool:
    if is_earlier(row.start, stay.start):
        return True
    if not stay.end or stay.in_progress:
        return False
    is_date_only = len(stay.end) == len("YYYY-MM-DD")
    return is_earlier(stay.end, row.end or row.start, 1 if is_date_only else 0)


def _iter_ancestors(
    encounter: Encounter, encounters: Mapping[str | None, tuple[Encounter, VisitRow]]
) -> Iterator[VisitRow]:
    for _ in range(_MAX_NESTING_DEPTH):
        if not (parent := encounters.get(encounter.part_of.reference)):
            return
        encounter, row = parent
        yield row
