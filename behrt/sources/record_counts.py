"""Counts of a stream's records, of its skipped rows, and of the patients that those affect."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field


@dataclass
class RecordCounts:
    record_count: int = 0
    set_aside: Counter[str] = field(default_factory=Counter)
    """Skipped rows, by reason. The producer or the consumer of the records increments it."""
    affected_patients: Counter[str] = field(default_factory=Counter)
    """By reason. A lower bound: the rows skipped between two records count as one patient's."""

    def count_records[T](self, records: Iterable[T]) -> Iterator[T]:
        previous_counts = dict(self.set_aside)
        for record in records:
            self.record_count += 1
            previous_counts = self._count_affected_patient(previous_counts)
            yield record
        self._count_affected_patient(previous_counts)

    def _count_affected_patient(self, previous_counts: dict[str, int]) -> dict[str, int]:
        for reason, count in self.set_aside.items():
            if count > previous_counts.get(reason, 0):
                self.affected_patients[reason] += 1
        return dict(self.set_aside)
