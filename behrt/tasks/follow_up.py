"""The end of follow-up. An early end censors outcomes; a late end creates false negatives."""

import re
from dataclasses import dataclass
from random import Random

from behrt import timestamps
from behrt.errors import InputError
from behrt.tasks.censoring import CensoringDistribution, ObservationPeriod
from behrt.tasks.labels import FollowUp
from behrt.tasks.splits import hash_patient
from behrt.timeline.timeline import PatientRecord
from behrt.timestamps import DAY, NEVER

FOLLOW_UP_HELP = (
    "stated (each patient's observed_until, else data-end), data-end (the last date in the data), "
    "a date such as 2025-12-31, or days after each visit such as 365d"
)
_DAY_OFFSET_PATTERN = re.compile(r"([0-9]{1,5})d")


def parse_follow_up_choice(text: str) -> str:
    choice = text.strip().lower()
    if choice not in ("stated", "data-end") and not _DAY_OFFSET_PATTERN.fullmatch(choice):
        try:
            timestamps.parse_timestamp(choice)
        except ValueError:
            raise InputError(f"--follow-up takes {FOLLOW_UP_HELP}") from None
    return choice


@dataclass(frozen=True)
class FollowUpRule:
    choice: str
    data_end: int
    censoring: CensoringDistribution | None = None
    """Of the stated follow-up. With None, the only censoring is at `data_end`."""
    ends_at_death: bool = False
    """Whether the source closes a patient's follow-up because of death, even if weeks later."""
    days_after_visit: int | None = None
    """Set if the stated dates are, in fact, this long after each patient's last visit."""

    def __call__(self, record: PatientRecord) -> FollowUp:
        if record.full_record:
            follow_up = self(record.full_record)
            return follow_up._replace(
                death=min(follow_up.death, record.cutoff),
                visits=min(follow_up.visits, record.cutoff),
            )
        if self.choice == "stated":
            return self._get_stated_follow_up(record)
        if day_offset := _DAY_OFFSET_PATTERN.fullmatch(self.choice):
            return FollowUp(NEVER - 1, NEVER - 1, int(day_offset[1]))
        end = self.data_end
        if self.choice != "data-end":
            end = timestamps.to_latest_instant(timestamps.parse_timestamp(self.choice))
        return FollowUp(end, end)

    def _get_stated_follow_up(self, record: PatientRecord) -> FollowUp:
        gaps, observed_until = _list_gaps(record), record.journey.observed_until
        if not observed_until:
            return FollowUp(self.data_end, self.data_end, gaps=gaps)
        death_end = timestamps.to_latest_instant(observed_until.death)
        visits_end = timestamps.to_latest_instant(observed_until.visits)
        days_after_visit = observed_until.days_after_visit or self.days_after_visit
        period = list_observation_periods(record, visits_end)[-1]
        if period.ends_in_death:
            death_end = max(death_end, record.death)
            if self.ends_at_death or visits_end <= record.death + DAY:
                visits_end = NEVER - 1 if days_after_visit else self._impute_end(record, period)
        return FollowUp(death_end, visits_end, days_after_visit, gaps)

    def _impute_end(self, record: PatientRecord, period: ObservationPeriod) -> int:
        if not self.censoring:
            return max(self.data_end, period.end)
        quantile = Random(f"censoring {hash_patient(record.journey)}").random()
        return self.censoring.impute_end(period, quantile)


def list_observation_periods(record: PatientRecord, stated_end: int) -> list[ObservationPeriod]:
    """Return the periods between the first visit, the gaps, and death or `stated_end`."""
    # A date-only death is at the end of its day, which can follow a `stated_end` with a time.
    has_died = record.death <= timestamps.get_end_of_day(stated_end)
    end = record.death if has_died else stated_end
    start, periods = min(visit.start for visit in record.visits), []
    for gap_start, gap_end in _list_gaps(record):
        if start <= gap_start and gap_end <= end:
            periods.append(ObservationPeriod(start, gap_start, False))
        if gap_end <= end:
            start = max(start, gap_end)
    return [*periods, ObservationPeriod(min(start, end), end, has_died)]


def _list_gaps(record: PatientRecord) -> tuple[tuple[int, int], ...]:
    return tuple(
        sorted(
            (timestamps.to_earliest_instant(gap.start), timestamps.to_earliest_instant(gap.end))
            for gap in record.journey.observation_gaps
        )
    )
