"""The pretraining and fine-tuning stages, with schedules that depend on the cohort's size."""

from functools import partial
from pathlib import Path

from behrt.modeling.encoder import Behrt
from behrt.modeling.hazards import HazardLayout
from behrt.tasks.definitions import Tasks
from training.data.cohort import Cohort
from training.data.examples import Examples
from training.data.knowledge import KnowledgeVectors
from training.data.outcomes import compute_horizon_labels
from training.options import TrainingOptions
from training.trainer import distributed, weights
from training.trainer.distillation import compute_teacher_probabilities
from training.trainer.loop import Schedule, Stage
from training.trainer.objectives import FinetuningObjective, FutureCodeHead, PretrainingObjective

# The number of examples that a stage processes by default, within the limits on epochs.
_PRETRAINING_BUDGET = 100_000
_FINETUNING_BUDGET = 450_000
_DISTILLATION_BUDGET = 900_000
_MIN_EPOCHS, _MAX_EPOCHS = 2, 12
_MAX_BASE_RATE_EXAMPLES = 200_000
_MAX_TASK_LOSS_WEIGHT = 3.0


class StageBuilder:
    """Builds stages that share `model`. Construction sets the model's heads to the base rates."""

    def __init__(
        self,
        options: TrainingOptions,
        cohort: Cohort,
        tasks: Tasks,
        model: Behrt,
        vectors: KnowledgeVectors | None,
        run_directory: Path,
    ) -> None:
        self._options, self._cohort, self._tasks = options, cohort, tasks
        self._model, self._vectors, self._run_directory = model, vectors, run_directory
        self._recipe = cohort.recipe
        self._task_indices = cohort.get_task_indices(tasks)
        train = cohort.examples["train"]
        self._future_code_head = None
        if self._recipe.predicts_future_codes:
            self._future_code_head = FutureCodeHead(model.config.width, train)
        if tasks:
            outcomes = train.metadata.outcomes[:_MAX_BASE_RATE_EXAMPLES]
            outcomes = outcomes.select_tasks(self._task_indices)
            weights.initialize_base_rates(model, outcomes.compute_exposure(HazardLayout(tasks)))

    def build_pretraining_stage(self) -> Stage | None:
        """Return None if there are no examples, no diagnosis tokens or zero epochs."""
        cohort, epochs = self._cohort, self._options.pretrain_epochs
        uses_journeys = self._recipe.pretrains_on_whole_journeys
        examples = cohort.journey_examples if uses_journeys else cohort.examples
        train, validation = examples["train"], examples["validation"]
        if not train or epochs == 0 or not cohort.tokenizer.code_ids["diagnoses"]:
            return None
        # One patient's examples are highly redundant, so the budget counts patients.
        patient_count = len(train) if uses_journeys else train.metadata.outcomes.count_patients()
        if epochs is None:
            patient_epochs = _compute_epochs(_PRETRAINING_BUDGET, patient_count)
            epochs = patient_epochs * patient_count / len(train)
        objective = PretrainingObjective(
            self._model, self._vectors, self._future_code_head, cohort.tokenizer, self._recipe
        )
        schedule = self._build_schedule(epochs, len(train))
        directory = self._run_directory / "pretraining"
        return Stage(objective, train, validation or train, schedule, directory)

    def build_finetuning_stage(self) -> Stage:
        cohort, tasks = self._cohort, self._tasks
        soft_labels = distributed.run_on_main_process(
            partial(compute_teacher_probabilities, cohort, tasks, self._vectors, self._options.seed)
        )
        train = cohort.examples["train"].select_supervised(soft_labels["train"])
        validation = cohort.examples["validation"].select_supervised(soft_labels["validation"])
        budget = _FINETUNING_BUDGET
        if train.soft_labels is not None:
            budget = _DISTILLATION_BUDGET
            # Soft labels have little noise to overfit, so dropout would only degrade the fit.
            weights.disable_dropout(self._model)
        objective = FinetuningObjective(
            self._model,
            self._vectors,
            self._future_code_head,
            HazardLayout(tasks),
            self._task_indices,
            self._compute_task_loss_weights(train),
        )
        epochs = self._options.epochs or _compute_epochs(budget, len(train))
        schedule = self._build_schedule(epochs, len(train))
        directory = self._run_directory / "fine-tuning"
        return Stage(objective, train, validation or train, schedule, directory)

    def _compute_task_loss_weights(self, train: Examples) -> list[float]:
        """A rare outcome has small gradients, so frequent outcomes would dominate the encoder."""
        if not self._recipe.upweights_rare_tasks:
            return [1.0] * len(self._tasks)
        loss_weights = []
        for task, task_index in zip(self._tasks.values(), self._task_indices, strict=True):
            labels = compute_horizon_labels(task, train.metadata.outcomes, task_index)
            rate = float(labels.is_positive.sum() / labels.is_known.sum())
            loss_weights.append(min(_MAX_TASK_LOSS_WEIGHT, (10 * rate * (1 - rate)) ** -0.5))
        return loss_weights

    def _build_schedule(self, epochs: float, example_count: int) -> Schedule:
        batch_size = 32 if example_count < 20_000 else 128 if example_count < 50_000 else 256
        learning_rate = self._recipe.compute_learning_rate(self._model.config.width, batch_size)
        return Schedule(
            epochs=epochs,
            batch_size=self._options.batch_size or batch_size,
            learning_rate=self._options.learning_rate or learning_rate,
            seed=self._options.seed,
            optimizer=self._recipe.optimizer,
        )


def _compute_epochs(budget: int, example_count: int) -> float:
    return min(_MAX_EPOCHS, max(_MIN_EPOCHS, budget / example_count))
