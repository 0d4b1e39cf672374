"""How each preset is trained. Its `Architecture` defines only the encoder and its inputs."""

from dataclasses import dataclass
from typing import Literal

from behrt.tokenization.presets import Architecture

type OptimizerName = Literal["adamw", "muon"]


@dataclass(frozen=True, kw_only=True)
class TrainingRecipe:
    pretrains_on_whole_journeys: bool
    """One pretraining example per journey, instead of one per prediction time."""
    uses_unlabeled_patients: bool
    """A patient without labels contributes unlabeled examples at visit boundaries."""
    masks_latest_visit_only: bool
    """Mask only the latest visit and hide its duration, so that no outcome reveals a code."""
    uses_in_batch_negatives: bool
    """Classify a masked code among the batch's targets, instead of the whole vocabulary."""
    predicts_future_codes: bool
    """Add an auxiliary loss on the codes that an open stay records after `as_of`."""
    uses_distillation: bool
    """The default of `--teachers`, for cohorts whose features fit in memory."""
    upweights_rare_tasks: bool
    scales_initialization_by_width: bool
    optimizer: OptimizerName
    base_learning_rate: float
    """The learning rate multiplied by the encoder's width, at a batch size of 256."""
    batch_size_exponent: float
    """The learning rate is proportional to the batch size raised to this power."""

    def compute_learning_rate(self, width: int, batch_size: int) -> float:
        batch_scale: float = (batch_size / 256) ** self.batch_size_exponent
        return self.base_learning_rate * batch_scale / width


PAPER_RECIPE = TrainingRecipe(
    pretrains_on_whole_journeys=True,
    uses_unlabeled_patients=False,
    masks_latest_visit_only=False,
    uses_in_batch_negatives=False,
    predicts_future_codes=False,
    uses_distillation=False,
    upweights_rare_tasks=False,
    scales_initialization_by_width=False,
    optimizer="adamw",
    base_learning_rate=0.128,
    batch_size_exponent=0,
)

_RECIPES_BY_PRESET = {
    "dk-exbehrt": TrainingRecipe(
        pretrains_on_whole_journeys=False,
        uses_unlabeled_patients=True,
        masks_latest_visit_only=True,
        uses_in_batch_negatives=True,
        predicts_future_codes=True,
        uses_distillation=True,
        upweights_rare_tasks=True,
        scales_initialization_by_width=True,
        optimizer="muon",
        base_learning_rate=0.256,
        batch_size_exponent=0.5,
    ),
}


def get_recipe(architecture: Architecture) -> TrainingRecipe:
    """Look the recipe up by preset, since checkpoints store none. The default is the papers'."""
    return _RECIPES_BY_PRESET.get(architecture.name, PAPER_RECIPE)
