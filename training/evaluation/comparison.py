"""Training every compared model on one source, and evaluating all on the same test examples."""

from collections import defaultdict
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from behrt.artifacts.artifact import Checkpoint
from behrt.artifacts.model_card import TaskMetrics
from behrt.errors import InputError
from behrt.modeling.hazards import FloatArray
from behrt.sources.detection import open_source
from behrt.system.console import log_info
from behrt.tokenization.presets import ModelSize
from training.baselines.tuning import fit_baselines
from training.data.array_table import BoolArray
from training.evaluation.comparison_models import build_model_options
from training.evaluation.dataset import EvaluationDataset, ScoredExamples
from training.evaluation.metrics import compute_task_metrics
from training.options import TrainingOptions
from training.reports.suppression import ReportedMetrics
from training.reports.writing import check_report_directory, write_report
from training.run_directory import claim_directory
from training.trainer.pipeline import train_model


class ComparisonReport(BaseModel):
    patients: dict[str, int]
    sizes: dict[str, ModelSize]
    tasks: dict[str, dict[str, ReportedMetrics]]
    """By task, then by model."""


def compare_models(options: TrainingOptions, embeddings: list[str]) -> ComparisonReport:
    check_report_directory(options.out)
    # Finished checkpoints are reused, so only an identical command may reopen the directory.
    fingerprint = repr((replace(options, out=Path()), embeddings))
    if not claim_directory(options.out / "settings.txt", fingerprint):
        raise InputError(
            f"{options.out} holds other files, or a run with other options; choose another --out"
        )
    source = open_source(options.data, options.layout)
    risks_by_model: dict[str, dict[str, FloatArray]] = defaultdict(dict)
    examples_by_model: dict[str, ScoredExamples] = {}
    sizes: dict[str, ModelSize] = {}
    for model_name, model_options in build_model_options(options, source, embeddings).items():
        log_info(f"== {model_name}")
        if not model_options.out.exists():
            train_model(model_options, finetuning=True)
        checkpoint = Checkpoint(model_options.out)
        dataset = EvaluationDataset(source, checkpoint, options.follow_up)
        if not dataset.is_training_source:
            raise InputError(
                f"{model_options.out} was trained on other patients; choose another --out"
            )
        tasks, is_first_model = checkpoint.tasks, not sizes
        splits = dataset.score_splits({"test"}, include_features=is_first_model)
        examples = splits["test"].examples
        if is_first_model:
            for task_name, results in fit_baselines(tasks, splits).items():
                for baseline_name, result in results.items():
                    risks_by_model[baseline_name][task_name] = result.risks
                    examples_by_model[baseline_name] = examples
        risks_by_model[model_name] = dict(zip(tasks, examples.risks.T, strict=True))
        examples_by_model[model_name], sizes[model_name] = examples, checkpoint.card.size

    metrics: dict[str, dict[str, TaskMetrics]] = {task_name: {} for task_name in tasks}
    for task_index, (task_name, task) in enumerate(tasks.items()):
        for model_name, mask in _find_shared_examples(examples_by_model, task_index).items():
            outcomes, risks = examples_by_model[model_name].outcomes, risks_by_model[model_name]
            if task_name in risks:
                metrics[task_name][model_name] = compute_task_metrics(
                    task, outcomes[mask], task_index, risks[task_name][mask]
                )
    report = ComparisonReport(patients=checkpoint.card.cohort.patients, sizes=sizes, tasks=metrics)
    write_report("comparison", options.out, options.data, report)
    return report


def _find_shared_examples(
    examples_by_model: dict[str, ScoredExamples], task_index: int
) -> dict[str, BoolArray]:
    """Return, for each model, the mask of its examples for which every model scored the task."""
    keys_by_model = {
        name: examples.outcomes.patient_hashes ^ examples.prediction_times.view(np.uint64)
        for name, examples in examples_by_model.items()
    }
    scored_keys = (
        keys_by_model[name][examples.outcomes.is_labeled[:, task_index]]
        for name, examples in examples_by_model.items()
    )
    shared_keys = reduce(np.intersect1d, scored_keys)
    return {name: np.isin(keys, shared_keys) for name, keys in keys_by_model.items()}
