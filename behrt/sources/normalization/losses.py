"""The account of what one patient's journey omits or approximates."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from behrt.schema.journey import ENTRY_KINDS
from behrt.sources.normalization.rows import EventRow

_UNTIMED_ENTRY_FIELDS = ("code", "system", "value", "unit", "primary", "comparator", "historical")


class LossLog:
    """Collects `Journey.set_aside`, and adds every loss to the source's `row_counts`."""

    def __init__(self, row_counts: Counter[str]) -> None:
        self._row_counts = row_counts
        self._items: dict[tuple[str, str | None, bool], dict[str, Any]] = {}

    def count_lossless(self, reason: str, count: int) -> None:
        """Count rows whose correction loses nothing, so the journey does not report it."""
        if count:
            self._row_counts[reason] += count

    def add_row(
        self, reason: str, kind: str | None = None, *, withholds: bool = False
    ) -> dict[str, Any]:
        """Report one row, and return the item of `set_aside` that counts it."""
        self._row_counts[reason] += 1
        entry_kind = kind if kind in ENTRY_KINDS else None
        item = self._items.setdefault(
            (reason, entry_kind, withholds),
            {"reason": reason, "kind": entry_kind, "count": 0, "withholds": withholds},
        )
        item["count"] += 1
        return item

    def add_events(self, reason: str, events: Iterable[EventRow]) -> None:
        """Report events with their entries, so that scoring can test whether they matter."""
        for event in events:
            item = self.add_row(reason, event.kind)
            if item["kind"] and event.code:
                entry = {name: getattr(event, name) for name in _UNTIMED_ENTRY_FIELDS}
                item.setdefault("entries", []).append(entry)

    def list_items(self) -> list[dict[str, Any]]:
        return [*self._items.values()]
