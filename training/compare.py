"""Run the comparisons of the ExBEHRT and DK-BEHRT papers. Repeat the command to resume it."""

import argparse
from pathlib import Path

from behrt.artifacts.model_card import TaskMetrics
from behrt.cli import run_command
from behrt.system.console import log_info
from training.options import (
    DEFAULT_LANGUAGE_MODEL,
    TrainingOptions,
    add_data_options,
    add_fitting_options,
)


def print_auroc_table(metrics_by_task: dict[str, dict[str, TaskMetrics]]) -> None:
    print("| AUROC |", *(f"`{name}` |" for name in metrics_by_task))
    task_results = metrics_by_task.values()
    for model in dict.fromkeys(model for results in task_results for model in results):
        aurocs = (results[model].auroc if model in results else None for results in task_results)
        print(f"| {model} |", *("|" if auroc is None else f"{auroc:.3f} |" for auroc in aurocs))


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.compare", description=__doc__)
    add_data_options(parser, uses_labels=True)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument(
        "--embeddings",
        nargs="+",
        default=[DEFAULT_LANGUAGE_MODEL],
        metavar="NAME_OR_PATH",
        help="language models or tables of vectors; the ablations use the first",
    )
    add_fitting_options(parser, finetuning=True)
    arguments = vars(parser.parse_args())
    from training.evaluation.comparison import compare_models

    embeddings = arguments.pop("embeddings")
    options = TrainingOptions(**arguments)
    print_auroc_table(compare_models(options, embeddings).tasks)
    log_info(f"Wrote {options.out / 'report.html'} and report.json")


if __name__ == "__main__":
    run_command(main)
