"""Measure the share of held-out predictions that are withheld for their inputs, on real cohorts.

Each cohort gets its own model, which `training.evaluate` scores on the cohort's test patients.
The output of each step is cached in --work. Exits 1 if a share reaches 1%.
"""

import argparse
import json
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks.cohorts.registry import COHORTS, read_cohort, write_journeys
from training.evaluation.report import WithheldShare

_MAX_SHARE = 0.01
_MIMIC_OPTIONS: dict[str, list[str]] = {
    "mimic-iv-demo": [],
    "mimic-iv-demo-meds": [],
    "mimic-iv-demo-fhir": [],
    "mimic-iv-demo-omop": ["--follow-up", "365d"],
}
"""These directories are read as they are."""


def run_module(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True)


def measure_cohort(name: str, arguments: argparse.Namespace) -> WithheldShare:
    directory: Path = arguments.work / name
    data_path = arguments.data / name if name in _MIMIC_OPTIONS else directory / "journeys.jsonl"
    checkpoint, bundle, report = (directory / step for step in ("checkpoint", "bundle", "report"))
    data_options = ["--data", data_path, *_MIMIC_OPTIONS.get(name, [])]
    if not data_path.exists():
        documents = read_cohort(name, arguments.data, arguments.patients)
        write_journeys(documents, data_path, arguments.data)
    if not checkpoint.exists():
        options = shlex.split(arguments.training_options)
        run_module("training.finetune", *data_options, "--out", checkpoint, *options)
    if not bundle.exists():
        run_module("model_export", checkpoint, "--out", bundle)
    if not report.exists():
        run_module("training.evaluate", *data_options, "--model", bundle, "--out", report)
    return WithheldShare(**json.loads((report / "report.json").read_bytes())["withheld"])


def main() -> None:
    names = [*_MIMIC_OPTIONS, *COHORTS]
    parser = argparse.ArgumentParser("python -m benchmarks.withholding", description=__doc__)
    parser.add_argument("data", type=Path, help="the parent directory of the data sets")
    parser.add_argument("--cohorts", nargs="+", choices=names, default=names)
    parser.add_argument("--patients", type=int, metavar="N", help="use each cohort's first N")
    parser.add_argument("--training-options", default="", metavar="TEXT", help="for finetune")
    parser.add_argument("--work", type=Path, default=Path("runs/withholding"), metavar="DIR")
    arguments = parser.parse_args()
    results = {name: measure_cohort(name, arguments) for name in arguments.cohorts}
    print("| Cohort | Predictions | Withheld | Share |")
    for name, withheld in results.items():
        print(f"| {name} | {withheld.total:,} | {withheld.count:,} | {withheld.share:.2%} |")
    sys.exit(any(withheld.share >= _MAX_SHARE for withheld in results.values()))


if __name__ == "__main__":
    main()
