"""Pretrain an encoder on masked diagnoses, and write a checkpoint to fine-tune from."""

from behrt.cli import run_command
from training.options import parse_options


def main() -> None:
    options = parse_options(finetuning=False, description=__doc__)
    from training.trainer.pipeline import train_model

    train_model(options, finetuning=False)


if __name__ == "__main__":
    run_command(main)
