"""The resource types that are read, and the definitions that patients' resources refer to."""

from collections.abc import Iterable
from typing import NamedTuple

from behrt.sources.fhir.datatypes import Coding
from behrt.sources.fhir.elements import Resource
from behrt.sources.fhir.encounters import Encounter, Location
from behrt.sources.fhir.events import Condition, Medication, MedicationUse, Procedure
from behrt.sources.fhir.observations import Observation
from behrt.sources.fhir.patients import Patient

RESOURCE_MODELS: dict[str, type[Resource]] = {
    model.__name__: model
    for model in (Patient, Encounter, Location, Medication, Condition, Procedure, Observation)
} | {f"Medication{kind}": MedicationUse for kind in ("Request", "Administration", "Statement")}
DEFINITION_TYPES = ("Location", "Medication")
"""The types that belong to no patient."""


class Definitions(NamedTuple):
    medications: dict[str | None, list[Coding]]
    icu_keys: set[str]
    """The Locations that are an intensive care unit, or a room or bed in one."""


def build_definitions(resources: Iterable[tuple[str | None, Resource]]) -> Definitions:
    """Index the Medications and Locations of `resources`, which pairs each with its key."""
    medications, locations = {}, {}
    for key, resource in resources:
        if isinstance(resource, Medication):
            medications[key] = resource.select_codings() if resource.is_actual else []
        elif isinstance(resource, Location) and key:
            locations[key] = resource
    icu_keys = {key for key, location in locations.items() if location.is_icu}
    child_keys = icu_keys
    while child_keys:
        child_keys = {
            key for key, location in locations.items() if location.part_of.reference in child_keys
        } - icu_keys
        icu_keys = icu_keys | child_keys
    return Definitions(medications, icu_keys)
