"""Everything that precedes training: the preset, tasks, vocabulary and examples."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from behrt.artifacts.artifact import Checkpoint
from behrt.errors import InputError
from behrt.schema.journey import ENTRY_KINDS
from behrt.sources.code_tables import read_descriptions, read_site_maps
from behrt.sources.source import Source
from behrt.system.console import log_info
from behrt.tasks.definitions import Task, Tasks, read_tasks
from behrt.tasks.splits import SPLITS
from behrt.terminology.values import Scale
from behrt.timeline.timeline import STAY_GAP_MINUTES
from behrt.tokenization.presets import ARCHITECTURES, DEFAULT_ARCHITECTURE, Architecture
from behrt.tokenization.tokenizer import Tokenizer
from behrt.tokenization.vocabulary import Vocabulary
from training.data import icd_catalog
from training.data.cohort import Cohort, ExampleBuilder
from training.data.opening import open_cohort
from training.data.outcomes import compute_horizon_labels
from training.data.statistics import DatasetStatistics
from training.data.support import select_supported_phases
from training.data.vocabulary import extend_vocabulary
from training.options import TrainingOptions
from training.recipes import get_recipe

_MAX_TEACHER_FEATURE_SIZE = 5_000_000
"""The limit on `feature_size_estimate`, since the teachers hold all features in memory."""


@dataclass
class TrainingData:
    cohort: Cohort
    statistics: DatasetStatistics
    descriptions: dict[str, str]
    added_key_count: int
    """The number of keys that this source appended to the catalog."""
    stay_gap_minutes: float
    follow_up_description: str


def prepare_training_data(
    options: TrainingOptions,
    source: Source,
    base_checkpoint: Checkpoint | None,
    finetuning: bool,
    log: Callable[[str], None] = log_info,
) -> TrainingData:
    architecture = _select_architecture(options, base_checkpoint)
    recipe = get_recipe(architecture)
    custom_tasks = read_tasks(options.task_file) if options.task_file else {}
    custom_descriptions = read_descriptions(options.descriptions)
    if base_checkpoint:
        catalog = base_checkpoint.tokenizer.catalog
        # Without their scales, so that a unit that converts to none of them is still learned.
        codes = {
            kind: {key: dict[str, Scale]() for key in keys}
            for kind, keys in catalog.trained_codes.items()
        }
        catalog = replace(catalog, trained_codes=codes)
        descriptions = base_checkpoint.load_descriptions()
        vocabulary = base_checkpoint.tokenizer.vocabulary
        stay_gap_minutes = base_checkpoint.card.stay_gap_minutes
    else:
        catalog, descriptions = icd_catalog.load_diagnosis_catalog()
        vocabulary, stay_gap_minutes = Vocabulary(), STAY_GAP_MINUTES
    if options.stay_gap_minutes is not None:
        stay_gap_minutes = options.stay_gap_minutes

    opened_cohort = open_cohort(
        source,
        catalog,
        stay_gap_minutes,
        site_maps=read_site_maps(options.code_map, options.unit_map),
        follow_up=options.follow_up,
        test_after=options.test_after,
        fitted_model=base_checkpoint,
    )
    statistics, catalog = opened_cohort.statistics, opened_cohort.holdout.catalog
    patient_counts = statistics.patient_counts
    if not patient_counts["train"]:
        raise InputError(
            f"{source.name}: none of its {patient_counts.total()} patients is in the train split"
        )
    log("Patients: " + ", ".join(f"{patient_counts[split]:,} {split}" for split in SPLITS))
    tasks = _select_tasks(options.tasks, custom_tasks, statistics) if finetuning else {}
    if options.test_after:
        _check_label_periods(tasks)
    follow_up = opened_cohort.resolve_follow_up(tasks, log)

    vocabulary = extend_vocabulary(vocabulary, statistics, architecture, catalog)
    available = (
        icd_catalog.load_procedure_descriptions() | source.read_descriptions() | custom_descriptions
    )
    keys = {key for kind in ENTRY_KINDS for key in vocabulary.get_code_ids(kind)}
    descriptions = {key: available[key] for key in sorted(keys & available.keys())} | descriptions
    # A SNOMED or local diagnosis with a description also gets a knowledge vector.
    added_keys = [
        key
        for key in vocabulary.get_code_ids("diagnoses")
        if key in descriptions and not catalog.get_knowledge_row(key)
    ]
    tokenizer = Tokenizer(
        vocabulary, replace(catalog, keys=catalog.keys + added_keys), architecture
    )

    uses_teachers = options.teachers
    if uses_teachers is None:
        fits_in_memory = statistics.feature_size_estimate <= _MAX_TEACHER_FEATURE_SIZE
        uses_teachers = recipe.uses_distillation and fits_in_memory
    builder = ExampleBuilder(
        tokenizer=tokenizer,
        recipe=recipe,
        tasks=tasks,
        follow_up=follow_up.rule,
        holdout=replace(opened_cohort.holdout, catalog=tokenizer.catalog),
        is_pretraining=not (finetuning and base_checkpoint),
        extracts_features=bool(tasks) and uses_teachers,
    )
    return TrainingData(
        cohort=Cohort(source, builder),
        statistics=statistics,
        descriptions=descriptions,
        added_key_count=len(added_keys),
        stay_gap_minutes=stay_gap_minutes,
        follow_up_description=follow_up.description,
    )


def select_trainable_tasks(cohort: Cohort, min_events: int) -> tuple[Tasks, dict[str, str]]:
    """Return the tasks with enough training events, and the reason for excluding each other task.

    A returned task applies only in the encounter phases in which enough patients have labels.
    """
    metadata = cohort.examples["train"].metadata
    trainable_tasks, exclusion_reasons = {}, {}
    for task_index, (name, task) in enumerate(cohort.tasks.items()):
        labels = compute_horizon_labels(task, metadata.outcomes, task_index)
        if labels.has_min_events(min_events):
            phases = select_supported_phases(metadata, task_index)
            trainable_tasks[name] = task.model_copy(update={"moments": phases})
        else:
            verb = "had" if labels.positive_patient_count < min_events else "did not have"
            exclusion_reasons[name] = (
                f"fewer than {min_events} training patients {verb} the outcome"
            )
    return trainable_tasks, exclusion_reasons


def _check_label_periods(tasks: Tasks) -> None:
    for name, task in tasks.items():
        if task.outcome == "label" and not task.known_within:
            raise InputError(
                f"--test-after needs to know which {name} labels were decided by that date. In "
                f'--task-file, give [{name}] outcome = "label" and known_within: the days after '
                'as_of within which its outcome is known, or "stay"'
            )


def _select_architecture(
    options: TrainingOptions, base_checkpoint: Checkpoint | None
) -> Architecture:
    architecture = ARCHITECTURES[options.architecture or DEFAULT_ARCHITECTURE]
    if base_checkpoint:
        architecture = base_checkpoint.card.architecture
        if options.architecture not in (None, architecture.name):
            raise InputError(
                f"{base_checkpoint.directory} has the architecture {architecture.name}, which "
                f"conflicts with --architecture {options.architecture}"
            )
    if options.prolonged_stay is None:
        return architecture
    return architecture.model_copy(update={"prolonged_stay": options.prolonged_stay})


def _select_tasks(
    requested_names: list[str] | None, custom_tasks: Tasks, statistics: DatasetStatistics
) -> Tasks:
    label_tasks = {}
    for name in sorted(statistics.label_tasks):
        task = custom_tasks.get(name)
        if not task or task.outcome != "label":
            task = Task(outcome="label", description=f"The site's own label {name}")
        label_tasks[name] = task
    built_in_tasks = read_tasks()
    available_tasks = built_in_tasks | custom_tasks | label_tasks
    names = [name.strip().lower() for name in requested_names or ()]
    names = names or [*(label_tasks or built_in_tasks), *custom_tasks]
    if unknown_names := [name for name in names if name not in available_tasks]:
        raise InputError(
            f"unknown task {', '.join(unknown_names)}; choose from {', '.join(available_tasks)}"
        )
    return {name: available_tasks[name] for name in names}
