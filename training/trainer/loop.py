"""One resumable training stage, on the transformers Trainer."""

import json
import math
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import (
    EarlyStoppingCallback,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)
from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import get_last_checkpoint

from behrt.errors import InputError
from behrt.system.atomic_write import write_atomically
from behrt.system.console import log_info
from training.data.examples import Examples
from training.recipes import OptimizerName
from training.trainer import distributed
from training.trainer.batches import (
    ExampleIndex,
    LengthGroupedSampler,
    TrainingDataset,
    collate_batch,
)
from training.trainer.objectives import Objective
from training.trainer.optimizers import Muon
from training.trainer.weights import list_hidden_matrices

_EVALUATIONS_PER_STAGE = 16
_EARLY_STOPPING_EVALUATIONS = 5
_MAX_VALIDATION_EXAMPLES = 20_000
_WEIGHT_DECAY = 0.1


class Schedule(NamedTuple):
    epochs: float
    batch_size: int
    """Summed over all processes."""
    learning_rate: float
    seed: int
    optimizer: OptimizerName


class Stage(NamedTuple):
    objective: Objective
    train: Examples
    validation: Examples
    schedule: Schedule
    directory: Path
    """Holds the Trainer's checkpoints. Its name labels the stage in messages."""


class _SingleDeviceArguments(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        """At most 1: `DataParallel` would split a batch's table of knowledge vectors."""
        return min(1, int(super().n_gpu))


class _LengthGroupedTrainer(Trainer):
    def get_train_dataloader(self) -> DataLoader[ExampleIndex]:
        assert isinstance(self.train_dataset, TrainingDataset)
        batch_size = self.args.train_batch_size
        sampler = LengthGroupedSampler(
            self.train_dataset.examples, batch_size * self.args.world_size, self.args.seed
        )
        loader = DataLoader(
            self.train_dataset,
            batch_size,
            sampler=sampler,
            collate_fn=self.data_collator,
            pin_memory=self.args.dataloader_pin_memory,
        )
        sharded_loader: DataLoader[ExampleIndex] = self.accelerator.prepare(loader)
        return sharded_loader


class _SaveTracker(TrainerCallback):
    """Tracks whether a checkpoint is being written. Every save directly follows an evaluation."""

    is_saving = False

    def on_evaluate(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self.is_saving = control.should_save

    def on_save(self, *_: Any, **__: Any) -> None:
        self.is_saving = False


class _ProgressBar(TrainerCallback):
    def __init__(self, stage_name: str) -> None:
        self.bar = tqdm(
            desc=stage_name,
            unit="step",
            mininterval=0.2 if sys.stderr.isatty() else 10,
            disable=not distributed.is_main_process(),
        )

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if state.global_step:
            log_info(f"\rResuming from step {state.global_step}")
        self.bar.total = state.max_steps
        self.bar.initial = self.bar.n = self.bar.last_print_n = state.global_step

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.bar.update()

    def on_evaluate(self, *_: Any, **kwargs: Any) -> None:
        self.bar.set_postfix(validation_loss=f"{kwargs['metrics']['eval_loss']:.4f}")

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.bar.close()


def run_stage(stage: Stage) -> None:
    """Train `stage.objective`, and leave it on the CPU with its best validation weights."""
    best_weights_path = stage.directory.with_suffix(".safetensors")

    def save_best_weights() -> None:
        with write_atomically(best_weights_path) as temporary_path:
            temporary_path.write_bytes(save(stage.objective.state_dict()))

    if not distributed.run_on_main_process(best_weights_path.exists):
        _run_trainer(stage)
        distributed.run_on_main_process(save_best_weights)
    best_weights = distributed.run_on_main_process(partial(load_file, best_weights_path))
    stage.objective.cpu().eval().load_state_dict(best_weights)


def build_trainer(stage: Stage) -> Trainer:
    objective, train, validation, schedule, directory = stage
    world_size = distributed.get_world_size()
    device_batch_size = math.ceil(schedule.batch_size / world_size)
    steps_per_epoch = math.ceil(len(train) / (device_batch_size * world_size))
    step_count = math.ceil(schedule.epochs * steps_per_epoch)
    evaluation_interval = math.ceil(step_count / _EVALUATIONS_PER_STAGE)
    has_cuda = torch.cuda.is_available()
    has_bf16 = has_cuda and torch.cuda.is_bf16_supported(including_emulation=False)
    arguments = _SingleDeviceArguments(
        output_dir=str(directory),
        # Rounded up so that the last step is evaluated, and can be selected as the best.
        max_steps=evaluation_interval * math.ceil(step_count / evaluation_interval),
        per_device_train_batch_size=device_batch_size,
        per_device_eval_batch_size=schedule.batch_size,
        learning_rate=schedule.learning_rate,
        warmup_steps=math.ceil(step_count / 20),
        weight_decay=_WEIGHT_DECAY,
        seed=schedule.seed,
        use_cpu=not has_cuda,
        bf16=has_bf16,
        fp16=has_cuda and not has_bf16,
        dataloader_pin_memory=has_cuda,
        eval_strategy="steps",
        eval_steps=evaluation_interval,
        save_steps=evaluation_interval,
        save_total_limit=2,
        load_best_model_at_end=True,
        metric_for_best_model="loss",
        restore_callback_states_from_checkpoint=True,
        prediction_loss_only=True,
        label_names=["labels"],
        remove_unused_columns=False,
        logging_strategy="no",
        disable_tqdm=True,
        report_to="none",
        ddp_backend=None if has_cuda or world_size == 1 else "gloo",
        ddp_find_unused_parameters=True,
        ddp_broadcast_buffers=False,
    )
    optimizer = None  # The Trainer's default is AdamW.
    if schedule.optimizer == "muon":
        hidden_matrices = list_hidden_matrices(objective.model)
        optimizer = Muon(
            objective.parameters(), hidden_matrices, schedule.learning_rate, _WEIGHT_DECAY
        )
    validation_rows = validation.sort_rows_by_length(_MAX_VALIDATION_EXAMPLES)
    trainer = _LengthGroupedTrainer(
        model=objective,
        args=arguments,
        data_collator=partial(collate_batch, objective, schedule.seed),
        train_dataset=TrainingDataset(train),
        eval_dataset=[ExampleIndex(validation, int(row), None) for row in validation_rows],
        optimizers=(optimizer, None),
        callbacks=[EarlyStoppingCallback(_EARLY_STOPPING_EVALUATIONS)],
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _run_trainer(stage: Stage) -> None:
    stage_name, trainer = stage.directory.name.capitalize(), build_trainer(stage)
    trainer.add_callback(_ProgressBar(stage_name))
    trainer.add_callback(save_tracker := _SaveTracker())
    checkpoint = distributed.run_on_main_process(partial(_find_resume_checkpoint, stage.directory))
    try:
        trainer.train(resume_from_checkpoint=checkpoint)
    except (OSError, RuntimeError, SafetensorError):
        if not save_tracker.is_saving:
            raise
        raise InputError(
            f"could not save to {stage.directory}; if its disk is full, free some space and "
            "repeat the command to resume"
        ) from None
    if not math.isfinite(loss := trainer.state.best_metric or 0):
        raise InputError("training diverged; try a lower --learning-rate")
    log_info(f"{stage_name} reached a validation loss of {loss:.4f}")


def _find_resume_checkpoint(directory: Path) -> str | None:
    """Return the latest complete checkpoint, deleting any later incomplete ones.

    The Trainer writes its state file last, so an interrupted save has none or a truncated one.
    """
    while directory.is_dir() and (checkpoint := get_last_checkpoint(directory)):
        try:
            TrainerState.load_from_json(str(Path(checkpoint, TRAINER_STATE_NAME)))
        except (FileNotFoundError, json.JSONDecodeError):
            shutil.rmtree(checkpoint)
        else:
            return str(checkpoint)
    return None
