"""The Encounter and Location resources, and their conversion to visit rows."""

from collections.abc import Container, Iterator, Mapping
from functools import partial
from typing import Annotated

from pydantic import BeforeValidator, Field

from behrt.sources.fhir.datatypes import (
    MIMIC_BASE_URL,
    CachedConcept,
    CodeableConcept,
    Coding,
    Identifier,
    Period,
    Reference,
    is_earlier,
)
from behrt.sources.fhir.elements import Element, Repeated, Resource, select_contained
from behrt.sources.normalization.rows import Origin, VisitRow
from behrt.sources.normalization.visit_types import find_standard_type

_OUTPATIENT_CLASSES = ("p", "r")
"""Preadmit and recurring patient, in HL7 v2 table 0004. The other classes are general synonyms."""
_PATIENT_CLASS_SYSTEMS = ("v2-0004", "v2/0004", "2.16.840.1.113883.18.5", "113883.12.4")
# MIMIC's class encodes the admission route, so the visit type comes from the identifier.
_MIMIC_VISIT_TYPES = {
    f"{MIMIC_BASE_URL}identifier/encounter-hosp": "inpatient",
    f"{MIMIC_BASE_URL}identifier/encounter-icu": "icu",
}
_ICU_CODES = ("icu", "ccu", "pedicu", "pednicu", "305351004", "309904001")
_DEATH_DISPOSITIONS = ("exp", "expired", "died", "deceased", "20", "40", "41", "42", "371828006")
"""The codes of FHIR, MIMIC, the NUBC and SNOMED CT."""
_IS_IN_PROGRESS: dict[str | None, bool] = {
    **dict.fromkeys(("arrived", "triaged", "in-progress", "onleave"), True),
    "finished": False,
}


class Location(Resource):
    unread_members = """address alias availabilityExceptions description endpoint hoursOfOperation
        managingOrganization mode name operationalStatus physicalType position telecom"""
    id: str | None = None
    type: Repeated[CachedConcept] = ()
    part_of: Reference = Reference()

    @property
    def is_icu(self) -> bool:
        return any(concept.has_code(*_ICU_CODES) for concept in self.type)


class _Diagnosis(Element):
    unread_members = "use"
    condition: Reference = Reference()
    rank: int | None = None


class _Hospitalization(Element):
    unread_members = """admitSource destination dietPreference origin preAdmissionIdentifier
        reAdmission specialArrangement specialCourtesy"""
    discharge_disposition: CachedConcept | None = None


class _LocationPeriod(Element):
    unread_members = "physicalType"
    location: Reference = Reference()
    status: str | None = None
    period: Period = Period()


class Encounter(Resource):
    unread_members = """account appointment basedOn classHistory episodeOfCare length participant
        reasonCode reasonReference serviceProvider serviceType statusHistory"""
    excluded_statuses = ("entered-in-error", "cancelled", "planned")
    subject: Reference = Reference()
    encounter_class: Coding = Field(alias="class")
    type: Repeated[CachedConcept] = ()
    priority: CachedConcept = CodeableConcept()
    period: Period = Period()
    identifier: Repeated[Identifier] = ()
    diagnosis: Repeated[_Diagnosis] = ()
    hospitalization: _Hospitalization = _Hospitalization()
    location: Repeated[_LocationPeriod] = ()
    part_of: Reference = Reference()
    contained: Annotated[
        Repeated[Location], BeforeValidator(partial(select_contained, resource_type="Location"))
    ] = ()

    def build_row(self, origin: Origin, key: str | None, site_types: Mapping[str, str]) -> VisitRow:
        """`site_types` is the layout's `[values.type]`, with lowercase keys."""
        mimic_types = (_MIMIC_VISIT_TYPES.get(identifier.system) for identifier in self.identifier)
        mimic_type = next(filter(None, mimic_types), None)
        visit_type = mimic_type or self._translate_class(site_types)
        if visit_type == "inpatient" and any(
            concept.has_code(*_ICU_CODES) for concept in self.type
        ):
            visit_type = "icu"
        is_mimic_planned = bool(mimic_type) and self.encounter_class.code == "SS"
        disposition = self.hospitalization.discharge_disposition
        return VisitRow(
            origin,
            key,
            self.period.start,
            self.period.end,
            visit_type,
            planned=self.priority.has_code("el") or is_mimic_planned,
            died=_is_death_disposition(disposition) if disposition else None,
            in_progress=_IS_IN_PROGRESS.get(self.status),
        )

    def iter_icu_rows(self, stay: VisitRow, icu_keys: Container[str | None]) -> Iterator[VisitRow]:
        """Yield a visit for each period of `stay` that was spent at an intensive care Location."""
        contained_keys = {f"#{location.id}" for location in self.contained if location.is_icu}
        for item in self.location:
            key = item.location.reference
            if item.status in ("planned", "reserved"):
                continue
            if key in icu_keys or key in contained_keys:
                start = item.period.start or stay.start
                end = item.period.end or self._find_next_transfer(start)
                if end:
                    yield VisitRow(stay.origin, None, start, end, "icu")
                else:
                    in_progress = item.status != "completed" and stay.in_progress
                    yield VisitRow(
                        stay.origin, None, start, stay.end, "icu", in_progress=in_progress
                    )

    def _find_next_transfer(self, time: str | None) -> str | None:
        starts = (
            item.period.start
            for item in self.location
            if item.status not in ("planned", "reserved")
        )
        return min((start for start in starts if start and is_earlier(time, start)), default=None)

    def _translate_class(self, site_types: Mapping[str, str]) -> str:
        """Return a visit type, or else the class as written, for normalization to resolve."""
        coding = self.encounter_class
        name = (coding.code or coding.display or "unknown").strip()
        is_v2 = (coding.system or "").endswith(_PATIENT_CLASS_SYSTEMS)
        default = "outpatient" if is_v2 and name.lower() in _OUTPATIENT_CLASSES else name
        return find_standard_type(site_types.get(name.lower(), default)) or name


def _is_death_disposition(disposition: CodeableConcept) -> bool:
    text = (disposition.text or "").strip().lower()
    return disposition.has_code(*_DEATH_DISPOSITIONS) or text.startswith(("expired", "deceased"))
