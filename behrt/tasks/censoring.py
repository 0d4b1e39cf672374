"""The distribution of follow-up, from which a dead patient's potential follow-up is imputed.

After a competing death a patient stays in the risk set, but only for as long as they would have
been followed (Fine and Gray 1999). If the source ends follow-up at death, that time is unknown, and
is sampled from the censoring distribution given follow-up until death (Ruan and Gray 2008).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from behrt.timestamps import DAY


class ObservationPeriod(NamedTuple):
    start: int
    end: int
    ends_in_death: bool


@dataclass(frozen=True, eq=False)
class CensoringDistribution:
    """Follow-up ends at dropout or at `study_end`, whichever is first."""

    study_end: int
    dropout_durations: NDArray[np.int64]
    """Ascending times from the start of an observation period."""
    survival: NDArray[np.float64]
    """The Kaplan-Meier probability of no dropout: 1, then its value after each duration."""

    @classmethod
    def from_periods(cls, periods: Sequence[ObservationPeriod], study_end: int) -> Self:
        starts, ends, ends_in_death = np.array(periods, np.int64).reshape(-1, 3).T
        durations = ends - starts
        is_dropout = (ends_in_death == 0) & (ends < study_end - DAY)
        dropout_durations, dropout_counts = np.unique(durations[is_dropout], return_counts=True)
        at_risk_counts = len(durations) - np.searchsorted(np.sort(durations), dropout_durations)
        survival = np.cumprod(np.r_[1.0, 1 - dropout_counts / at_risk_counts])
        return cls(study_end, dropout_durations, survival)

    def impute_end(self, period: ObservationPeriod, quantile: float) -> int:
        """Return where `period` would have ended without its death. `quantile` is in [0, 1)."""
        first_index = np.searchsorted(self.dropout_durations, period.end - period.start)
        target_survival = self.survival[first_index] * (1 - quantile)
        reversed_index = np.searchsorted(self.survival[::-1], target_survival)
        index = len(self.dropout_durations) - int(reversed_index)
        end = self.study_end
        if index < len(self.dropout_durations):
            end = min(end, period.start + int(self.dropout_durations[index]))
        return max(end, period.end)
