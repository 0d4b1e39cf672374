"""A copy of a bundle with the calibration and test metrics of another site."""

from pathlib import Path

from behrt.artifacts.artifact import Artifact, Bundle, write_artifact, write_files
from behrt.artifacts.model_card import Recalibration, TaskMetrics
from behrt.errors import InputError
from behrt.inference.precisions import remove_inaccurate_graphs
from behrt.schema.journey import Split
from behrt.system.console import log_info
from behrt.system.temporary_files import create_temporary_directory
from training.data.outcomes import compute_horizon_labels
from training.data.overlap import SKETCH_FILE, extend_sketches
from training.evaluation.assessment import (
    compute_score_distributions,
    fit_calibrations,
)
from training.evaluation.dataset import (
    EvaluationDataset,
    ScoredExamples,
    compute_served_metrics,
    measure_test_metrics,
)
from training.evaluation.metrics import format_test_metrics
from training.options import MIN_EVENTS


def recalibrate_bundle(
    dataset: EvaluationDataset, output_directory: Path, overwrite: bool = False
) -> None:
    bundle, statistics, tasks = dataset.artifact, dataset.statistics, dataset.artifact.tasks
    # A model is overconfident on its training patients, whom the train split might contain.
    fit_splits: list[Split] = ["train", "validation"] if dataset.all_patients else ["validation"]
    splits = dataset.score_splits({*fit_splits, "test"})
    log_info(*dataset.source.format_row_counts(dataset.set_aside))
    fit_examples = ScoredExamples.concatenate([splits[split].examples for split in fit_splits])
    refitted_tasks = [
        name
        for index, (name, task) in enumerate(tasks.items())
        if compute_horizon_labels(task, fit_examples.outcomes, index).has_min_events(MIN_EVENTS)
    ]
    if not refitted_tasks:
        hint = "" if dataset.all_patients else "; if all are new to the model, add --all-patients"
        raise InputError(
            f"{dataset.source.name}: no task has {MIN_EVENTS} {' or '.join(fit_splits)} patients "
            f"with each outcome{hint}"
        )
    new_calibrations = fit_calibrations(tasks, fit_examples)
    calibrations = bundle.calibration | {name: new_calibrations[name] for name in refitted_tasks}
    previous_metrics = compute_served_metrics(tasks, splits["test"].examples)

    card = bundle.card.model_copy(deep=True)
    card.usual.scores = compute_score_distributions(tasks, calibrations, fit_examples)
    card.cohort.sources[statistics.patients.digest] = statistics.patients.compute_id_digest("test")
    if dataset.all_patients:
        card.cohort.test_after = None
        card.cohort.stated_splits |= statistics.explicit_split_count > 0
    card.recalibration = Recalibration(
        earlier_version=bundle.version,
        patients=fit_examples.outcomes.count_patients(),
        tasks=refitted_tasks,
    )
    changed_files = {
        "card.json": card,
        "calibration.json": calibrations,
        SKETCH_FILE: extend_sketches(bundle, statistics.patients),
    }
    with create_temporary_directory() as staging_directory:
        staged_path = Path(staging_directory, "bundle")
        with write_artifact(staged_path, "bundle", overwrite=False) as temporary_directory:
            write_files(temporary_directory, _list_files(bundle) | changed_files)
            # A larger calibration slope amplifies the error of the reduced-precision graphs.
            remove_inaccurate_graphs(temporary_directory, bundle, dataset.source, calibrations)
        # The calibration also changes which scores are withheld, so the test split is rescored.
        staged_bundle = Bundle(staged_path)
        card.test = measure_test_metrics(
            dataset.source, staged_bundle, dataset.holdout, dataset.follow_up.rule
        )
        with write_artifact(output_directory, "bundle", overwrite) as temporary_directory:
            write_files(temporary_directory, _list_files(staged_bundle) | {"card.json": card})
    for name, metrics in card.test.items():
        if name in refitted_tasks:
            log_info(_format_change(name, previous_metrics[name], metrics))
        else:
            log_info(f"Did not refit {name}: fewer than {MIN_EVENTS} patients had each outcome")
    log_info(f"Wrote {output_directory}")


def _list_files(artifact: Artifact) -> dict[str, object]:
    return {name: artifact.directory / name for name in artifact.files}


def _format_change(task_name: str, before: TaskMetrics, after: TaskMetrics) -> str:
    if before.auroc is None or after.auroc is None:
        return format_test_metrics(task_name, after)
    return (
        f"Test {task_name}: observed {after.observed:.1%}; "
        f"predicted {before.predicted:.1%} before, {after.predicted:.1%} after"
    )
