"""The base class of all sources: a re-iterable stream of journeys, with row counts."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from behrt.errors import InputError
from behrt.schema.journey import Journey


class RejectedRecord(NamedTuple):
    """A record that failed validation."""

    location: str
    """The file and the row."""
    error: InputError
    patient_id: str | None = None


Partition = Callable[[Counter[str]], Iterator[Journey | RejectedRecord]]
"""A picklable callable that yields a subset of a source's patients.

It counts skipped rows, by reason, in its argument.
"""


class Source(ABC):
    demo = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.row_counts: Counter[str] = Counter()
        """The number of rows in each input file."""
        self.skipped_rows: Counter[str] = Counter()
        """The number of rows skipped before partitioning, by reason."""

    @abstractmethod
    def iter_partitions(self) -> Iterator[Partition]: ...

    def read_descriptions(self) -> dict[str, str]:
        """Return the source's code descriptions, by code key."""
        return {}

    def format_row_counts(self, set_aside: Counter[str]) -> list[str]:
        """Format the counts of read and skipped rows. `set_aside` holds the partitions' counts."""
        read_lines = [f"Read: {count:,} of {name}" for name, count in self.row_counts.items()]
        skipped_counts = sorted((self.skipped_rows + set_aside).items())
        return read_lines + [f"Set aside: {count:,} {reason}" for reason, count in skipped_counts]

    def __iter__(self) -> Iterator[Journey]:
        for partition in self.iter_partitions():
            yield from require_valid_journeys(partition(Counter()))


def require_valid_journeys(records: Iterator[Journey | RejectedRecord]) -> Iterator[Journey]:
    """Yield the journeys, raising `InputError` at the first `RejectedRecord`."""
    for record in records:
        if isinstance(record, RejectedRecord):
            raise InputError(f"{record.location}: {record.error}")
        yield record
