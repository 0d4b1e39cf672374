"""The Patient resource, and the links that merge duplicate records."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from behrt.sources.fhir.datatypes import (
    MIMIC_BASE_URL,
    Identifier,
    Reference,
    truncate_midnight,
)
from behrt.sources.fhir.elements import Element, Repeated, Resource
from behrt.sources.normalization.dates import get_partial_date_range
from behrt.sources.normalization.rows import MIMIC_FOLLOW_UP_DAYS, Origin, PatientRow


class _Link(Element):
    type: str | None = None
    other: Reference = Reference()


class Patient(Resource):
    unread_members = """active address communication contact generalPractitioner
        managingOrganization maritalStatus multipleBirthBoolean multipleBirthInteger name photo
        telecom"""
    id: str | None = None
    gender: str | None = None
    birth_date: str | None = None
    deceased_date_time: str | None = None
    death_time_extensions: Any = Field(None, alias="_deceasedDateTime")
    """Without `deceased_date_time`, these say that the time of death is unknown or masked."""
    deceased_boolean: bool = False
    identifier: Repeated[Identifier] = ()
    link: Repeated[_Link] = ()

    @property
    def is_deceased(self) -> bool:
        return bool(self.deceased_boolean or self.deceased_date_time or self.death_time_extensions)

    @property
    def is_replaced(self) -> bool:
        return any(link.type == "replaced-by" for link in self.link)

    @property
    def has_partial_death_date(self) -> bool:
        return get_partial_date_range(self.deceased_date_time) is not None

    def build_row(self, origin: Origin) -> PatientRow:
        birth_date = self.birth_date
        is_mimic = any(
            identifier.system.startswith(MIMIC_BASE_URL) for identifier in self.identifier
        )
        return PatientRow(
            origin,
            self.id,
            f"{birth_date}-15" if birth_date and len(birth_date) == len("YYYY-MM") else birth_date,
            self.gender,
            self.deceased_date_time and truncate_midnight(self.deceased_date_time),
            follow_up_days=MIMIC_FOLLOW_UP_DAYS if is_mimic else None,
        )


def resolve_merges(patients: Iterable[Patient]) -> dict[str, str]:
    """Return the key of the surviving Patient, by the key of each Patient that was replaced."""
    successors = {}
    for patient in patients:
        for link in patient.link:
            if link.type == "replaced-by" and link.other.reference:
                successors[f"Patient/{patient.id}"] = link.other.reference
            elif link.type == "replaces" and link.other.reference:
                successors[link.other.reference] = f"Patient/{patient.id}"
    survivors = {}
    for key in successors:
        chain = {key: None}
        successor = successors[key]
        while successor in successors and successor not in chain:
            chain[successor] = None
            successor = successors[successor]
        survivors[key] = min(chain) if successor in chain else successor  # Links can form a cycle.
    return {key: survivor for key, survivor in survivors.items() if key != survivor}
