"""Refit a bundle's calibration to a site's outcomes, and write it as a new version."""

import argparse
from pathlib import Path

from behrt.artifacts.artifact import check_output_directory
from behrt.cli import list_input_paths, run_command
from behrt.system.atomic_write import check_inputs_preserved
from training.options import add_evaluation_options


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.recalibrate", description=__doc__)
    add_evaluation_options(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="BUNDLE")
    parser.add_argument("--overwrite", action="store_true", help="replace a bundle at --out")
    options = parser.parse_args()
    from training.evaluation.dataset import open_evaluation_dataset
    from training.evaluation.recalibration import recalibrate_bundle

    check_inputs_preserved(options.out, *list_input_paths(options))
    check_output_directory(options.out, "bundle", options.overwrite)
    dataset = open_evaluation_dataset(options)
    recalibrate_bundle(dataset, options.out, options.overwrite)


if __name__ == "__main__":
    run_command(main)
