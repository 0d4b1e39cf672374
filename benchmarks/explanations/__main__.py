"""Benchmark explanations. Each check prints its results, and exits 1 if it misses its target."""

import argparse
import sys
from pathlib import Path

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import Bundle
from behrt.cli import run_command
from behrt.inference.scorer import Scorer
from benchmarks.explanations import quality, resources

_CHECKS = {
    "precision": quality.check_convergence,
    "stock": quality.compare_with_gradient_shap,
    "causes": quality.check_causal_recovery,
    "memory": resources.check_peak_memory,
    "beside": resources.check_latency_isolation,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.explanations", description=__doc__)
    parser.add_argument("check", choices=_CHECKS)
    parser.add_argument("--model", type=Path, default=DEMO_BUNDLE_PATH, metavar="BUNDLE")
    parser.add_argument("--data", default="demo:500")
    parser.add_argument("--count", type=int, default=50, help="journeys, or requests per client")
    arguments = parser.parse_args()
    scorer = Scorer.from_bundle(Bundle(arguments.model))
    sys.exit(not _CHECKS[arguments.check](scorer, arguments.data, arguments.count))


if __name__ == "__main__":
    run_command(main)
