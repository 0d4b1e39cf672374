"""Opening a cohort: the steps and checks that training, evaluation and clustering share."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

import numpy as np

from behrt import timestamps
from behrt.artifacts.artifact import Artifact
from behrt.errors import InputError
from behrt.sources.source import Source
from behrt.system.console import log_info
from behrt.tasks.definitions import Tasks, read_tasks
from behrt.tasks.eligibility import TaskWindow, get_ineligibility_reason
from behrt.tasks.follow_up import FollowUpRule, parse_follow_up_choice
from behrt.tasks.labels import OutcomeLabeler
from behrt.terminology.catalog import Catalog, SiteMaps
from behrt.timeline.timeline import PatientRecord
from training.data.holdout import Holdout
from training.data.outcomes import classify_at_horizon
from training.data.overlap import HoldoutEvidence, check_holdout
from training.data.statistics import DatasetStatistics


class ResolvedFollowUp(NamedTuple):
    rule: FollowUpRule
    description: str


@dataclass(frozen=True)
class OpenedCohort:
    """A source after its first pass."""

    source: Source
    holdout: Holdout
    statistics: DatasetStatistics
    follow_up_choice: str | None
    holdout_evidence: HoldoutEvidence
    """Whether the test patients are known to be held out from the fitted model."""

    def resolve_follow_up(
        self, tasks: Tasks, log: Callable[[str], None] = log_info
    ) -> ResolvedFollowUp:
        """Check that the outcomes of `tasks` can be derived, and return where follow-up ends."""
        statistics = self.statistics
        rule = statistics.follow_up.build_rule(self.follow_up_choice or "stated")
        has_derived_tasks = any(task.outcome != "label" for task in tasks.values())
        if statistics.duplicate_id_count and (has_derived_tasks or not statistics.label_tasks):
            raise InputError(
                f"{self.source.name}: {statistics.duplicate_id_count:,} journeys have a duplicate "
                "patient_id. Outcomes are derived from a patient's complete record, so put all "
                "of a patient's visits in one journey"
            )
        if not any(task.needs_follow_up for task in tasks.values()):
            return ResolvedFollowUp(rule, "not needed")
        if not self.follow_up_choice and (problem := find_follow_up_problem(statistics, tasks)):
            rates = ", ".join(
                f"{rate:.1%} with '{choice}'"
                for choice, rate in self._compute_readmission_rates().items()
            )
            raise InputError(
                f"{self.source.name}: {problem}. Set its actual end with --follow-up, which also "
                f"takes a date. The 30-day readmission rate is {rates}"
            )
        description = _describe_follow_up(rule, statistics)
        log(f"Follow-up ends {description}; --follow-up changes this")
        return ResolvedFollowUp(rule, description)

    def _compute_readmission_rates(self) -> dict[str, float]:
        """Return the 30-day readmission rate under several values of `--follow-up`."""
        task = read_tasks()["readmission"]
        choices = ("stated", "data-end", "365d")
        rules = [self.statistics.follow_up.build_rule(choice) for choice in choices]
        counts = np.zeros((len(rules), 2), int)
        for journey in self.source:
            record = PatientRecord(journey, self.holdout.catalog, self.holdout.stay_gap_minutes)
            discharge_times = (stay.end for stay in record.full_timeline.stays if not stay.is_open)
            timelines = [
                timeline
                for timeline in map(record.cut_at, discharge_times)
                if not get_ineligibility_reason(timeline)
            ]
            for rule_counts, rule in zip(counts, rules, strict=True):
                labeler = OutcomeLabeler(record, rule(record))
                for timeline in timelines:
                    window = TaskWindow(timeline.as_of, 0.0)
                    if outcome := labeler.observe_outcome(task, timeline, window):
                        rule_counts += classify_at_horizon(task, *outcome)
        return {
            choice: readmitted_count / max(known_count, 1)
            for choice, (known_count, readmitted_count) in zip(choices, counts, strict=True)
        }


def open_cohort(
    source: Source,
    catalog: Catalog,
    stay_gap_minutes: float,
    *,
    site_maps: SiteMaps,
    follow_up: str | None,
    test_after: date | None = None,
    enforce_id_split: bool = False,
    fitted_model: Artifact | None = None,
    all_patients: bool = False,
) -> OpenedCohort:
    """Apply `site_maps` to `catalog`, assign the splits and compute the source's statistics.

    Raise `InputError` if a patient on whom `fitted_model` was fitted would be a test patient.
    With `all_patients`, every patient is one.
    """
    follow_up_choice = follow_up and parse_follow_up_choice(follow_up)
    catalog = catalog.with_site_maps(site_maps)
    holdout = Holdout(catalog, stay_gap_minutes, test_after, enforce_id_split)
    statistics = DatasetStatistics(source, holdout)
    evidence: HoldoutEvidence = "unverified"
    if fitted_model:
        evidence = check_holdout(fitted_model, statistics.patients, source.name, all_patients)
    return OpenedCohort(source, holdout, statistics, follow_up_choice, evidence)


def find_follow_up_problem(statistics: DatasetStatistics, tasks: Tasks) -> str | None:
    """Return why the stated follow-up would bias the outcomes of `tasks`, or None."""
    days = statistics.follow_up.days_after_last_visit
    horizons = [task.horizon for task in tasks.values() if task.needs_follow_up]
    if days is None or days >= max(horizons, default=0):
        return None
    return (
        f"for most patients follow-up is stated to end {f'{days} days after' if days else 'at'} "
        "the last visit, which censors only the patients with no later visit or death"
    )


def _describe_follow_up(rule: FollowUpRule, statistics: DatasetStatistics) -> str:
    # The model card stores this text, and a full date could be one patient's last visit.
    at_data_end = f"at the last date in the data, in {timestamps.to_datetime(rule.data_end):%B %Y}"
    if rule.choice not in ("stated", "data-end"):
        return f"as given: {rule.choice}"
    if rule.choice == "data-end" or not statistics.observed_until_count:
        return at_data_end
    if statistics.observed_until_count < statistics.patient_counts.total():
        return f"where each record says, or else {at_data_end}"
    return "where each record says"
