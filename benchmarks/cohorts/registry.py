"""The labeled cohorts, by name."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import orjson

from behrt.system.atomic_write import write_output_file
from benchmarks.cohorts import diabetes, nafld, nhds, physionet_2012, physionet_2019

COHORTS: dict[str, tuple[str, Callable[[Path], Iterator[dict[str, Any]]]]] = {
    "diabetes": ("diabetes-130", diabetes.read_journeys),
    "nhds": ("nhds-2010", nhds.read_journeys),
    "physionet-2012": ("physionet-2012", physionet_2012.read_journeys),
    "physionet-2019": ("physionet-2019", physionet_2019.read_journeys),
    "nafld": ("nafld", nafld.read_journeys),
}
"""Each cohort's subdirectory of the data directory, and its reader."""


def read_cohort(
    name: str, data_directory: Path, max_patients: int | None = None
) -> Iterator[dict[str, Any]]:
    subdirectory, read_journeys = COHORTS[name]
    return islice(read_journeys(data_directory / subdirectory), max_patients)


def write_journeys(
    documents: Iterable[dict[str, Any]], output_path: Path, data_directory: Path
) -> None:
    """Write JSON Lines atomically. `output_path` must be outside `data_directory`."""
    with (
        write_output_file(output_path, str(data_directory)) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        file.writelines(orjson.dumps(document) + b"\n" for document in documents)
