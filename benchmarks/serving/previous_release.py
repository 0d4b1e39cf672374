"""The previous release of the server, extracted from the git history."""

import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from behrt.schema.journey import Journey
from benchmarks.load import Risks, extract_risks, serialize_journey
from benchmarks.servers import REPOSITORY_ROOT, ServerCommand, run_server

PREVIOUS_RELEASE_COMMIT = "5fd9b76"


@contextmanager
def extract_release(commit: str) -> Iterator[Path]:
    """Yield a directory with the server's source at `commit`, which may be such a directory."""
    if Path(commit, "app").is_dir():
        yield Path(commit).resolve()
        return
    command = ["git", "archive", commit, "app", "behrt"]
    result = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, check=False)
    if result.returncode:
        sys.exit(f"git archive {commit} failed: {result.stderr.decode().strip()}")
    with TemporaryDirectory() as directory:
        with tarfile.open(fileobj=BytesIO(result.stdout)) as archive:
            archive.extractall(directory, filter="data")
        yield Path(directory)


def fetch_risks(
    command: ServerCommand, journey_sets: dict[str, list[Journey]]
) -> dict[str, list[Risks]]:
    """Score each journey over HTTP, the only interface that is the same in every release."""
    risks: dict[str, list[Risks]] = {name: [] for name in journey_sets}
    with run_server(command) as server, server.create_client() as client:
        for name, journeys in journey_sets.items():
            for journey in journeys:
                response = client.post("/predict", content=serialize_journey(journey))
                risks[name].append(extract_risks(response.raise_for_status().json()))
    return risks
