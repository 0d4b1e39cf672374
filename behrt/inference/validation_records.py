"""The patients on whom exported graphs are checked."""

from collections.abc import Iterable, Iterator

from behrt.artifacts.artifact import Artifact
from behrt.schema.journey import Journey
from behrt.tasks.splits import get_split
from behrt.timeline.timeline import PatientRecord


def iter_validation_records(
    artifact: Artifact, journeys: Iterable[Journey]
) -> Iterator[PatientRecord]:
    """Yield the validation split of `journeys`, read with the artifact's catalog and stay gap."""
    for journey in journeys:
        if get_split(journey) == "validation":
            yield PatientRecord(journey, artifact.tokenizer.catalog, artifact.card.stay_gap_minutes)
