"""Compare pretraining throughput with a stock `BertForMaskedLM` of the same size and vocabulary.

Both use the transformers Trainer, with the same sequences, batch size and masking probability.
The stock model receives only the code tokens, padded by the stock collator.
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from transformers import (
    BertConfig,
    BertForMaskedLM,
    BertTokenizer,
    DataCollatorForLanguageModeling,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainerControl,
    TrainerState,
    TrainingArguments,
)

from behrt.sources.detection import open_source
from behrt.system.cpu_quota import count_usable_cores
from behrt.tokenization.tokenizer import MAX_POSITIONS, Tokenizer
from behrt.tokenization.vocabulary import SPECIAL_TOKENS
from benchmarks.flops import count_forward_flops, measure_peak_gflops
from training.data.knowledge import load_knowledge_vectors
from training.data.preparation import prepare_training_data
from training.options import TrainingOptions
from training.trainer.loop import Stage, build_trainer
from training.trainer.stages import StageBuilder
from training.trainer.weights import create_model

_TARGET_SPEEDUP = 3
_WARM_UP_STEPS = 2


class _StepTimer(TrainerCallback):
    """Stops training after `step_count` timed steps, and disables evaluation and saving."""

    def __init__(self, step_count: int) -> None:
        self.step_count = step_count
        self.step_end_times: list[float] = []

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        self.step_end_times.append(time.perf_counter())
        control.should_evaluate = control.should_save = False
        control.should_training_stop = len(self.step_end_times) == _WARM_UP_STEPS + self.step_count

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        control.should_evaluate = control.should_save = False


def measure_throughput(trainer: Trainer, step_count: int) -> float:
    """Return sequences per second."""
    timer = _StepTimer(step_count)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(timer)
    trainer.train()
    seconds = timer.step_end_times[-1] - timer.step_end_times[_WARM_UP_STEPS - 1]
    return trainer.args.train_batch_size * step_count / seconds


def build_stage(data: str, architecture: str | None, directory: Path) -> tuple[Stage, Tokenizer]:
    """Return the pretraining stage of a paper-size model, and its tokenizer."""
    options = TrainingOptions(data, directory, architecture=architecture, pretrain_epochs=100)
    training_data = prepare_training_data(options, open_source(data), None, finetuning=False)
    cohort, tokenizer = training_data.cohort, training_data.cohort.tokenizer
    _, vectors = load_knowledge_vectors(options, training_data, None)
    model = create_model(tokenizer, cohort.recipe, tokenizer.architecture.paper_size, vectors, {})
    stage = StageBuilder(options, cohort, {}, model, vectors, directory).build_pretraining_stage()
    if stage is None:
        sys.exit(f"{data} has no examples to pretrain on")
    return stage, tokenizer


def build_stock_trainer(stage: Stage, tokenizer: Tokenizer) -> Trainer:
    config, examples = stage.objective.model.config, stage.train
    code_tokens = map(str, range(len(SPECIAL_TOKENS), config.vocab_size))
    tokens = [*SPECIAL_TOKENS[:-1], "[UNK]", *code_tokens]
    stock_tokenizer = BertTokenizer(vocab={token: index for index, token in enumerate(tokens)})
    stock_config = BertConfig(
        vocab_size=config.vocab_size,
        hidden_size=config.width,
        num_hidden_layers=config.layers,
        num_attention_heads=config.heads,
        intermediate_size=config.feed_forward,
        max_position_embeddings=MAX_POSITIONS,
    )
    sequences = (examples.read_padded(np.array([row]))[0][0] for row in range(len(examples)))
    masking_probability = tokenizer.architecture.masking
    return Trainer(
        BertForMaskedLM(stock_config),
        TrainingArguments(
            str(stage.directory),
            max_steps=10**6,
            per_device_train_batch_size=stage.schedule.batch_size,
            seed=stage.schedule.seed,
            dataloader_drop_last=True,
            dataloader_pin_memory=False,
            disable_tqdm=True,
            report_to="none",
        ),
        DataCollatorForLanguageModeling(stock_tokenizer, mlm_probability=masking_probability),
        [{"input_ids": positions["token"].tolist()} for positions in sequences],
    )


def print_rates(stage: Stage, rates: dict[str, list[float]]) -> None:
    config, lengths = stage.objective.model.config, stage.train.metadata.sequence_lengths
    print(
        f"{len(lengths):,} sequences of mean length {lengths.mean():.0f}, "
        f"{config.vocab_size:,} tokens, batch size {stage.schedule.batch_size}"
    )
    peak_gflops = measure_peak_gflops(count_usable_cores())
    # The backward pass costs twice the forward pass.
    gflop_per_sequence = 3 * count_forward_flops(config, lengths, cls_only=False) / 1e9
    for name, model_rates in rates.items():
        median = statistics.median(model_rates)
        print(
            f"{name}: {median:.0f} sequences/s ({min(model_rates):.0f} to {max(model_rates):.0f}), "
            f"{median * gflop_per_sequence / peak_gflops:.0%} of {peak_gflops:.0f} peak GFLOPS"
        )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.pretraining", description=__doc__)
    parser.add_argument("--data", default="demo:20000")
    parser.add_argument("--architecture")
    parser.add_argument("--steps", type=int, default=32, help="the stock model runs an eighth")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rates: dict[str, list[float]] = {"ours": [], "stock": []}
    with tempfile.TemporaryDirectory() as directory:
        stage, tokenizer = build_stage(arguments.data, arguments.architecture, Path(directory))
        for seed in range(arguments.rounds):
            stage = stage._replace(schedule=stage.schedule._replace(seed=seed))
            rates["ours"].append(measure_throughput(build_trainer(stage), arguments.steps))
            stock_trainer = build_stock_trainer(stage, tokenizer)
            rates["stock"].append(measure_throughput(stock_trainer, max(2, arguments.steps // 8)))
    print_rates(stage, rates)
    speedup = statistics.median(rates["ours"]) / statistics.median(rates["stock"])
    print(f"Speedup: {speedup:.2f}, against a target of {_TARGET_SPEEDUP}")
    sys.exit(speedup < _TARGET_SPEEDUP)


if __name__ == "__main__":
    main()
