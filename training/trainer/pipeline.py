"""A complete training run: data preparation, pretraining, fine-tuning and the checkpoint."""

import hashlib
import shutil
from dataclasses import replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import torch
from transformers import set_seed

from behrt.artifacts.artifact import (
    VECTORS_FILE,
    Checkpoint,
    check_output_directory,
    write_artifact,
    write_files,
)
from behrt.artifacts.encoder_weights import dump_encoder_weights
from behrt.artifacts.model_card import CohortSummary, DriftBaseline, ModelCard, TrainingSupport
from behrt.errors import InputError
from behrt.modeling.calibration import Calibration
from behrt.modeling.encoder import Behrt
from behrt.sources.detection import open_source
from behrt.system.console import log_info
from behrt.system.cpu_quota import count_usable_cores
from behrt.tasks.definitions import Tasks
from behrt.tasks.splits import SPLITS
from behrt.tokenization.presets import MODEL_SIZES, ModelSize
from training.data.cohort import Cohort
from training.data.knowledge import KnowledgeVectors, load_knowledge_vectors
from training.data.overlap import SKETCH_FILE, extend_sketches
from training.data.preparation import TrainingData, prepare_training_data, select_trainable_tasks
from training.data.support import measure_support
from training.data.vocabulary import MIN_CELL_SIZE, compute_context_shares
from training.evaluation.assessment import (
    compute_score_distributions,
    fit_calibrations,
    predict_logits,
)
from training.evaluation.dataset import measure_test_metrics
from training.evaluation.metrics import format_test_metrics
from training.options import TrainingOptions
from training.run_directory import claim_directory
from training.trainer import distributed, weights
from training.trainer.loop import run_stage
from training.trainer.stages import StageBuilder

_FINGERPRINT_FILE = "behrt-run"


class _Assessment(NamedTuple):
    calibrations: dict[str, Calibration]
    support: TrainingSupport
    drift_baseline: DriftBaseline


@distributed.join_process_group()
def train_model(options: TrainingOptions, finetuning: bool) -> None:
    """Write a checkpoint to `options.out`, resuming an interrupted run if there is one."""
    torch.set_num_threads(min(torch.get_num_threads(), count_usable_cores()))
    check_output_directory(options.out, "checkpoint", options.overwrite)
    source = open_source(options.data, options.layout)
    base_checkpoint = Checkpoint(options.base_checkpoint) if options.base_checkpoint else None
    training_data = prepare_training_data(options, source, base_checkpoint, finetuning)
    cohort, tokenizer = training_data.cohort, training_data.cohort.tokenizer
    log_info(*source.format_row_counts(cohort.set_aside))

    tasks, excluded_tasks = select_trainable_tasks(cohort, options.min_events)
    log_info(*(f"Left out {name}: {reason}" for name, reason in excluded_tasks.items()))
    if finetuning and not tasks:
        raise InputError(f"{source.name}: no task has enough outcomes; see --min-events")
    if not _has_validation_data(training_data, finetuning):
        log_info("Too few validation patients: the model is not calibrated, and is only for trials")
    size = _select_model_size(options, training_data, base_checkpoint)
    fingerprint = _compute_fingerprint(options, cohort, base_checkpoint)
    if distributed.run_on_main_process(lambda: fingerprint) != fingerprint:
        raise InputError("the processes of torchrun differ in their data or their options")
    language_model, vectors = distributed.run_on_main_process(
        partial(load_knowledge_vectors, options, training_data, base_checkpoint)
    )
    run_directory = _open_run_directory(options.out.resolve(), fingerprint)

    set_seed(options.seed)
    learns_projection = options.projection and (
        not base_checkpoint or weights.has_learned_projection(base_checkpoint)
    )
    model = weights.create_model(tokenizer, cohort.recipe, size, vectors, tasks, learns_projection)
    stage_builder = StageBuilder(options, cohort, tasks, model, vectors, run_directory)
    if base_checkpoint:
        weights.copy_base_weights(model, tasks, base_checkpoint)
    skips_pretraining = finetuning and base_checkpoint
    if not skips_pretraining and (pretraining_stage := stage_builder.build_pretraining_stage()):
        run_stage(pretraining_stage)
    elif not finetuning:
        raise InputError(
            f"{source.name}: nothing to pretrain on: no diagnosis recurs, or --epochs is 0"
        )
    if tasks:
        run_stage(stage_builder.build_finetuning_stage())
    if not distributed.is_main_process():
        return

    knowledge = None if vectors is None else weights.project_knowledge_vectors(model, vectors)
    assessment = _Assessment({}, TrainingSupport(), DriftBaseline())
    if tasks:
        _finalize_context_tokens(model, training_data)
        assessment = _assess_model(model, knowledge, training_data, tasks)
    card = ModelCard(
        name=options.name or options.out.resolve().name,
        demo=source.demo,
        architecture=tokenizer.architecture,
        size=size,
        language_model=language_model,
        stay_gap_minutes=training_data.stay_gap_minutes,
        cohort=_summarize_cohort(options, training_data, base_checkpoint),
        support=assessment.support,
        usual=assessment.drift_baseline,
        left_out=excluded_tasks,
    )
    contents: dict[str, object] = {
        "card.json": card,
        "tasks.json": tasks,
        "calibration.json": assessment.calibrations,
        "config.json": model.config.to_diff_dict(),
        "vocabulary.json": tokenizer.vocabulary,
        "catalogue.json.gz": tokenizer.catalog.to_stored(),
        "descriptions.json.gz": training_data.descriptions,
        "weights.safetensors": dump_encoder_weights(model),
        "knowledge.safetensors": knowledge,
        VECTORS_FILE: vectors,
        SKETCH_FILE: extend_sketches(base_checkpoint, training_data.statistics.patients),
    }
    if tasks:
        # The test metrics come from the serving code, which reads a checkpoint.
        staged_path = run_directory / "staged"
        with write_artifact(staged_path, "checkpoint", overwrite=True) as temporary_directory:
            write_files(temporary_directory, contents)
        staged = Checkpoint(staged_path)
        card.test = measure_test_metrics(source, staged, cohort.holdout, cohort.follow_up)
        contents = {**{name: staged_path / name for name in staged.files}, "card.json": card}
    with write_artifact(options.out, "checkpoint", options.overwrite) as temporary_directory:
        write_files(temporary_directory, contents)
    shutil.rmtree(run_directory)
    log_info(*starmap(format_test_metrics, card.test.items()), f"Wrote {options.out}")


def _has_validation_data(training_data: TrainingData, finetuning: bool) -> bool:
    if finetuning:
        return bool(training_data.cohort.examples["validation"].metadata.outcomes.is_labeled.any())
    return training_data.statistics.patient_counts["validation"] > 0


def _select_model_size(
    options: TrainingOptions, training_data: TrainingData, base_checkpoint: Checkpoint | None
) -> ModelSize:
    sizes = MODEL_SIZES | {"paper": training_data.cohort.tokenizer.architecture.paper_size}
    if base_checkpoint:
        if options.size and sizes[options.size] != base_checkpoint.card.size:
            raise InputError(
                f"{base_checkpoint.directory} is not of size {options.size}; omit --size"
            )
        return base_checkpoint.card.size
    patient_count = training_data.statistics.patient_counts["train"]
    default_size = (
        "small" if patient_count < 100_000 else "medium" if patient_count < 500_000 else "paper"
    )
    return sizes[options.size or default_size]


def _compute_fingerprint(
    options: TrainingOptions, cohort: Cohort, base_checkpoint: Checkpoint | None
) -> str:
    """Hash everything that must be equal for a run to resume another's state."""
    stores = (*cohort.examples.values(), *cohort.journey_examples.values())
    inputs = (
        replace(
            options,
            data="",
            out=options.out.resolve(),
            base_checkpoint=None,
            overwrite=False,
            name=None,
        ),
        cohort.recipe,
        cohort.tasks,
        base_checkpoint and base_checkpoint.version,
        [examples.digest.hexdigest() for examples in stores],
        distributed.get_world_size(),
    )
    return hashlib.sha256(repr(inputs).encode()).hexdigest()


def _open_run_directory(output_directory: Path, fingerprint: str) -> Path:
    """Return the directory for the state of the run that `fingerprint` identifies."""
    directory = output_directory.with_name(f"{output_directory.name}.partial")
    fingerprint_path = directory / _FINGERPRINT_FILE
    if not distributed.run_on_main_process(partial(claim_directory, fingerprint_path, fingerprint)):
        raise InputError(
            f"{directory} holds an unfinished run with other data or options; repeat that command "
            "to resume it, or delete the directory to restart"
        )
    if not fingerprint_path.exists():
        raise InputError(f"{directory} is missing: --out must be on storage that all nodes share")
    return directory


def _finalize_context_tokens(model: Behrt, training_data: TrainingData) -> None:
    """Impute untrained context embeddings, and store the tokens' shares in the vocabulary."""
    cohort = training_data.cohort
    vocabulary = cohort.tokenizer.vocabulary
    token_weights = cohort.examples["train"].sum_feature_weights(len(vocabulary.tokens))
    weights.impute_untrained_embeddings(model, cohort.tokenizer, token_weights)
    patient_count = training_data.statistics.patient_counts["train"]
    vocabulary.shares = compute_context_shares(vocabulary, token_weights, patient_count)


def _assess_model(
    model: Behrt, knowledge: KnowledgeVectors | None, training_data: TrainingData, tasks: Tasks
) -> _Assessment:
    """Calibrate on the validation split, and measure the support of the train split."""
    cohort = training_data.cohort
    task_indices = cohort.get_task_indices(tasks)
    validation = predict_logits(model, knowledge, cohort.examples["validation"], task_indices)
    calibrations = fit_calibrations(tasks, validation)
    drift_baseline = DriftBaseline()
    if score_distributions := compute_score_distributions(tasks, calibrations, validation):
        drift_baseline = DriftBaseline(
            scores=score_distributions,
            unknown=cohort.drift_counters.compute_unknown_shares(),
            truncated=cohort.drift_counters.compute_truncated_share(),
        )
    metadata = cohort.examples["train"].metadata
    metadata = replace(metadata, outcomes=metadata.outcomes.select_tasks(task_indices))
    support = measure_support(metadata, tasks, training_data.statistics)
    return _Assessment(calibrations, support, drift_baseline)


def _summarize_cohort(
    options: TrainingOptions, training_data: TrainingData, base_checkpoint: Checkpoint | None
) -> CohortSummary:
    statistics, patients = training_data.statistics, training_data.statistics.patients
    metadata = training_data.cohort.examples["train"].metadata
    is_labeled_child = metadata.is_child & metadata.outcomes.is_labeled.any(axis=1)
    base_sources = base_checkpoint.card.cohort.sources if base_checkpoint else {}
    return CohortSummary(
        patients={split: statistics.patient_counts[split] for split in SPLITS},
        children=metadata.outcomes.count_patients(is_labeled_child) >= MIN_CELL_SIZE,
        follow_up=training_data.follow_up_description,
        test_after=options.test_after,
        stated_splits=statistics.explicit_split_count > 0,
        sources=base_sources | {patients.digest: patients.compute_id_digest("test")},
    )
