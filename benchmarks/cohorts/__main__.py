"""Write a public cohort as labeled journeys in JSON Lines."""

import argparse
from pathlib import Path

from behrt.cli import run_command
from benchmarks.cohorts.registry import COHORTS, read_cohort, write_journeys


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cohorts", description=__doc__)
    parser.add_argument("cohort", choices=COHORTS)
    parser.add_argument("data", type=Path, help="the parent directory of the data sets")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.jsonl")
    parser.add_argument("--patients", type=int, metavar="N", help="write only the first N")
    arguments = parser.parse_args()
    documents = read_cohort(arguments.cohort, arguments.data, arguments.patients)
    write_journeys(documents, arguments.out, arguments.data)


if __name__ == "__main__":
    run_command(main)
