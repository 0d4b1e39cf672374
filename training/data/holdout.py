"""Assignment of patients to splits, with an optional temporal cutoff."""

from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from behrt import timestamps
from behrt.schema.journey import Journey, Split
from behrt.tasks.splits import get_split, get_split_by_id
from behrt.terminology.catalog import Catalog
from behrt.timeline.timeline import PatientRecord
from behrt.timestamps import NEVER


class SplitAssignment(NamedTuple):
    split: Split
    record: PatientRecord
    start_time: int = -NEVER
    """The exclusive lower bound of the record's prediction times."""


@dataclass(frozen=True)
class Holdout:
    catalog: Catalog
    stay_gap_minutes: float
    test_after: date | None = None
    enforces_id_split: bool = False
    """If set, a journey's `split` cannot hold out a patient whom the split by id fits on."""

    def assign_split(self, journey: Journey) -> SplitAssignment:
        record = PatientRecord(journey, self.catalog, self.stay_gap_minutes)
        split = get_split(journey)
        if self.enforces_id_split and split != "train":
            id_split = get_split_by_id(journey)
            if id_split == "train" or split == "test":
                split = id_split
        if not self.test_after:
            return SplitAssignment(split, record)
        cutoff = timestamps.to_latest_instant(self.test_after)
        if split == "test" or min(visit.start for visit in record.visits) > cutoff:
            return SplitAssignment("test", record, cutoff)
        return SplitAssignment(split, record.truncate_at(cutoff))
