"""Generate load with `wrk`, and check every response against the expected risks."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from behrt.schema.journey import Journey
from behrt.schema.prediction import Prediction
from benchmarks.servers import ServerProcess

_SCRIPT_PATH = Path(__file__).with_name("load.lua")

type Risks = dict[str, float | None]
"""The probability of each task, or None if the task is not scored."""


class LoadResult(NamedTuple):
    per_second: float
    """Counts only correct responses."""
    p50_ms: float
    p99_ms: float
    refused_per_second: float
    """Counts responses with status 429."""
    failed: float
    """The number of incorrect responses, other statuses and socket errors."""


def serialize_journey(journey: Journey) -> str:
    return journey.model_dump_json(exclude_defaults=True)


def extract_risks(prediction: Prediction) -> Risks:
    return {
        task: score["probability"] if score["status"] == "ok" else None
        for task, score in prediction["scores"].items()
    }


def write_requests(path: Path, journeys: Iterable[Journey], expected: Iterable[Risks]) -> Path:
    """Write the input of `load.lua`. `expected` holds the risks of each of `journeys`."""
    with path.open("w", encoding="utf-8") as file:
        for journey, risks in zip(journeys, expected, strict=True):
            pairs = " ".join(f"{task}={risk}" for task, risk in risks.items())
            file.write(f"{journey.patient_id}\t{pairs}\t{serialize_journey(journey)}\n")
    return path


def run_load(
    server: ServerProcess,
    requests_path: Path,
    seconds: int,
    connection_count: int,
    delay_ms: float = 0,
) -> LoadResult:
    """`delay_ms` is a connection's mean delay between a response and its next request."""
    command = [
        *("wrk", "-t1", f"-c{connection_count}", f"-d{seconds}", "--timeout=30"),
        *(f"-s{_SCRIPT_PATH}", f"{server.base_url}/predict"),
        *("--", str(requests_path), str(delay_ms)),
    ]
    output = subprocess.run(command, capture_output=True, check=True).stdout
    totals = json.loads(output.splitlines()[-1])
    return LoadResult(
        per_second=totals["correct"] / totals["seconds"],
        p50_ms=totals["p50_ms"],
        p99_ms=totals["p99_ms"],
        refused_per_second=totals["refused"] / totals["seconds"],
        failed=totals["failed"],
    )
