"""Rows that an export repeats, as a join or an overlapping extract does."""

from collections.abc import Sequence
from typing import Any

from behrt.sources.normalization.losses import LossLog


def remove_duplicate_rows[Row: tuple[Any, ...]](
    rows: Sequence[Row], table_name: str, losses: LossLog
) -> Sequence[Row]:
    """Keep the first of the rows that are equal in every field but `origin`."""
    first_rows = {row[1:]: row for row in reversed(rows)}
    if len(first_rows) == len(rows):
        return rows
    losses.count_lossless(f"duplicate {table_name}", len(rows) - len(first_rows))
    return [first_rows.pop(row[1:]) for row in rows if row[1:] in first_rows]
