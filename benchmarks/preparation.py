"""Measure the time and memory to convert plain Parquet tables to training examples.

This covers everything that fine-tuning does before its first step. The tables repeat up to 20,000
synthetic patients under new ids, and their rows are shuffled.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from msgspec.structs import asdict

from behrt.schema.journey import ENTRY_KINDS
from behrt.sources.detection import open_source
from behrt.sources.synthetic import SyntheticSource
from benchmarks.memory import sample_rss_until_exit
from training.data.preparation import prepare_training_data
from training.options import TrainingOptions

_MAX_DISTINCT_PATIENTS = 20_000
_FOLLOW_UP_DAYS = (60, 470)


def build_tables(source: SyntheticSource) -> dict[str, pl.DataFrame]:
    patients, visits, events = [], [], []
    for journey in source:
        patient_key, follow_up = {"patient_id": journey.patient_id}, journey.observed_until
        demographics = journey.model_dump(include={"sex", "birth_date", "death_date"})
        patients.append(
            patient_key | demographics | {"observed_until": follow_up and follow_up.visits}
        )
        for visit_index, visit in enumerate(journey.visits):
            visit_key = patient_key | {"visit_id": str(visit_index)}
            visits.append(visit_key | visit.model_dump(exclude=set[str](ENTRY_KINDS)))
            events += [
                visit_key | {"kind": kind} | asdict(entry)
                for kind in ENTRY_KINDS
                for entry in getattr(visit, kind)
            ]
    tables = {"patients": patients, "visits": visits, "events": events}
    return {name: pl.DataFrame(rows, infer_schema_length=None) for name, rows in tables.items()}


def write_copies(tables: dict[str, pl.DataFrame], copy_count: int, directory: Path) -> None:
    unique_id = pl.format("{}-{}", "patient_id", "copy")
    copy_indices = pl.DataFrame({"copy": range(copy_count)})
    for name, table in tables.items():
        (directory / name).mkdir(parents=True)
        shuffled_table = table.sample(fraction=1, shuffle=True, seed=0)
        for index, chunk in enumerate(shuffled_table.iter_slices(20_000)):
            copies = chunk.join(copy_indices, how="cross").with_columns(patient_id=unique_id)
            copies.drop("copy").write_parquet(directory / name / f"{index}.parquet")


def prepare_examples(data: str) -> None:
    options = TrainingOptions(data, Path())
    cohort = prepare_training_data(options, open_source(data), None, finetuning=True).cohort
    print(f"Examples: {sum(map(len, cohort.examples.values())):,}")


def measure_preparation(directory: Path) -> tuple[float, float]:
    """Return the seconds, and the peak resident gigabytes of the process and its workers."""
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", __spec__.name, "--prepare", directory])
    rss_megabytes = sample_rss_until_exit(process, 0.25)
    if process.returncode:
        sys.exit(f"Preparation failed with exit status {process.returncode}")
    return time.perf_counter() - start_time, max(rss_megabytes) / 1000


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.preparation", description=__doc__)
    parser.add_argument("--patients", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--prepare", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.prepare:
        prepare_examples(arguments.prepare)
        return
    distinct_count = min(_MAX_DISTINCT_PATIENTS, *arguments.patients)
    tables = build_tables(SyntheticSource(distinct_count, days=_FOLLOW_UP_DAYS))
    for patient_count in arguments.patients:
        copy_count = patient_count // distinct_count
        with tempfile.TemporaryDirectory() as directory:
            write_copies(tables, copy_count, Path(directory))
            seconds, peak_gigabytes = measure_preparation(Path(directory))
        print(
            f"{copy_count * distinct_count:,} patients, "
            f"{copy_count * len(tables['events']):,} events: "
            f"{seconds:.0f} s, {peak_gigabytes:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
