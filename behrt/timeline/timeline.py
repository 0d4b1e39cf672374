"""The cut at `as_of`, which alone decides what data is available at a prediction time."""

import copy
import dataclasses
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter
from typing import Literal, get_args

from msgspec.structs import replace

from behrt import timestamps
from behrt.schema.entries import Entry
from behrt.schema.journey import Journey
from behrt.terminology.catalog import Catalog
from behrt.terminology.codes import AMBIGUOUS_ICD, ICD9, ICD10
from behrt.terminology.terms import get_term_resolver
from behrt.timeline.encounters import (
    ClinicalEvent,
    Encounter,
    merge_day_visits,
    merge_stays,
)
from behrt.timeline.events import BY_AVAILABILITY, build_encounter
from behrt.timestamps import DAY, MINUTE, NEVER, YEAR_DAYS

EncounterPhase = Literal["admission", "during_stay", "discharge", "between_stays"]
ENCOUNTER_PHASES: tuple[EncounterPhase, ...] = get_args(EncounterPhase)
StayAnchor = Literal["admission", "discharge"]
STAY_GAP_MINUTES = 60
ADULT_AGE = 18
_MAX_ADMISSION_GAP = DAY
"""From an open stay's last entry to an inpatient or emergency visit that does not contradict it."""
_MAX_OUTPATIENT_GAP = 4 * DAY
"""Wards record consultations and dialysis as outpatient visits, so a series of them with no longer
gap continues an open stay."""
_BY_END = attrgetter("end", "start", "type")


class PatientRecord:
    """A full journey normalized to instants and code keys, which can be cut at any time."""

    cutoff = NEVER

    def __init__(
        self, journey: Journey, catalog: Catalog, stay_gap_minutes: float = STAY_GAP_MINUTES
    ) -> None:
        self.journey, self.catalog = journey, catalog
        self.full_record: PatientRecord | None = None
        self.stay_gap = round(stay_gap_minutes * MINUTE)
        resolve_term = get_term_resolver(catalog)
        self.visits = [
            build_encounter(visit, visit_index, resolve_term)
            for visit_index, visit in enumerate(journey.visits)
        ]
        self._has_ambiguous_codes = any(
            resolve_term("diagnoses", entry.system, entry.code, None, False).key.startswith(
                AMBIGUOUS_ICD
            )
            for visit in journey.visits
            for entry in visit.diagnoses
        )
        self.death = (
            timestamps.to_latest_instant(journey.death_date) if journey.death_date else NEVER
        )
        birth_date = journey.birth_date
        self.birth = (
            timestamps.get_mid_year(birth_date)
            if isinstance(birth_date, int)
            else timestamps.to_earliest_instant(birth_date)
        )

    @cached_property
    def last_time(self) -> int:
        """The latest visit or entry time."""
        ends = (visit.start if visit.is_open else visit.end for visit in self.visits)
        return max(
            *ends, *(visit.events[-1].available_at for visit in self.visits if visit.events), -NEVER
        )

    @cached_property
    def full_timeline(self) -> "Timeline":
        """The timeline of the full record, from which labels are derived."""
        return self.cut_at(self.last_time)

    def release_timeline(self, as_of: int) -> "Timeline":
        """Return `cut_at(as_of)`, and drop the cached `full_timeline`, which may be the result.

        The cache is a reference cycle, which keeps the record alive until a garbage collection.
        """
        cached: Timeline | None = vars(self).pop("full_timeline", None)
        return cached if cached and cached.as_of == as_of else self.cut_at(as_of)

    def truncate_at(self, instant: int) -> "PatientRecord":
        """Return a copy without data after `instant`, for both inputs and labels."""
        truncated = copy.copy(self)
        vars(truncated).pop("full_timeline", None)  # The cached value would expose later events.
        truncated.cutoff, truncated.full_record = instant, self
        truncated.last_time = min(self.last_time, instant)
        if self.death > instant:
            truncated.death = NEVER
            truncated.journey = self.journey.model_copy(update={"death_date": None})
        return truncated

    def cut_at(self, as_of: int) -> "Timeline":
        # Cut before merging, so that a transfer after `as_of` cannot affect the current stay.
        visits = [
            _cut_visit(visit, as_of, self._has_ambiguous_codes)
            for visit in self.visits
            if visit.start <= as_of
        ]
        return Timeline(self, as_of, visits)

    def get_entry(self, event: ClinicalEvent) -> Entry:
        visit = self.journey.visits[event.visit_index]
        entry: Entry = getattr(visit, event.term.entry_kind)[event.entry_index]
        return entry

    def get_age(self, instant: int) -> float:
        return max(0.0, (instant - self.birth) / (YEAR_DAYS * DAY))

    def is_dead_by_end_of(self, stay: Encounter) -> bool:
        """Return whether the patient died by the end of `stay`, tolerating a late death time."""
        if stay.is_open or not self.journey.death_date:
            return False
        if timestamps.is_date_only(self.journey.death_date) or stay.end % DAY <= MINUTE:
            # A discharge timestamp at midnight is treated as date-only.
            return self.death <= timestamps.get_end_of_day(stay.end)
        return self.death <= stay.end + self.stay_gap


class Timeline:
    """The part of a patient's record that is available at `as_of`."""

    def __init__(self, record: PatientRecord, as_of: int, visits: list[Encounter]) -> None:
        self.record, self.as_of = record, as_of
        self.stays = stays = merge_stays(visits, record.stay_gap)
        self.encounters = sorted(stays + merge_day_visits(visits), key=_BY_END)
        """Stays and other visits sorted by end time, so an open stay is last."""
        self.diagnoses = [
            event
            for encounter in self.encounters
            for event in encounter.events
            if event.kind == "diagnoses"
        ]
        self.diagnosis_keys = {event.key for event in self.diagnoses}

        self.open_stay = stay = stays[-1] if stays and stays[-1].is_open else None
        self.open_icu = (
            stay.icu_stays[-1] if stay and stay.icu_stays and stay.icu_stays[-1].is_open else None
        )
        self.phase: EncounterPhase = "between_stays"
        if stay:
            self.phase = "admission" if as_of - stay.start <= DAY else "during_stay"
        elif stays and as_of - stays[-1].end < DAY:
            self.phase = "discharge"

    @property
    def is_dead(self) -> bool:
        fatal_stays = (stay for stay in self.stays[-2:] if self.record.is_dead_by_end_of(stay))
        return self.record.death <= self.as_of or any(fatal_stays)

    @property
    def is_child(self) -> bool:
        """With only a birth year, true only if the patient cannot have reached `ADULT_AGE`."""
        birth_date, as_of = self.record.journey.birth_date, timestamps.to_datetime(self.as_of)
        if isinstance(birth_date, int):
            return as_of.year - birth_date < ADULT_AGE
        latest_adult_birth = (as_of.year - ADULT_AGE, as_of.month, as_of.day)
        return latest_adult_birth < (birth_date.year, birth_date.month, birth_date.day)

    def get_stay_offset(self) -> tuple[StayAnchor, float] | None:
        """Return the days since the open stay began, or else since the latest one ended."""
        if self.open_stay:
            return "admission", (self.as_of - self.open_stay.start) / DAY
        return ("discharge", (self.as_of - self.stays[-1].end) / DAY) if self.stays else None

    def find_unended_stay(self) -> Encounter | None:
        """Find an open visit of the open stay whose activity ended before another visit began."""
        if not self.open_stay:
            return None
        stay_visits = [self.record.visits[index] for index in self.open_stay.visit_indices]
        # An ICU visit with no end is closed by the stay around it, unless it is the stay itself.
        inpatient_visits = [visit for visit in stay_visits if visit.type == "inpatient"]
        for visit in inpatient_visits or stay_visits:
            if visit.end > self.as_of and self._has_contradicting_visit(visit):
                return visit
        return None

    def _has_contradicting_visit(self, open_visit: Encounter) -> bool:
        last_entry_time = last_activity_time = _get_last_entry_time(open_visit, self.as_of)
        later_visits = [
            visit
            for visit in self.record.visits
            if open_visit.start <= visit.start <= self.as_of and visit is not open_visit
        ]
        for visit in sorted(later_visits, key=attrgetter("start")):
            if visit.type == "icu":
                has_ended = visit.end <= self.as_of
                icu_time = visit.end if has_ended else _get_last_entry_time(visit, self.as_of)
                last_activity_time = max(last_activity_time, icu_time)
            elif visit.type == "outpatient":
                if visit.start - last_activity_time > _MAX_OUTPATIENT_GAP:
                    return True
                last_activity_time = max(last_activity_time, visit.start)
            elif visit.start - last_entry_time > _MAX_ADMISSION_GAP:
                return True
        return False

    def list_hidden_events(self) -> list[ClinicalEvent]:
        """Return the record's events that become available after `as_of`."""
        return [
            event
            for visit in self.record.visits
            for event in visit.events[bisect_right(visit.events, self.as_of, key=BY_AVAILABILITY) :]
        ]

    def edit_events(self, removed: list[ClinicalEvent], added: list[ClinicalEvent]) -> "Timeline":
        """Return the timeline at the same `as_of` of a record that has other events."""
        record = copy.copy(self.record)
        vars(record).pop("full_timeline", None)
        record.visits = [*record.visits]
        removed_paths = {event.path for event in removed}
        added_by_visit = {event.visit_index: list[ClinicalEvent]() for event in (*removed, *added)}
        for event in added:
            added_by_visit[event.visit_index].append(event)
        for visit_index, events in added_by_visit.items():
            visit = record.visits[visit_index]
            events.extend(event for event in visit.events if event.path not in removed_paths)
            record.visits[visit_index] = visit.copy(visit.end, sorted(events, key=BY_AVAILABILITY))
        return record.cut_at(self.as_of)

    def iter_events(self) -> Iterator[ClinicalEvent]:
        for encounter in self.encounters:
            yield from encounter.events


def _cut_visit(visit: Encounter, as_of: int, has_ambiguous_codes: bool) -> Encounter:
    events = visit.events
    if events and events[-1].available_at > as_of:
        events = events[: bisect_right(events, as_of, key=BY_AVAILABILITY)]
    if has_ambiguous_codes:
        events = _resolve_ambiguous_codes(events)
    end = visit.end if visit.end <= as_of else NEVER
    return visit if events is visit.events and end == visit.end else visit.copy(end, events)


def _resolve_ambiguous_codes(events: list[ClinicalEvent]) -> list[ClinicalEvent]:
    """Assign each ambiguous V or E code to the majority ICD revision of `events`."""
    icd9_count, icd10_count = (
        sum(event.key.startswith(prefix) for event in events) for prefix in ("icd9", "icd10")
    )
    system = ICD9 if icd9_count > icd10_count else ICD10

    def resolve_event(event: ClinicalEvent) -> ClinicalEvent:
        key = event.key.replace(AMBIGUOUS_ICD, system, 1)
        return replace(event, key=key, term=dataclasses.replace(event.term, key=key))

    return [
        resolve_event(event) if event.key.startswith(AMBIGUOUS_ICD) else event for event in events
    ]


def _get_last_entry_time(visit: Encounter, as_of: int) -> int:
    """Return when the last entry known at `as_of` became available, or else the visit's start."""
    known_count = bisect_right(visit.events, as_of, key=BY_AVAILABILITY)
    return visit.events[known_count - 1].available_at if known_count else visit.start
