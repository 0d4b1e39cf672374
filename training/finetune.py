"""Train and calibrate every task in one model. Without --from, pretrain first."""

from behrt.cli import run_command
from training.options import parse_options


def main() -> None:
    options = parse_options(finetuning=True, description=__doc__)
    from training.trainer.pipeline import train_model

    train_model(options, finetuning=True)


if __name__ == "__main__":
    run_command(main)
