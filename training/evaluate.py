"""Evaluate a bundle on a source's test patients, and write report.html and report.json."""

import argparse
from pathlib import Path

from behrt.cli import run_command
from behrt.errors import InputError
from behrt.system.console import log_info
from training.options import add_evaluation_options


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.evaluate", description=__doc__)
    add_evaluation_options(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument(
        "--baselines", action="store_true", help="also fit logistic regression and XGBoost"
    )
    options = parser.parse_args()
    if options.baselines and options.all_patients:
        raise InputError("--baselines needs training patients; omit --all-patients")
    from training.evaluation.dataset import open_evaluation_dataset
    from training.evaluation.report import evaluate_model, format_summary, write_evaluation_report
    from training.reports.writing import check_report_directory

    check_report_directory(options.out)
    dataset = open_evaluation_dataset(options)
    if not (dataset.is_training_source or options.all_patients or options.baselines):
        log_info(
            "Only test patients are evaluated; if the model was fitted on no patient of this "
            "source, add --all-patients"
        )
    report = evaluate_model(dataset, options.baselines)
    write_evaluation_report(report, options.out, options.data)
    log_info(*format_summary(report))
    log_info(f"Wrote {options.out / 'report.html'} and report.json")


if __name__ == "__main__":
    run_command(main)
