"""The counts that a bulk run reports when it ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from app.bulk.output import Row, format_error
from behrt.inference.withholding import is_withheld


@dataclass
class RowSummary:
    prediction_count: int = 0
    error_count: int = 0
    withheld_score_count: int = 0
    withheld_row_count: int = 0
    first_error: str | None = None

    @classmethod
    def from_rows(cls, rows: Sequence[Row]) -> Self:
        error_rows = [row for row in rows if "scores" not in row]
        withheld_counts = [
            sum(map(is_withheld, row["scores"].values())) for row in rows if "scores" in row
        ]
        return cls(
            prediction_count=len(withheld_counts),
            error_count=len(error_rows),
            withheld_score_count=sum(withheld_counts),
            withheld_row_count=sum(map(bool, withheld_counts)),
            first_error=format_error(error_rows[0]) if error_rows else None,
        )

    @property
    def has_only_errors(self) -> bool:
        return self.error_count > 0 and self.prediction_count == 0

    def add_summary(self, other: Self) -> None:
        self.prediction_count += other.prediction_count
        self.error_count += other.error_count
        self.withheld_score_count += other.withheld_score_count
        self.withheld_row_count += other.withheld_row_count
        self.first_error = self.first_error or other.first_error
