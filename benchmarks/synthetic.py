"""Compare a bundle with the generator's true risks and an age-and-sex model, on unseen patients.

It predicts at every admission, live discharge and other visit. Exits 1 if a target is missed.
"""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from app import DEMO_BUNDLE_PATH
from behrt import timestamps
from behrt.artifacts.artifact import Bundle
from behrt.inference.scorer import Scorer
from behrt.sources.synthetic import SimulatedPatient, SyntheticSource
from behrt.tasks.eligibility import get_task_window
from behrt.tasks.follow_up import FollowUpRule
from behrt.tasks.labels import OutcomeLabeler
from benchmarks.true_risks import GENERAL_TASKS, simulate_true_risks
from training.data.outcomes import classify_at_horizon

_MAX_AUROC_DEFICIT = 0.03
_MIN_SLOPE, _MAX_SLOPE = 0.8, 1.2
_MIN_LEAD_OVER_AGE_AND_SEX = 0.10


class _Example(NamedTuple):
    label: bool
    true_risk: float
    predicted_risk: float
    age: float
    is_male: bool


class TaskResult(NamedTuple):
    example_count: int
    event_count: int
    true_risk_auroc: float
    model_auroc: float
    age_and_sex_auroc: float
    slope: float
    predicted_to_observed: float

    @property
    def meets_targets(self) -> bool:
        return (
            self.true_risk_auroc - self.model_auroc <= _MAX_AUROC_DEFICIT
            and _MIN_SLOPE <= self.slope <= _MAX_SLOPE
            and self.true_risk_auroc - self.age_and_sex_auroc >= _MIN_LEAD_OVER_AGE_AND_SEX
        )


def evaluate_scorer(scorer: Scorer, patients: int, runs: int, seed: int) -> dict[str, TaskResult]:
    """Evaluate `scorer`, estimating each true risk from `runs` simulated futures."""
    random, examples = np.random.default_rng(seed), defaultdict(list)
    for patient in SyntheticSource(patients, seed).iter_patients():
        for task_name, example in _iter_examples(scorer, patient, runs, random):
            examples[task_name].append(example)
    return {task_name: _compute_result(examples[task_name]) for task_name in GENERAL_TASKS}


def _iter_examples(
    scorer: Scorer, patient: SimulatedPatient, run_count: int, random: np.random.Generator
) -> Iterator[tuple[str, _Example]]:
    record = scorer.build_record(patient.build_journey())
    states = patient.states[patient.states.alive]
    labeler = OutcomeLabeler(record, FollowUpRule("stated", 0)(record))
    last_days = np.full(len(states.day), patient.last_day)
    true_risks = simulate_true_risks(states, last_days, run_count, random)
    for index, day in enumerate(states.day):
        timeline = record.cut_at(timestamps.to_latest_instant(patient.generator.get_timestamp(day)))
        scores = scorer.score_timeline(timeline)["scores"]
        age, is_male = record.get_age(timeline.as_of), record.journey.sex == "male"
        for name in GENERAL_TASKS:
            task, score, true_risk = scorer.tasks[name], scores[name], true_risks[name][index]
            window = get_task_window(task, timeline)
            if score["status"] != "ok" or isinstance(window, str) or np.isnan(true_risk):
                continue
            # With less follow-up than the horizon, only positive labels would be observed.
            if day + (task.horizon_days or 0) > patient.last_day:
                continue
            if outcome := labeler.observe_outcome(task, timeline, window):
                is_known, is_positive = classify_at_horizon(task, *outcome)
                if is_known:
                    yield (
                        name,
                        _Example(bool(is_positive), true_risk, score["probability"], age, is_male),
                    )


def _compute_result(examples: list[_Example]) -> TaskResult:
    labels, true_risks, predicted_risks, ages, is_male = np.array(examples).T
    # The baseline is fitted on the evaluation patients, which biases it upwards.
    baseline = make_pipeline(SplineTransformer(), LogisticRegression(max_iter=1000))
    demographics = np.stack([ages, is_male], axis=1)
    baseline_risks = baseline.fit(demographics, labels).predict_proba(demographics)[:, 1]
    clipped_risks = predicted_risks.clip(1e-7, 1 - 1e-7)
    logits = np.log(clipped_risks / (1 - clipped_risks))
    calibration = LogisticRegression(alpha=0).fit(logits[:, None], labels)
    return TaskResult(
        example_count=len(examples),
        event_count=int(labels.sum()),
        true_risk_auroc=roc_auc_score(labels, true_risks),
        model_auroc=roc_auc_score(labels, predicted_risks),
        age_and_sex_auroc=roc_auc_score(labels, baseline_risks),
        slope=calibration.coef_[0, 0],
        predicted_to_observed=predicted_risks.mean() / labels.mean(),
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.synthetic", description=__doc__)
    parser.add_argument("--model", type=Path, default=DEMO_BUNDLE_PATH)
    parser.add_argument("--patients", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=500, help="simulated futures per true risk")
    parser.add_argument("--seed", type=int, default=1, help="0 is the cohort of --data demo")
    arguments = parser.parse_args()
    scorer = Scorer.from_bundle(Bundle(arguments.model))
    results = evaluate_scorer(scorer, arguments.patients, arguments.runs, arguments.seed)
    print("| Task | Examples | Events | True risks | Model | Age and sex | Slope | Mean/observed |")
    for task_name, (example_count, event_count, *metrics) in results.items():
        cells = (f"{metric:.3f} |" for metric in metrics)
        print(f"| `{task_name}` | {example_count:,} | {event_count:,} |", *cells)
    sys.exit(not all(result.meets_targets for result in results.values()))


if __name__ == "__main__":
    main()
