"""Compare default training with tuned XGBoost, on the test patients of public cohorts.

The output of each step is cached in --work. Exits 1 if a target is missed.
"""

import argparse
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from behrt.artifacts.artifact import Bundle
from behrt.modeling.hazards import FloatArray
from behrt.schema.parsing import validate_journey
from behrt.sources.detection import open_source
from behrt.tasks.splits import get_split, hash_patient
from benchmarks.cohorts.registry import COHORTS, read_cohort, write_journeys
from training.baselines.tuning import fit_baselines
from training.evaluation.dataset import EvaluationDataset
from training.evaluation.findings import CALIBRATION_TOLERANCE
from training.evaluation.metrics import (
    bootstrap_metrics,
    compute_percentile_interval,
    fit_calibration_line,
    select_known_labels,
)

_MIN_MEAN_LEAD = 0.010
_MIN_MEAN_LEAD_WITH_FEW_LABELS = 0.030
_MAX_TASK_DEFICIT = 0.005
_MAX_TRAINING_SECONDS = 15 * 60


class TaskResult(NamedTuple):
    """Each array holds the AUROC on the test patients, then that on each bootstrap sample."""

    logistic_aurocs: FloatArray
    xgboost_aurocs: FloatArray
    model_aurocs: FloatArray
    slope: float
    predicted_to_observed: float
    training_seconds: float


def subsample_labels(document: dict[str, Any]) -> dict[str, Any]:
    """Remove the labels of 90% of the training and validation patients."""
    journey = validate_journey(orjson.loads(orjson.dumps(document)))
    # The last two digits of the hash determine the split.
    keeps_labels = get_split(journey) == "test" or hash_patient(journey) // 100 % 10 == 0
    return document if keeps_labels else document | {"labels": []}


def ensure_cohort_written(name: str, arguments: argparse.Namespace) -> Path:
    max_patients = arguments.sample or arguments.patients
    suffix = ("-tenth" if arguments.tenth else "") + (f"-{max_patients}" if max_patients else "")
    path: Path = arguments.work / f"{name}{suffix}.jsonl"
    if not path.exists():
        documents = read_cohort(name, arguments.data, max_patients)
        if arguments.tenth:
            documents = map(subsample_labels, documents)
        write_journeys(documents, path, arguments.data)
    return path


def ensure_model_trained(data_path: Path, seed: int) -> tuple[Bundle, float]:
    """Return the bundle, and the seconds that training and export took."""
    checkpoint_path, bundle_path, duration_path = (
        data_path.with_suffix(f".{seed}.{suffix}") for suffix in ("checkpoint", "bundle", "seconds")
    )
    if not duration_path.exists():
        start_time = time.perf_counter()
        for command in (
            ("training.finetune", "--data", data_path, "--seed", seed, "--out", checkpoint_path),
            ("model_export", checkpoint_path, "--data", data_path, "--out", bundle_path),
        ):
            subprocess.run([sys.executable, "-m", *map(str, command), "--overwrite"], check=True)
        duration_path.write_text(str(time.perf_counter() - start_time))
    return Bundle(bundle_path), float(duration_path.read_text())


def evaluate_model(data_path: Path, seed: int) -> dict[str, TaskResult]:
    bundle, training_seconds = ensure_model_trained(data_path, seed)
    baselines_path = data_path.with_suffix(".baselines.npz")
    dataset = EvaluationDataset(open_source(str(data_path)), bundle)
    splits = dataset.score_splits({"test"}, include_features=not baselines_path.exists())
    if not baselines_path.exists():
        risks_by_task = {
            name: [baseline.risks for baseline in baselines.values()]
            for name, baselines in fit_baselines(bundle.tasks, splits).items()
        }
        np.savez(baselines_path, allow_pickle=False, **risks_by_task)
    baseline_risks = dict(np.load(baselines_path))
    examples, results = splits["test"].examples, {}
    for task_index, (name, task) in enumerate(bundle.tasks.items()):
        is_known, labels = select_known_labels(task, examples.outcomes, task_index)
        if name not in baseline_risks:
            print(f"Skipped {name}: a split has too few outcomes to fit the baselines")
            continue
        logistic_risks, xgboost_risks = baseline_risks[name][:, is_known]
        model_risks = examples.risks[is_known, task_index]
        results[name] = TaskResult(
            logistic_aurocs=bootstrap_metrics(labels, logistic_risks)["auroc"],
            xgboost_aurocs=bootstrap_metrics(labels, xgboost_risks)["auroc"],
            model_aurocs=bootstrap_metrics(labels, model_risks)["auroc"],
            slope=fit_calibration_line(labels, model_risks)["slope"].value,
            predicted_to_observed=model_risks.mean() / labels.is_positive.mean(),
            training_seconds=training_seconds,
        )
    return results


def compute_leads(runs: list[TaskResult]) -> FloatArray:
    """Return the AUROC differences from XGBoost, averaged over the seeds."""
    leads: FloatArray = np.mean([run.model_aurocs - run.xgboost_aurocs for run in runs], axis=0)
    return leads


def print_results(results: dict[str, list[TaskResult]]) -> None:
    print("| Task | LR | XGBoost | Ours, by seed | Lead (95%) | Slope | Mean/observed | Minutes |")
    for name, runs in results.items():
        cells = (
            f"`{name}`",
            f"{runs[0].logistic_aurocs[0]:.4f}",
            f"{runs[0].xgboost_aurocs[0]:.4f}",
            _format_values((run.model_aurocs[0] for run in runs), ".4f"),
            _format_interval(compute_leads(runs)),
            _format_values((run.slope for run in runs), ".2f"),
            _format_values((run.predicted_to_observed for run in runs), ".2f"),
            _format_values((run.training_seconds / 60 for run in runs), ".1f"),
        )
        print(f"| {' | '.join(cells)} |")
    mean_leads = np.mean([compute_leads(runs) for runs in results.values()], axis=0)
    print(f"Mean lead: {_format_interval(mean_leads)}")


def check_targets(results: dict[str, list[TaskResult]], has_few_labels: bool) -> bool:
    leads = [compute_leads(runs)[0] for runs in results.values()]
    if has_few_labels:
        return bool(np.mean(leads) >= _MIN_MEAN_LEAD_WITH_FEW_LABELS)
    all_runs = [run for runs in results.values() for run in runs]
    return bool(
        np.mean(leads) >= _MIN_MEAN_LEAD
        and min(leads) >= -_MAX_TASK_DEFICIT
        and all(abs(run.slope - 1) <= CALIBRATION_TOLERANCE for run in all_runs)
        and all(abs(run.predicted_to_observed - 1) <= CALIBRATION_TOLERANCE for run in all_runs)
        and all(run.training_seconds < _MAX_TRAINING_SECONDS for run in all_runs)
    )


def _format_values(values: Iterable[float], format_spec: str) -> str:
    return ", ".join(format(value, format_spec) for value in values)


def _format_interval(estimates: FloatArray) -> str:
    lower, upper = compute_percentile_interval(estimates)
    return f"{estimates[0]:+.4f} ({lower:+.4f} to {upper:+.4f})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("data", type=Path, help="the parent directory of the data sets")
    parser.add_argument("--cohorts", nargs="+", choices=COHORTS, default=["diabetes", "nhds"])
    parser.add_argument("--work", type=Path, default=Path("runs/accuracy"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--tenth", action="store_true", help="keep a tenth of the labels")
    limit = parser.add_mutually_exclusive_group()
    limit.add_argument("--patients", type=int, metavar="N", help="use each cohort's first N")
    limit.add_argument("--sample", type=int, metavar="N", help="write the first N, and stop")
    arguments = parser.parse_args()
    data_paths = [ensure_cohort_written(name, arguments) for name in arguments.cohorts]
    if arguments.sample:
        return
    results: dict[str, list[TaskResult]] = defaultdict(list)
    for data_path in data_paths:
        for seed in arguments.seeds:
            for task_name, result in evaluate_model(data_path, seed).items():
                results[task_name].append(result)
    if not results:
        sys.exit("No task has enough outcomes to evaluate; increase --patients")
    print_results(results)
    sys.exit(not check_targets(results, arguments.tenth))


if __name__ == "__main__":
    main()
