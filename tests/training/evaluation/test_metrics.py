import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

from behrt.tasks.definitions import Task
from training.data.outcomes import OutcomeTable
from training.evaluation.findings import build_group_report, compute_metric_differences
from training.evaluation.metrics import (
    BinaryLabels,
    bootstrap_metrics,
    compute_percentile_interval,
    compute_task_metrics,
    fit_calibration_line,
)

BINARY_TASK = Task(outcome="label")
ONE_YEAR_MORTALITY = Task(outcome="death", horizon_days=365)


def make_outcomes(end_days, has_event, patient_hashes=None):
    count = len(has_event)
    return OutcomeTable(
        patient_hashes=np.arange(count) if patient_hashes is None else patient_hashes,
        elapsed_days=np.zeros((count, 1)),
        end_days=np.full(count, end_days, float)[:, None],
        has_event=has_event[:, None],
    )


def simulate_outcomes(count, seed=0):
    rng = np.random.default_rng(seed)
    log_odds = rng.normal(-1, 1.5, count)
    return rng, log_odds, rng.random(count) < expit(log_odds)


@pytest.mark.parametrize("decimals", [1, 7])
def test_metrics_match_scikit_learn_with_weights_and_ties(decimals):
    rng, log_odds, outcome = simulate_outcomes(3000)
    risks, weight = expit(log_odds).round(decimals), rng.uniform(1, 3, len(log_odds))
    replicates = bootstrap_metrics(
        BinaryLabels(outcome, weight, rng.integers(900, size=len(log_odds))), risks
    )
    expected = {
        "auroc": metrics.roc_auc_score(outcome, risks, sample_weight=weight),
        "auprc": metrics.average_precision_score(outcome, risks, sample_weight=weight),
        "f1": metrics.f1_score(outcome, risks >= 0.5, sample_weight=weight),
        "precision": metrics.precision_score(outcome, risks >= 0.5, sample_weight=weight),
        "brier": metrics.brier_score_loss(outcome, risks, sample_weight=weight),
    }
    assert {name: values[0] for name, values in replicates.items()} == pytest.approx(
        expected, abs=1e-12
    )


def test_thresholds_agree_with_the_confusion_matrix():
    _, log_odds, outcome = simulate_outcomes(3000)
    rows = build_group_report(BINARY_TASK, make_outcomes(1, outcome), 0, expit(log_odds)).thresholds
    (row,) = (point for point in rows if point.threshold == 0.2)
    true_negatives, false_positives, false_negatives, true_positives = metrics.confusion_matrix(
        outcome, expit(log_odds) >= 0.2
    ).ravel()
    assert (row.sensitivity, row.specificity, row.ppv) == pytest.approx(
        (
            true_positives / (true_positives + false_negatives),
            true_negatives / (true_negatives + false_positives),
            true_positives / (true_positives + false_positives),
        )
    )
    assert row.alerts_per_100 == pytest.approx((true_positives + false_positives) / 30)
    assert row.net_benefit == pytest.approx((true_positives - false_positives / 4) / 3000)


def test_calibration_line_detects_overconfidence_and_bias():
    _, log_odds, outcome = simulate_outcomes(40_000)
    overconfident, biased = (
        compute_task_metrics(BINARY_TASK, make_outcomes(1, outcome), 0, expit(z))
        for z in (2 * log_odds, log_odds + 1)
    )
    assert (overconfident.slope, biased.slope, biased.intercept) == pytest.approx(
        (0.5, 1, -1), abs=0.04
    )


def test_repeating_a_patients_examples_does_not_narrow_the_intervals():
    _, log_odds, outcome = simulate_outcomes(500)
    original = compute_task_metrics(BINARY_TASK, make_outcomes(1, outcome), 0, expit(log_odds))
    repeated_rows = np.repeat(np.arange(500), 8)
    repeated = compute_task_metrics(
        BINARY_TASK,
        make_outcomes(1, outcome[repeated_rows], repeated_rows),
        0,
        expit(log_odds[repeated_rows]),
    )
    for name, bounds in original.intervals.items():
        assert repeated.intervals[name] == pytest.approx(bounds, abs=1e-4)
    assert {"auroc", "slope", "intercept"} <= original.intervals.keys()


def test_calibration_intervals_have_95_percent_coverage():
    is_covered = []
    for _, log_odds, outcome in (simulate_outcomes(600, seed) for seed in range(300)):
        line = fit_calibration_line(
            BinaryLabels(outcome, np.ones(600), np.arange(600)), expit(log_odds)
        )
        (intercept, intercept_error), (slope, slope_error) = line.values()
        is_covered.append(
            (abs(intercept) < 1.96 * intercept_error, abs(slope - 1) < 1.96 * slope_error)
        )
    assert np.mean(is_covered, axis=0) == pytest.approx(0.95, abs=0.03)


def test_bootstrap_interval_matches_the_sampling_standard_deviation():
    standard_deviation = np.std(
        [metrics.roc_auc_score(y, z) for _, z, y in (simulate_outcomes(800, s) for s in range(200))]
    )
    _, log_odds, outcome = simulate_outcomes(800)
    lower, upper = compute_percentile_interval(
        bootstrap_metrics(BinaryLabels(outcome, np.ones(800), np.arange(800)), expit(log_odds))[
            "auroc"
        ]
    )
    assert upper - lower == pytest.approx(2 * 1.96 * standard_deviation, rel=0.15)


def test_metric_difference_uses_a_paired_bootstrap():
    rng, log_odds, outcome = simulate_outcomes(2000)
    labels = BinaryLabels(outcome, np.ones(2000), np.arange(2000))
    difference = compute_metric_differences(
        labels, expit(log_odds), expit(log_odds + rng.normal(0, 0.5, 2000))
    )["auroc"]
    assert 0 < difference.interval[0] < difference.value < difference.interval[1] < 0.025


def test_censoring_does_not_bias_the_metrics():
    rng, log_odds, _ = simulate_outcomes(40_000)
    death_days, censoring_days = (
        rng.exponential(365 * np.exp(-log_odds)),
        rng.uniform(0, 500, len(log_odds)),
    )
    risks = 1 - np.exp(-np.exp(log_odds))
    uncensored = compute_task_metrics(
        ONE_YEAR_MORTALITY, make_outcomes(death_days, death_days < np.inf), 0, risks
    )
    censored = compute_task_metrics(
        ONE_YEAR_MORTALITY,
        make_outcomes(np.minimum(death_days, censoring_days), death_days < censoring_days),
        0,
        risks,
    )
    assert censored.events / censored.moments > uncensored.observed + 0.15
    for name in ("observed", "auroc", "auprc", "brier"):
        assert getattr(censored, name) == pytest.approx(getattr(uncensored, name), abs=0.008)


def test_metrics_are_null_with_too_few_events_or_no_alerts():
    too_few_events = compute_task_metrics(
        BINARY_TASK, make_outcomes(1, np.arange(500) < 9), 0, np.linspace(0.4, 0, 500)
    )
    no_alerts = compute_task_metrics(
        BINARY_TASK, make_outcomes(1, np.arange(500) % 9 == 0), 0, np.linspace(0.4, 0, 500)
    )
    assert (too_few_events.auroc, too_few_events.brier, no_alerts.precision, no_alerts.f1) == (
        None,
        None,
        None,
        0,
    )
