"""A model's evaluation on one source, as JSON and as HTML."""

from collections import Counter
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field

from behrt.errors import InputError
from behrt.schema.journey import Split
from behrt.schema.prediction import ModelId
from behrt.system.console import log_info
from behrt.tasks.definitions import Tasks
from behrt.tasks.splits import SPLITS
from training.baselines.tuning import fit_baselines
from training.data.overlap import HoldoutEvidence
from training.evaluation.dataset import EvaluationDataset, EvaluationSplit, ScoredExamples
from training.evaluation.findings import (
    BaselineReport,
    TaskReport,
    build_group_report,
    build_task_report,
    compute_metric_differences,
)
from training.evaluation.metrics import format_test_metrics, select_known_labels
from training.reports.plots import render_plots
from training.reports.suppression import select_reportable_counts
from training.reports.writing import write_report


class WithheldShare(BaseModel):
    """The predictions with a label that the server withholds because of their inputs."""

    count: int
    total: int = Field(description="The withheld and the served predictions.")
    share: float

    @classmethod
    def from_counts(cls, withheld_count: int, served_count: int) -> Self:
        total = withheld_count + served_count
        return cls(count=withheld_count, total=total, share=round(withheld_count / (total or 1), 6))


class EvaluationReport(BaseModel):
    """Field names are the keys of report.json."""

    model: ModelId
    made: date
    split: Literal["test", "all"]
    test_after: date | None
    held_out: HoldoutEvidence
    patients: int
    follow_up: str
    set_aside: dict[str, int]
    withheld: WithheldShare
    withheld_by_task: dict[str, WithheldShare]
    tasks: dict[str, TaskReport]


def evaluate_model(dataset: EvaluationDataset, include_baselines: bool = False) -> EvaluationReport:
    artifact, all_patients = dataset.artifact, dataset.all_patients
    scored_splits: tuple[Split, ...] = SPLITS if all_patients else ("test",)
    splits = dataset.score_splits(set(scored_splits), include_features=include_baselines)
    examples = ScoredExamples.concatenate([splits[split].examples for split in scored_splits])
    log_info(*dataset.source.format_row_counts(dataset.set_aside))
    withheld_counts = sum(
        (splits[split].withheld_counts for split in scored_splits), Counter[str]()
    )
    served_counts = examples.outcomes.is_labeled.sum(axis=0).tolist()
    if not examples:
        subject = "patient" if all_patients else "test patient"
        raise InputError(
            f"{dataset.source.name}: no {subject} has a score and an outcome "
            f"for {', '.join(artifact.tasks)}; {withheld_counts.total():,} predictions were "
            "withheld for their inputs"
        )
    task_reports = {
        name: build_task_report(task, examples, task_index)
        for task_index, (name, task) in enumerate(artifact.tasks.items())
    }
    if include_baselines:
        _add_baseline_reports(task_reports, artifact.tasks, splits)
    return EvaluationReport(
        model=artifact.model_id,
        made=datetime.now(UTC).date(),
        split="all" if all_patients else "test",
        test_after=None if all_patients else artifact.card.cohort.test_after,
        held_out=dataset.holdout_evidence,
        patients=examples.outcomes.count_patients(),
        follow_up=dataset.follow_up.description,
        set_aside=select_reportable_counts(dataset.set_aside, dataset.affected_patients),
        withheld=WithheldShare.from_counts(withheld_counts.total(), sum(served_counts)),
        withheld_by_task={
            name: WithheldShare.from_counts(withheld_counts[name], served_count)
            for name, served_count in zip(artifact.tasks, served_counts, strict=True)
        },
        tasks=task_reports,
    )


def format_summary(report: EvaluationReport) -> list[str]:
    """Return each task's result and withheld share, then the overall withheld share."""
    task_lines = [
        f"{format_test_metrics(name, task.figures)}; "
        f"{report.withheld_by_task[name].share:.2%} withheld"
        for name, task in report.tasks.items()
    ]
    withheld = report.withheld
    return [
        *task_lines,
        f"Withheld for their inputs: {withheld.count:,} of {withheld.total:,} predictions "
        f"({withheld.share:.2%})",
    ]


def write_evaluation_report(
    report: EvaluationReport, output_directory: Path, input_path: str
) -> None:
    write_report("evaluation", output_directory, input_path, report, render_plots=render_plots)


def _add_baseline_reports(
    task_reports: dict[str, TaskReport], tasks: Tasks, splits: dict[Split, EvaluationSplit]
) -> None:
    results, test = fit_baselines(tasks, splits), splits["test"].examples
    for task_index, (name, task) in enumerate(tasks.items()):
        is_known, labels = select_known_labels(task, test.outcomes, task_index)
        model_risks = test.risks[is_known, task_index]
        for baseline_name, (risks, hyperparameters) in results.get(name, {}).items():
            task_reports[name].baselines[baseline_name] = BaselineReport(
                **dict(build_group_report(task, test.outcomes, task_index, risks)),
                settings=hyperparameters,
                differences=compute_metric_differences(labels, model_risks, risks[is_known]),
            )
