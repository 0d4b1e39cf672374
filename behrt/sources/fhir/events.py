"""The Condition, Procedure and medication resources, and their conversion to event rows."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, ClassVar

from pydantic import AliasChoices, BeforeValidator, Field

from behrt.sources.fhir.datatypes import (
    CachedConcept,
    CodeableConcept,
    Coding,
    EventPeriod,
    Identifier,
    Instant,
    Reference,
    is_earlier,
)
from behrt.sources.fhir.elements import Element, LowercaseCode, Repeated, Resource, select_contained
from behrt.sources.normalization.rows import EventRow, Origin
from behrt.terminology.codes import is_billing_system

_MAX_RECORDING_DELAY_DAYS = 90
"""A condition that is recorded longer after its onset is past history."""


class Event(Resource):
    unread_members = "context category note"
    kind: ClassVar[str]
    subject: Reference = Reference()
    encounter: Reference = Field(Reference(), validation_alias=AliasChoices("encounter", "context"))
    code: CachedConcept = CodeableConcept()

    def get_kind(self) -> str:
        return self.kind

    def iter_rows(self, origin: Origin, coding: Coding) -> Iterator[EventRow]:
        raise NotImplementedError

    def build_row(
        self, origin: Origin, coding: Coding, time: str | None, occurred_at: str | None
    ) -> EventRow:
        visit_id, kind = self.encounter.reference, self.get_kind()
        return EventRow(
            origin, visit_id, kind, coding.code, coding.system, None, None, time, occurred_at
        )


class Condition(Event):
    unread_members = """abatementAge abatementRange abatementString asserter bodySite evidence
        onsetAge onsetRange onsetString recorder severity stage"""
    kind = "diagnoses"
    category: Repeated[CachedConcept] = ()
    clinical_status: CachedConcept = CodeableConcept()
    verification_status: CachedConcept = CodeableConcept()
    recorded_date: Instant | None = None
    onset_date_time: Instant | None = None
    onset_period: EventPeriod = EventPeriod()
    abatement_date_time: Instant | None = None
    abatement_period: EventPeriod = EventPeriod()

    @property
    def is_actual(self) -> bool:
        return not self.verification_status.has_code("refuted", "entered-in-error")

    @property
    def is_suspected(self) -> bool:
        return self.verification_status.has_code("unconfirmed", "provisional", "differential")

    @property
    def onset(self) -> str | None:
        return self.onset_date_time or self.onset_period.start

    def is_historical(self, visit_start: str | None) -> bool:
        """Return whether the condition began long before it was recorded."""
        if first_date := self.onset or self.abatement_date_time or self.abatement_period.end:
            recorded_at = self.recorded_date or visit_start
            return is_earlier(first_date, recorded_at, _MAX_RECORDING_DELAY_DAYS)
        is_over = self.clinical_status.has_code("inactive", "remission", "resolved")
        return is_over and not any(
            concept.has_code("encounter-diagnosis") for concept in self.category
        )

    def iter_rows(self, origin: Origin, coding: Coding) -> Iterator[EventRow]:
        # An onset is backdated, so it is only a fallback for selecting the visit.
        yield self.build_row(origin, coding, self.recorded_date, self.recorded_date or self.onset)


class Procedure(Event):
    unread_members = """asserter basedOn bodySite complication complicationDetail focalDevice
        followUp instantiatesCanonical instantiatesUri location outcome partOf performedAge
        performedRange performedString performer reasonCode reasonReference recorder report
        statusReason usedCode usedReference"""
    kind = "procedures"
    excluded_statuses = ("entered-in-error", "not-done", "preparation")
    performed_date_time: Instant | None = None
    performed_period: EventPeriod = EventPeriod()

    def iter_rows(self, origin: Origin, coding: Coding) -> Iterator[EventRow]:
        period = self.performed_period
        performed_at = self.performed_date_time or period.end or period.start
        time = None if is_billing_system(coding.system) else performed_at
        yield self.build_row(origin, coding, time, performed_at)


class _Ingredient(Element):
    unread_members = "itemReference strength"
    item_codeable_concept: CachedConcept = CodeableConcept()
    is_active: bool = True


class Medication(Resource):
    unread_members = "amount batch form manufacturer"
    id: str | None = None
    code: CachedConcept = CodeableConcept()
    identifier: Repeated[Identifier] = ()
    ingredient: Repeated[_Ingredient] = ()

    def select_codings(self) -> list[Coding]:
        # MIMIC's code identifies a package; only the identifier has the drug name.
        for identifier in self.identifier:
            if identifier.value and identifier.system.endswith("mimic-medication-name"):
                return [Coding(code=identifier.value)]
        return self.code.select_codings() or [
            coding
            for ingredient in self.ingredient
            if ingredient.is_active
            for coding in ingredient.item_codeable_concept.select_codings()
        ]


class MedicationUse(Event):
    """A MedicationRequest, MedicationAdministration or MedicationStatement."""

    unread_members = """basedOn courseOfTherapyType derivedFrom detectedIssue device
        dispenseRequest dosage dosageInstruction eventHistory groupIdentifier informationSource
        instantiates instantiatesCanonical instantiatesUri insurance partOf performer performerType
        priorPrescription priority reasonCode reasonReference recorder request requester
        statusReason substitution supportingInformation"""
    kind = "medications"
    excluded_statuses = (
        "entered-in-error",
        "cancelled",
        "draft",
        "not-done",
        "not-taken",
        "intended",
    )
    intent: LowercaseCode | None = None
    do_not_perform: bool = False
    reported_boolean: bool = False
    reported_reference: Reference | None = None
    code: CachedConcept = Field(CodeableConcept(), alias="medicationCodeableConcept")
    medication_reference: Reference = Reference()
    contained: Annotated[
        Repeated[Medication], BeforeValidator(partial(select_contained, resource_type="Medication"))
    ] = ()
    authored_on: Instant | None = None
    date_asserted: Instant | None = None
    effective_date_time: Instant | None = None
    effective_period: EventPeriod = EventPeriod()

    @property
    def is_actual(self) -> bool:
        # US Core records a drug that the patient reports taking as a reported `plan`.
        is_reported = self.reported_boolean or self.reported_reference is not None
        is_intention = self.intent == "proposal" or (self.intent == "plan" and not is_reported)
        return super().is_actual and not self.do_not_perform and not is_intention

    def iter_rows(self, origin: Origin, coding: Coding) -> Iterator[EventRow]:
        administered_at = self.effective_date_time or self.effective_period.start
        time = self.authored_on or self.date_asserted or administered_at
        yield self.build_row(origin, coding, time, time)
