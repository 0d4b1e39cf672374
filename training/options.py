"""The options of the training commands."""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from behrt.cli import add_site_map_options, add_source_options, list_input_paths
from behrt.system.atomic_write import check_inputs_preserved
from behrt.tasks.follow_up import FOLLOW_UP_HELP
from behrt.timeline.timeline import STAY_GAP_MINUTES
from behrt.tokenization.presets import ARCHITECTURES, DEFAULT_ARCHITECTURE, MODEL_SIZES

DEFAULT_LANGUAGE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MIN_EVENTS = 10
"""The minimum number of patients with an outcome, and without it, to train or evaluate a task."""


@dataclass(frozen=True)
class TrainingOptions:
    """Fields are named after the flags. None selects a default from the cohort or the preset."""

    data: str
    out: Path
    layout: Path | None = None
    code_map: Path | None = None
    unit_map: Path | None = None
    descriptions: Path | None = None
    base_checkpoint: Path | None = None
    overwrite: bool = False
    name: str | None = None
    architecture: str | None = None
    size: str | None = None
    language_model: str | None = None
    prolonged_stay: bool | None = None
    projection: bool = True
    """Whether the knowledge projection is learned. Only the NoEmbProj ablation disables it."""
    teachers: bool | None = None
    test_after: date | None = None
    stay_gap_minutes: float | None = None
    pretrain_epochs: float | None = None
    epochs: float | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    seed: int = 0
    tasks: list[str] | None = None
    task_file: Path | None = None
    follow_up: str | None = None
    min_events: int = MIN_EVENTS


def make_number_parser(
    number_type: Callable[[str], float], minimum: float
) -> Callable[[str], float]:
    """Return an argparse `type` that accepts values from `minimum` up to 2**32."""

    def parse_number(text: str) -> float:
        value = number_type(text)
        if not minimum <= value < 2**32:
            raise argparse.ArgumentTypeError(f"should be at least {minimum:g}, and finite")
        return value

    return parse_number


def add_data_options(parser: argparse.ArgumentParser, uses_labels: bool) -> None:
    add_source_options(parser)
    add_site_map_options(parser)
    parser.add_argument(
        "--stay-gap-minutes",
        type=make_number_parser(float, 0),
        metavar="N",
        help=f"merge inpatient visits at most this far apart; default: {STAY_GAP_MINUTES}",
    )
    parser.add_argument(
        "--test-after",
        type=date.fromisoformat,
        metavar="YYYY-MM-DD",
        help="train on the records truncated at this date, and test on later prediction times",
    )
    if not uses_labels:
        return
    parser.add_argument(
        "--tasks",
        nargs="+",
        metavar="NAME",
        help="default: the data's labels, or all built-in tasks",
    )
    parser.add_argument("--task-file", type=Path, metavar="TOML", help="additional tasks")
    parser.add_argument("--follow-up", metavar="END", help=FOLLOW_UP_HELP)
    parser.add_argument(
        "--min-events",
        type=make_number_parser(int, 1),
        default=MIN_EVENTS,
        metavar="N",
        help="minimum number of training patients with a task's outcome, and without it; "
        f"default: {MIN_EVENTS}",
    )


def add_fitting_options(parser: argparse.ArgumentParser, finetuning: bool) -> None:
    default_help = "default: chosen by cohort size"
    parser.add_argument("--size", choices=[*MODEL_SIZES, "paper"], help=default_help)
    parser.add_argument(
        "--descriptions", type=Path, metavar="CSV", help="a table of system, code and description"
    )
    if finetuning:
        parser.add_argument(
            "--epochs", type=make_number_parser(float, 0.001), metavar="N", help=default_help
        )
    parser.add_argument(
        "--pretrain-epochs" if finetuning else "--epochs",
        dest="pretrain_epochs",
        type=make_number_parser(float, 0),
        metavar="N",
        help=default_help,
    )
    parser.add_argument(
        "--batch-size", type=make_number_parser(int, 1), metavar="N", help=default_help
    )
    parser.add_argument(
        "--learning-rate",
        type=make_number_parser(float, 1e-9),
        metavar="RATE",
        help="default: chosen by model size",
    )
    parser.add_argument(
        "--seed", type=make_number_parser(int, 0), default=0, help="does not affect the splits"
    )


def add_evaluation_options(parser: argparse.ArgumentParser, uses_splits: bool = True) -> None:
    """Add the options of a command that runs a bundle on a source with outcomes."""
    parser.add_argument("--model", required=True, type=Path, metavar="BUNDLE")
    add_source_options(parser)
    add_site_map_options(parser)
    parser.add_argument("--follow-up", metavar="END", help=FOLLOW_UP_HELP)
    if uses_splits:
        parser.add_argument(
            "--all-patients",
            action="store_true",
            help="use every split; valid only if the model was fitted on none of these patients",
        )


def parse_options(finetuning: bool, description: str | None) -> TrainingOptions:
    command = "finetune" if finetuning else "pretrain"
    parser = argparse.ArgumentParser(f"python -m training.{command}", description=description)
    add_data_options(parser, uses_labels=finetuning)
    parser.add_argument("--out", required=True, type=Path, metavar="CHECKPOINT")
    parser.add_argument(
        "--from",
        dest="base_checkpoint",
        type=Path,
        metavar="CHECKPOINT",
        help="initialize from this checkpoint's weights",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a checkpoint at --out")
    parser.add_argument("--name", help="the model's name in responses; default: the name of --out")
    parser.add_argument(
        "--architecture", choices=ARCHITECTURES, help=f"default: {DEFAULT_ARCHITECTURE}"
    )
    parser.add_argument(
        "--language-model",
        metavar="NAME_OR_PATH",
        help=f"a model, or a table of system, code and vector; default: {DEFAULT_LANGUAGE_MODEL}",
    )
    parser.add_argument(
        "--prolonged-stay",
        action=argparse.BooleanOptionalAction,
        help="also pretrain on whether a stay exceeded 7 days; default: only for med-bert",
    )
    if finetuning:
        parser.add_argument(
            "--teachers",
            action=argparse.BooleanOptionalAction,
            help="distill from gradient-boosted trees; default: for dk-exbehrt, on smaller cohorts",
        )
    add_fitting_options(parser, finetuning)
    arguments = parser.parse_args()
    check_inputs_preserved(arguments.out, *list_input_paths(arguments))
    return TrainingOptions(**vars(arguments))
