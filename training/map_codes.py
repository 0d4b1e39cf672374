"""Plot the t-SNE map of a bundle's diagnosis codes by ICD chapter, and write report.html."""

import argparse
from pathlib import Path

from behrt.artifacts.artifact import Bundle
from behrt.cli import run_command
from behrt.system.console import log_info


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.map_codes", description=__doc__)
    parser.add_argument("--model", required=True, type=Path, metavar="BUNDLE")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    options = parser.parse_args()
    from training.analysis.code_map import write_code_map
    from training.reports.writing import check_report_directory

    check_report_directory(options.out)
    write_code_map(Bundle(options.model), options.out)
    log_info(f"Wrote {options.out / 'report.html'}")


if __name__ == "__main__":
    run_command(main)
