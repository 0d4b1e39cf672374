"""The model that the serving benchmarks load, and the journeys that they post."""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from behrt import timestamps
from behrt.artifacts.artifact import Bundle
from behrt.inference.scorer import Scorer
from behrt.schema.journey import ENTRY_KINDS, Journey
from behrt.sources.detection import open_source
from benchmarks.load import Risks, extract_risks, serialize_journey, write_requests

JOURNEY_SETS = ("real", "short", "long")
SYNTHETIC_TRAINING_DATA = "demo:3000"
_TRAINING_ARGUMENTS = ("--size=paper", "--epochs=1", "--pretrain-epochs=0", "--batch-size=64")


def add_workload_options(parser: argparse.ArgumentParser) -> None:
    data_directory = Path(os.environ.get("BEHRT_SHARED_DATA", "../shared/data"))
    parser.add_argument(
        "--data",
        default=str(data_directory / "mimic-iv-demo"),
        help="the real patients; default: %(default)s",
    )
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("runs/serving"),
        metavar="DIRECTORY",
        help="caches the trained model and the peers' tuning; default: %(default)s",
    )
    parser.add_argument(
        "--model", type=Path, metavar="BUNDLE", help="serve this bundle instead of training one"
    )


class Workload:
    """A bundle, and the journeys of each of `JOURNEY_SETS`."""

    def __init__(self, data: str, work_directory: Path, bundle_path: Path | None = None) -> None:
        self.work_directory = work_directory.resolve()
        self.work_directory.mkdir(parents=True, exist_ok=True)
        real_journeys = list(open_source(data))
        bundle_path = bundle_path or _ensure_model_trained(real_journeys, self.work_directory)
        self.bundle_path = bundle_path.resolve()
        self.bundle = Bundle(self.bundle_path)
        self.fp32_scorer = Scorer.from_bundle(self.bundle, "cpu", "fp32")

        real = [
            self._set_as_of_before_death(_remove_new_fields(journey)) for journey in real_journeys
        ]
        short = [self._set_as_of_before_death(journey) for journey in open_source("demo:300")]
        Random(0).shuffle(real)
        by_size = sorted(real, key=lambda journey: -len(serialize_journey(journey)))
        self.journeys = {"real": real, "short": short, "long": by_size[: max(1, len(real) // 10)]}

    def compute_fp32_risks(self, journeys: Iterable[Journey]) -> list[Risks]:
        return [extract_risks(self.fp32_scorer.score_journey(journey)) for journey in journeys]

    def write_requests(self, name: str, journeys: list[Journey]) -> Path:
        path = self.work_directory / f"{name}.tsv"
        return write_requests(path, journeys, self.compute_fp32_risks(journeys))

    def count_positions(self, journey: Journey) -> int:
        timeline = self.fp32_scorer.build_timeline(journey)
        return len(self.fp32_scorer.tokenizer.encode(timeline).positions)

    def _set_as_of_before_death(self, journey: Journey) -> Journey:
        """Set `as_of` to the last start or end of an encounter at which the patient was alive."""
        record = self.fp32_scorer.build_record(journey)
        encounters = record.full_timeline.encounters
        times = {time for encounter in encounters for time in (encounter.start, encounter.end)}
        as_of = next(
            time
            for time in sorted(times - {timestamps.NEVER}, reverse=True)
            if not record.cut_at(time).is_dead
        )
        as_of_time = timestamps.to_datetime(as_of)
        return journey.model_copy(
            update={"as_of": as_of_time, "death_date": None, "observed_until": None}
        )


def _remove_new_fields(journey: Journey) -> Journey:
    """Remove the fields that the previous release rejects, so every server gets the same bodies."""
    journey = journey.model_copy(update={"set_aside": [], "observation_gaps": []}, deep=True)
    for visit in journey.visits:
        for entry in chain.from_iterable(getattr(visit, kind) for kind in ENTRY_KINDS):
            entry.comparator = entry.historical = None
    return journey


def _ensure_model_trained(real_journeys: list[Journey], work_directory: Path) -> Path:
    """Return the path of a paper-size `dk-exbehrt` bundle, running only the steps not yet done.

    The real patients supply its vocabulary, and synthetic ones supply enough outcomes to train on.
    """
    checkpoint_path, bundle_path = work_directory / "checkpoint", work_directory / "bundle"
    if not checkpoint_path.exists() and not bundle_path.exists():
        journeys = chain(real_journeys, open_source(SYNTHETIC_TRAINING_DATA))
        with TemporaryDirectory(dir=work_directory) as directory:
            data_path = Path(directory, "cohort.jsonl")
            lines = (f"{serialize_journey(journey)}\n" for journey in journeys)
            data_path.write_text("".join(lines), "utf-8")
            paths = (f"--data={data_path}", f"--out={checkpoint_path}")
            _run_module("training.finetune", *paths, *_TRAINING_ARGUMENTS)
    if not bundle_path.exists():
        _run_module("model_export", str(checkpoint_path), f"--out={bundle_path}")
    if not (marker_path := work_directory / "model-checked").exists():
        _run_module("benchmarks.serving.model_check", str(bundle_path))
        marker_path.touch()
    return bundle_path


def _run_module(module: str, *arguments: str) -> None:
    """Use a subprocess, so that training leaves no threads or memory behind during timed runs."""
    if subprocess.run([sys.executable, "-m", module, *arguments], check=False).returncode:
        sys.exit(f"{module} failed")
