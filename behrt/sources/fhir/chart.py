"""Conversion of one patient's FHIR resources to a journey."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from behrt.errors import FieldError
from behrt.schema.journey import Journey
from behrt.schema.parsing import InputLimits
from behrt.sources.fhir.bundles import BundleEntry
from behrt.sources.fhir.datatypes import Coding, is_earlier, parse_instant
from behrt.sources.fhir.elements import Resource, UnknownModifierError
from behrt.sources.fhir.encounters import Encounter
from behrt.sources.fhir.events import Condition, Event, MedicationUse
from behrt.sources.fhir.patients import Patient, resolve_merges
from behrt.sources.fhir.resources import Definitions, build_definitions
from behrt.sources.fhir.versions import select_current_versions
from behrt.sources.fhir.visits import build_visits
from behrt.sources.layout import Layout
from behrt.sources.normalization.assembly import JourneyAssembler
from behrt.sources.normalization.rows import (
    PARTIAL_DEATH_DATE_REASON,
    EventRow,
    Origin,
    PatientRows,
    SkippedRow,
    VisitRow,
)
from behrt.sources.source import RejectedRecord


class InvalidResourceError(Exception):
    def __init__(self, origin: Origin, cause: FieldError) -> None:
        self.origin, self.cause = origin, cause


class ChartContext(NamedTuple):
    """What the patients of one export or request share."""

    definitions: Definitions
    deletions: Mapping[str, int | None]
    layout: Layout
    limits: InputLimits | None = None


def parse_entry(entry: BundleEntry) -> Resource | None:
    """Return the resource, or None if a `modifierExtension` makes its meaning unknown."""
    try:
        return entry.parse_resource()
    except FieldError as error:
        raise InvalidResourceError(entry.origin, error) from None
    except UnknownModifierError:
        if entry.type != "Patient":
            return None
        cause = FieldError.for_field(
            "modifierExtension", "May change the meaning of the Patient; resolve it, then remove it"
        )
        raise InvalidResourceError(entry.origin, cause) from None


def read_definitions(
    entries: Iterable[BundleEntry], deletions: Mapping[str, int | None]
) -> Definitions:
    current_entries, conflicts = select_current_versions(entries, deletions)
    ambiguous_keys = {entry.key for entry in conflicts}
    return build_definitions(
        (entry.key, resource)
        for entry in current_entries
        if entry.key not in ambiguous_keys and (resource := parse_entry(entry))
    )


def read_merges(entries: Iterable[BundleEntry]) -> dict[str, str]:
    """Return the surviving key of each replaced Patient. `entries` are Patients."""
    current_entries = select_current_versions(entries, {}).entries
    patients = (parse_entry(entry) for entry in current_entries if "link" in entry.resource)
    return resolve_merges(patient for patient in patients if isinstance(patient, Patient))


class PatientChart:
    """One patient's rows. Callers may modify `visits` and `events` before `build_journey`.

    The constructor raises `InvalidResourceError`.
    """

    def __init__(
        self,
        patient_key: str,
        entries: Iterable[BundleEntry],
        context: ChartContext,
        is_suppressed: bool = False,
    ) -> None:
        self._patient_key, self._context = patient_key, context
        self.events: list[EventRow] = []
        self._skipped: list[SkippedRow] = []
        self._patients: list[tuple[BundleEntry, Patient]] = []
        self._is_suppressed = is_suppressed

        site_types = context.layout.get_value_map("type")
        encounters: list[tuple[Encounter, VisitRow]] = []
        events: list[tuple[BundleEntry, Event]] = []
        for entry, resource in self._iter_actual_resources(entries):
            if isinstance(resource, Event):
                events.append((entry, resource))
            elif isinstance(resource, Encounter):
                encounters.append(
                    (resource, resource.build_row(entry.origin, entry.key, site_types))
                )
            elif isinstance(resource, Patient):
                self._patients.append((entry, resource))
        self.visits, self.visits_by_key, skipped_visits = build_visits(
            encounters, context.definitions.icu_keys
        )
        self._skipped += skipped_visits
        self._diagnosis_links = self._index_diagnosis_links(encounters)
        self._last_visit = max(self.visits_by_key.values(), key=_rank_by_end, default=None)
        for entry, event in events:
            self._add_event(entry, event)

    @property
    def is_deceased(self) -> bool:
        return any(patient.is_deceased for _, patient in self._patients)

    def build_journey(
        self, set_aside: Counter[str], as_of: str | None = None
    ) -> Journey | RejectedRecord | None:
        if not self._patients:
            set_aside["resources of no known patient"] += len(self.visits) + len(self.events)
            return None
        entry, patient = min(self._patients, key=lambda item: item[0].key != self._patient_key)
        is_survivor_missing = entry.key != self._patient_key
        # The death may be recorded only on a Patient that was merged into this one.
        death_times = (other.deceased_date_time for _, other in self._patients)
        death_time = patient.deceased_date_time or next(filter(None, death_times), None)
        if self.is_deceased and not death_time and not self._has_fatal_visit():
            set_aside["patients who died on no known date"] += 1
            return None
        patient = patient.model_copy(update={"deceased_date_time": death_time})
        problems = {
            PARTIAL_DEATH_DATE_REASON: patient.has_partial_death_date,
            "patients merged into a Patient that is missing": is_survivor_missing,
            "partial search results, with entries suppressed": self._is_suppressed,
        }
        skipped = self._skipped + [
            SkippedRow(entry.origin, reason, withholds=True)
            for reason, is_present in problems.items()
            if is_present
        ]
        patient_row = patient.build_row(entry.origin)._replace(as_of=as_of)
        assembler = JourneyAssembler(str, set_aside, self._context.layout, self._context.limits)
        return assembler.build_journey(
            PatientRows(patient_row, self.visits, self.events, skipped=skipped)
        )

    def _has_fatal_visit(self) -> bool:
        return any(visit.died and visit.end for visit in self.visits)

    def _iter_actual_resources(
        self, entries: Iterable[BundleEntry]
    ) -> Iterator[tuple[BundleEntry, Resource]]:
        current_entries, conflicts = select_current_versions(entries, self._context.deletions)
        for entry in conflicts:
            self._skip_entry(entry, "resources in differing copies with no meta.lastUpdated", True)
        for entry in current_entries:
            resource = parse_entry(entry)
            if not resource:
                self._skip_entry(entry, "resources with a modifierExtension", withholds=True)
            elif not resource.is_actual:
                self._skip_entry(
                    entry, "resources that are refuted, cancelled, in error or yet to happen"
                )
            elif isinstance(resource, Condition) and resource.is_suspected:
                self._skip_entry(entry, "conditions that are only suspected", kind=resource.kind)
            else:
                yield entry, resource

    def _skip_entry(
        self, entry: BundleEntry, reason: str, withholds: bool = False, kind: str | None = None
    ) -> None:
        self._skipped.append(SkippedRow(entry.origin, reason, kind, withholds))

    def _index_diagnosis_links(
        self, encounters: list[tuple[Encounter, VisitRow]]
    ) -> dict[str | None, dict[str | None, bool]]:
        """Return whether a resource is ranked first, by its key and then by visit id."""
        links: dict[str | None, dict[str | None, bool]] = defaultdict(dict)
        for encounter, row in encounters:
            for diagnosis in encounter.diagnosis:
                visit = self.visits_by_key.get(row.visit_id)
                if visit and (key := diagnosis.condition.reference):
                    links[key][visit.visit_id] = diagnosis.rank == 1 or links[key].get(
                        visit.visit_id, False
                    )
        return links

    def _add_event(self, entry: BundleEntry, event: Event) -> None:
        codings = self._resolve_codings(event)
        if codings is None:
            # A few missing Medications are like unknown codes. If all are, so may every drug be.
            withholds = not self._context.definitions.medications
            self._skip_entry(entry, "drugs whose Medication is missing", withholds, event.kind)
            return
        rows = [row for coding in codings for row in event.iter_rows(entry.origin, coding)]
        if not rows:
            reason = "observations with no result" if codings else "resources with no code"
            self._skip_entry(entry, reason, kind=event.get_kind())
        links = self._diagnosis_links.get(entry.key)
        for row in rows:
            for assigned_row in self._assign_to_visits(row, links):
                if isinstance(event, Condition):
                    visit = self.visits_by_key.get(assigned_row.visit_id)
                    if event.is_historical(visit.start if visit else None):
                        assigned_row = assigned_row._replace(historical=True)
                self.events.append(assigned_row)

    def _assign_to_visits(
        self, row: EventRow, links: dict[str | None, bool] | None
    ) -> Iterator[EventRow]:
        """Yield `row` for its own Encounter, and for each one whose `diagnosis` lists it."""
        visit = self.visits_by_key.get(row.visit_id)
        if visit and visit.visit_id != row.visit_id:
            row = row._replace(visit_id=visit.visit_id)
        if not links:
            yield row if row.visit_id or row.time or row.occurred_at else self._attach_undated(row)
            return
        linked_visits = [self.visits_by_key[visit_id] for visit_id in links]
        later_visit_ids = {
            linked.visit_id
            for linked in linked_visits
            if linked.visit_id != row.visit_id and is_earlier(row.time, linked.start, 1)
        }
        if row.visit_id not in links and (visit or len(later_visit_ids) == len(links)):
            yield row
        for visit_id, is_primary in links.items():
            time = None if visit_id in later_visit_ids else row.time
            yield row._replace(visit_id=visit_id, time=time, primary=is_primary or None)

    def _attach_undated(self, row: EventRow) -> EventRow:
        """Put an undated item of a problem, procedure or medication list in the last visit.

        An earlier visit could leak a later diagnosis into training. A result needs its time.
        """
        if row.kind not in ("diagnoses", "procedures", "medications"):
            return row
        visit_id = self._last_visit.visit_id if self._last_visit else None
        return row._replace(visit_id=visit_id, historical=row.kind != "medications" or None)

    def _resolve_codings(self, event: Event) -> list[Coding] | None:
        """Return None if the event refers to a Medication that is not in the record."""
        if not isinstance(event, MedicationUse):
            return event.code.select_codings()
        key, display = event.medication_reference.reference, event.medication_reference.display
        codings = self._context.definitions.medications.get(key) if key else []
        for medication in event.contained:
            if key == f"#{medication.id}":
                codings = medication.select_codings()
        fallback = [Coding(code=display)] if display else codings
        return codings or event.code.select_codings() or fallback


def _rank_by_end(visit: VisitRow) -> tuple[bool, int]:
    """Prefer an ended visit, since a model may read no diagnoses in an open stay."""
    return bool(visit.end) and not visit.in_progress, parse_instant(visit.end or visit.start) or 0
