"""The end of follow-up, and competing mortality under censoring."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from scipy.optimize import minimize

from behrt.errors import InputError
from behrt.modeling.hazards import HazardLayout, compute_negative_log_likelihood
from behrt.sources.detection import open_source
from behrt.tasks.eligibility import TaskWindow
from behrt.tasks.follow_up import FollowUpRule
from behrt.tasks.labels import ObservedOutcome, OutcomeLabeler
from behrt.timestamps import DAY
from tests.journeys import CASES_DIRECTORY, TASKS, build_record, make_patient, make_visit
from tests.training.data.cohorts import prepare_documents, prepare_path
from training.data.follow_up_survey import (
    FollowUpSurvey,
    estimate_latest_time,
    summarize_follow_up,
)
from training.data.outcomes import OutcomeTable, compute_horizon_labels
from training.evaluation.metrics import compute_task_metrics

READMISSION = TASKS["readmission"]
READMISSION_RATE, DEATH_RATE, DROPOUT_RATE = 0.02, 0.05, 0.03
TOTAL_RATE = READMISSION_RATE + DEATH_RATE
TRUE_RISK = READMISSION_RATE / TOTAL_RATE * -np.expm1(-30 * TOTAL_RATE)
STANDARD_ERROR = 0.009
"""Of each estimate from 6,000 simulated patients, over seeds."""


def simulate_records(closing_delay, seed=0):
    """Follow-up ends `closing_delay` days after a death, or regardless of it if that is None."""
    random = np.random.default_rng(seed)

    def format_day(day):
        return (datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=day)).isoformat()

    for patient_id in range(6000):
        discharge = random.uniform(0, 150)
        rates = np.array([READMISSION_RATE, DEATH_RATE, DROPOUT_RATE])
        readmission, death, dropout = discharge + random.exponential(1 / rates)
        end = min(dropout, 150)
        visits = [make_visit(format_day(discharge - 2), format_day(discharge))]
        if readmission < min(death, end):
            visits.append(make_visit(format_day(readmission), format_day(readmission)))
        has_died = death < end
        if has_died and closing_delay is not None:
            end = min(death + closing_delay, 150)
        document = make_patient(
            *visits,
            patient_id=patient_id,
            death_date=format_day(death) if has_died else None,
            observed_until=format_day(end),
        )
        yield build_record(document, stay_gap_minutes=0)


def observe_readmissions(records, keeps_dead_to_horizon=False, **rule_fields):
    rule = FollowUpSurvey([*map(summarize_follow_up, records)]).build_rule("stated")
    rule, rows = replace(rule, **rule_fields), []
    for record in records:
        timeline = record.cut_at(record.visits[0].end)
        labeler = OutcomeLabeler(record, rule(record))
        outcome = labeler.observe_outcome(READMISSION, timeline, TaskWindow(timeline.as_of, 0))
        if outcome and keeps_dead_to_horizon and record.journey.death_date:
            outcome = outcome if outcome.has_event else ObservedOutcome(0, 30, False)
        if outcome:
            rows.append([outcome])
    return OutcomeTable.from_rows(range(len(rows)), rows, 1)


def estimate_risks(outcomes):
    """Return the risk from the fitted hazards, and the report's observed rate."""
    layout = HazardLayout({"readmission": READMISSION})
    survived, event = outcomes.compute_exposure(layout).astype(float).transpose(1, 0, 2)
    fit = minimize(
        lambda logits: compute_negative_log_likelihood(logits, survived, event, np).mean(),
        np.zeros(3),
    )
    metrics = compute_task_metrics(READMISSION, outcomes, 0, np.full(len(outcomes), 0.2))
    return layout.compute_risks(fit.x, np.ones(3))[-1], metrics.observed


@pytest.mark.parametrize(
    ("closing_delay", "rule_fields"), [(None, {"ends_at_death": False}), (0, {}), (60, {})]
)
def test_risk_is_unbiased_under_competing_mortality_and_censoring(closing_delay, rule_fields):
    records = list(simulate_records(closing_delay))
    risks = estimate_risks(observe_readmissions(records, **rule_fields))
    biased_risks = estimate_risks(observe_readmissions(records, keeps_dead_to_horizon=True))
    assert risks == pytest.approx([TRUE_RISK] * 2, abs=2 * STANDARD_ERROR)
    assert max(biased_risks) < TRUE_RISK - 2 * STANDARD_ERROR


def list_mortality_labels(training_data):
    """Return the patient, the days of follow-up and the event of each mortality label."""
    outcomes = OutcomeTable.concatenate(
        [examples.metadata.outcomes for examples in training_data.cohort.examples.values()]
    ).select_tasks(training_data.cohort.get_task_indices(["mortality"]))
    return outcomes[outcomes.is_labeled[:, 0]]


def test_one_far_date_does_not_change_the_other_patients_follow_up():
    control, damaged = (
        prepare_path(CASES_DIRECTORY / "tables" / name).cohort.follow_up.data_end
        for name in ("cohort-control", "cohort-one-far-date")
    )
    assert damaged == control


@pytest.mark.parametrize("patient_count", [30, 100, 5000])
@pytest.mark.parametrize("far_days", [[], [2000], [4000, 9000, 30_000]])
def test_end_of_data_ignores_only_isolated_dates(patient_count, far_days):
    days = np.random.default_rng(0).integers(730, size=patient_count)
    assert estimate_latest_time([day * DAY for day in (*days, *far_days)]) == days.max() * DAY


def test_omop_follow_up_is_censored_at_the_end_of_each_period():
    (record,) = (
        build_record(journey.model_dump(mode="json", exclude_none=True))
        for journey in open_source(str(CASES_DIRECTORY / "omop/observation-gap"))
    )
    timeline = record.cut_at(record.visits[0].end)
    labeler = OutcomeLabeler(record, FollowUpRule("stated", 0)(record))
    outcome = labeler.observe_outcome(READMISSION, timeline, TaskWindow(timeline.as_of, 0))
    assert outcome == (0, pytest.approx(8.375, abs=0.001), False)


def test_periods_that_end_60_days_after_the_last_event_require_follow_up():
    path = CASES_DIRECTORY / "omop/period-ends-60-days-after-last-event"
    with pytest.raises(InputError, match=r"60 days after the last visit.*--follow-up"):
        prepare_path(path)
    outcomes = list_mortality_labels(prepare_path(path, follow_up="365d"))
    labels = compute_horizon_labels(TASKS["mortality"], outcomes, 0)
    assert np.average(labels.is_positive, weights=labels.weights) == pytest.approx(0.2, abs=0.04)


def test_in_stay_tasks_need_no_follow_up(tmp_path):
    stay = make_visit("2020-01-10", "2020-01-14", "I10")
    documents = [
        make_patient(stay, patient_id=index, observed_until="2020-01-14") for index in range(20)
    ]
    tasks = ["hospital_mortality", "length_of_stay"]
    assert prepare_documents(documents, tmp_path, tasks=tasks).follow_up_description == "not needed"
