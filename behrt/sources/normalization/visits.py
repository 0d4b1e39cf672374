"""A visit row together with its events, while a journey is assembled."""

from dataclasses import dataclass, field

from behrt import timestamps
from behrt.sources.normalization.errors import parse_row_timestamp
from behrt.sources.normalization.rows import EventRow, VisitRow
from behrt.timeline.encounters import STAY_TYPES


@dataclass(slots=True)
class SourceVisit:
    row: VisitRow
    events: list[EventRow] = field(default_factory=list)
    start: int = 0
    end: int = timestamps.NEVER
    """`start` and `end` are the instants of the row's interval, once `set_interval` has run."""

    @property
    def is_stay(self) -> bool:
        return self.row.type in STAY_TYPES

    def set_interval(self, start: str | None, end: str | None) -> None:
        row = self.row
        self.start = timestamps.to_earliest_instant(parse_row_timestamp(start, row.origin, "start"))
        self.end = timestamps.NEVER
        if end:
            self.end = timestamps.to_latest_instant(parse_row_timestamp(end, row.origin, "end"))
        if start != row.start or end != row.end:
            self.row = row._replace(start=start, end=end)

    def list_event_times(self) -> list[tuple[int, str]]:
        """Return the instant and text of each current event's time, oldest first."""
        return sorted(
            (timestamps.to_latest_instant(parse_row_timestamp(text, event.origin, "time")), text)
            for event in self.events
            if not event.historical and (text := event.time or event.occurred_at)
        )
