"""Score and input counters, shared by training and serving so that their values are comparable."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Final

from behrt.inference.withholding import is_withheld
from behrt.schema.journey import ENTRY_KINDS, EntryKind
from behrt.schema.prediction import Coverage, Prediction

SCORE_BANDS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0)
"""The inclusive upper bound of each probability band."""
LOSS_COUNTERS: Final = ("unreadable_values", "outside_window", "not_yet_known", "set_aside")
"""The coverage counts of entries that did not reach the model."""


class DriftCounters(Counter[tuple[str, str, int]]):
    """Counts keyed by (counter name, task or entry kind or "", score band index or 0)."""

    def add_prediction(self, prediction: Prediction) -> None:
        # The scorer puts a `truncated` warning first.
        is_truncated = any(warning["code"] == "truncated" for warning in prediction["warnings"][:1])
        self.add_inputs(prediction["coverage"], is_truncated)
        for task_name, score in prediction["scores"].items():
            if score["status"] == "ok":
                self["scores", task_name, bisect_left(SCORE_BANDS, score["probability"])] += 1
            elif is_withheld(score):
                self["withheld", task_name, 0] += 1

    def add_inputs(self, coverage: Mapping[EntryKind, Coverage], truncated: bool) -> None:
        self["journeys", "", 0] += 1
        self["truncated", "", 0] += truncated
        for kind, counts in coverage.items():
            if counts["total"]:
                self["entries", kind, 0] += counts["total"]
                self["unknown", kind, 0] += counts["unknown"]
            for name in LOSS_COUNTERS:
                if counts[name]:
                    self[name, kind, 0] += counts[name]

    def compute_unknown_shares(self) -> dict[str, float]:
        return {
            kind: round(self["unknown", kind, 0] / entry_count, 4)
            for kind in ENTRY_KINDS
            if (entry_count := self["entries", kind, 0])
        }

    def compute_truncated_share(self) -> float:
        return round(self["truncated", "", 0] / self["journeys", "", 0], 4)


def compute_band_shares(risks: Iterable[float]) -> list[float]:
    """Return the fraction of `risks` in each of `SCORE_BANDS`."""
    counts = Counter(bisect_left(SCORE_BANDS, risk) for risk in risks)
    return [round(counts[band] / counts.total(), 3) for band in range(len(SCORE_BANDS))]
