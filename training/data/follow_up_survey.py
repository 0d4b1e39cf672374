"""What a source's dates show about its follow-up: where the data ends, and how it was stated."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from behrt import timestamps
from behrt.tasks.censoring import CensoringDistribution, ObservationPeriod
from behrt.tasks.follow_up import FollowUpRule, list_observation_periods
from behrt.timeline.timeline import PatientRecord
from behrt.timestamps import DAY, NEVER

_MIN_OUTLIER_DISTANCE = 30 * DAY
_MAX_CLOSING_DELAY = 62 * DAY
"""OMOP lets an observation period run 60 days past a death, and enrollment to the month's end."""


class FollowUpSummary(NamedTuple):
    last_time: int
    death: int
    stated_end: int | None
    """None unless the journey states a calendar date."""
    periods: list[ObservationPeriod]


def summarize_follow_up(record: PatientRecord) -> FollowUpSummary:
    observed_until = record.journey.observed_until
    if not observed_until or observed_until.days_after_visit:
        return FollowUpSummary(record.last_time, record.death, None, [])
    stated_end = timestamps.to_latest_instant(observed_until.visits)
    periods = list_observation_periods(record, stated_end)
    return FollowUpSummary(record.last_time, record.death, stated_end, periods)


def estimate_latest_time(times: Sequence[int]) -> int:
    """Return the latest of `times`, ignoring up to 2% of them that are far beyond the rest."""
    descending = np.sort(times)[::-1]
    rank = min(max(3, len(times) // 50), len(times) // 10)
    spread = descending[rank] - descending[5 * rank]
    fence = descending[rank] + max(3 * spread, _MIN_OUTLIER_DISTANCE)
    return int(descending[descending <= fence][0])


class FollowUpSurvey:
    def __init__(self, summaries: Sequence[FollowUpSummary]) -> None:
        self._summaries = summaries
        self.data_end = estimate_latest_time(
            [
                max(summary.last_time, -NEVER if summary.death == NEVER else summary.death)
                for summary in summaries
            ]
        )

    @cached_property
    def days_after_last_visit(self) -> int | None:
        """The days from the last visit to the stated end, if most living patients share them."""
        living = [summary for summary in self._summaries if summary.death == NEVER]
        day_counts = Counter[int]()
        for last_time, _, stated_end, _ in living:
            if stated_end is None:
                continue
            if stated_end <= last_time + DAY:
                day_counts[0] += 1
            elif stated_end < self.data_end - DAY:
                day_counts[stated_end // DAY - last_time // DAY] += 1
        return next((days for days, count in day_counts.items() if 2 * count > len(living)), None)

    def build_rule(self, choice: str) -> FollowUpRule:
        stated = [summary for summary in self._summaries if summary.stated_end is not None]
        ends = [summary.stated_end for summary in stated if summary.stated_end is not None]
        if choice != "stated" or not ends:
            return FollowUpRule(choice, self.data_end)
        periods = [period for summary in stated for period in summary.periods]
        study_end = estimate_latest_time(ends)
        closing_delays = [
            end - summary.death
            for summary, end in zip(stated, ends, strict=True)
            if summary.periods[-1].ends_in_death
        ]
        prompt_count = sum(delay <= _MAX_CLOSING_DELAY for delay in closing_delays)
        return FollowUpRule(
            choice,
            self.data_end,
            CensoringDistribution.from_periods(periods, study_end),
            ends_at_death=2 * prompt_count > len(closing_delays),
            days_after_visit=self.days_after_last_visit or None,
        )
