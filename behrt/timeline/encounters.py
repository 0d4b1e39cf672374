"""Visits as time intervals, and the rules that merge them into stays."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import attrgetter

from msgspec import Struct

from behrt.schema.journey import VisitType
from behrt.terminology.terms import Term
from behrt.timestamps import NEVER, get_end_of_day

STAY_TYPES = ("inpatient", "icu")


class ClinicalEvent(Struct, frozen=True, gc=False):
    """An entry, or a visit's BMI or smoking status."""

    available_at: int
    """When the event becomes a model input: the later of `time` and the start of its visit."""
    time: int
    """When it happened; -NEVER for a historical entry."""
    kind: str
    key: str
    value: float | None
    unit: str
    primary: bool
    visit_index: int
    entry_index: int | None
    term: Term

    @property
    def path(self) -> str:
        field_path = f"visits[{self.visit_index}].{self.term.entry_kind}"
        return field_path if self.entry_index is None else f"{field_path}[{self.entry_index}]"


@dataclass(slots=True)
class Encounter:
    """One visit or several merged visits, such as a stay with its transfers and ICU stays."""

    type: VisitType
    start: int
    end: int
    start_is_date_only: bool
    end_is_date_only: bool
    planned: bool
    visit_indices: list[int]
    events: list[ClinicalEvent]
    icu_stays: list["Encounter"] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return self.end == NEVER

    @property
    def duration_start(self) -> int:
        """The origin of the duration. Date-only values count nights: the 10th to the 14th is 4."""
        return get_end_of_day(self.start) if self.start_is_date_only else self.start

    def copy(self, end: int, events: list[ClinicalEvent]) -> "Encounter":
        end_is_date_only = self.end_is_date_only and end == self.end
        return Encounter(
            self.type,
            self.start,
            end,
            self.start_is_date_only,
            end_is_date_only,
            self.planned,
            [*self.visit_indices],
            [*events],
        )

    def merge_from(self, other: "Encounter") -> None:
        self.visit_indices += other.visit_indices
        self.events += other.events


def merge_stays(visits: list[Encounter], max_gap: int) -> list[Encounter]:
    """Merge visits at most `max_gap` apart into stays, oldest first.

    An ICU visit that overlaps no inpatient visit forms a separate stay.
    """
    inpatient_visits = [visit for visit in visits if visit.type == "inpatient"]
    stays = _merge_adjacent_visits(inpatient_visits, max_gap)
    icu_visits = [visit for visit in visits if visit.type == "icu"]
    if not icu_visits:
        return stays
    standalone_icu_visits = {
        id(icu_visit): icu_visit
        for icu_visit in icu_visits
        if _find_overlapping_stay(stays, icu_visit) is None
    }
    if standalone_icu_visits:
        stays = _merge_adjacent_visits(
            [*inpatient_visits, *standalone_icu_visits.values()], max_gap
        )
    for icu_visit in icu_visits:
        stay = _find_overlapping_stay(stays, icu_visit)
        assert stay is not None
        stay.icu_stays.append(icu_visit)
        if id(icu_visit) not in standalone_icu_visits:
            stay.merge_from(icu_visit)
    for stay in stays:
        stay.type, stay.icu_stays = "inpatient", _merge_adjacent_visits(stay.icu_stays, max_gap)
    return stays


def merge_day_visits(visits: list[Encounter]) -> list[Encounter]:
    """Return emergency and outpatient visits, merging ties so that their order is unique."""
    encounters: dict[tuple[str, int, int], Encounter] = {}
    for visit in visits:
        if visit.type not in STAY_TYPES:
            end = visit.start if visit.is_open else visit.end
            if duplicate := encounters.get((visit.type, visit.start, end)):
                duplicate.merge_from(visit)
            else:
                encounters[visit.type, visit.start, end] = visit.copy(end, visit.events)
    return list(encounters.values())


def _merge_adjacent_visits(visits: Iterable[Encounter], max_gap: int) -> list[Encounter]:
    merged: list[Encounter] = []
    for visit in sorted(
        visits, key=attrgetter("start", "start_is_date_only", "planned", "end", "end_is_date_only")
    ):
        # Skip `max_gap` for date-only values: consecutive days are 1 second apart as instants.
        if merged and visit.start <= merged[-1].end + (
            0 if merged[-1].end_is_date_only or visit.start_is_date_only else max_gap
        ):
            previous = merged[-1]
            previous.end, previous.end_is_date_only = max(
                (previous.end, previous.end_is_date_only), (visit.end, visit.end_is_date_only)
            )
            previous.merge_from(visit)
        else:
            merged.append(visit.copy(visit.end, visit.events))
    return merged


def _find_overlapping_stay(stays: list[Encounter], icu_visit: Encounter) -> Encounter | None:
    index = bisect_left(stays, icu_visit.start, key=attrgetter("end"))
    return stays[index] if index < len(stays) and stays[index].start <= icu_visit.end else None
