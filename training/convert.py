"""Convert any source to JSON Lines journeys, the input format of training and of /predict."""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from behrt.cli import add_source_options, list_input_paths, run_command
from behrt.errors import InputError
from behrt.schema.journey import Journey
from behrt.sources.detection import open_source
from behrt.sources.parallel import map_partitions
from behrt.sources.source import RejectedRecord, require_valid_journeys
from behrt.system.atomic_write import write_output_file
from behrt.system.console import log_info


def serialize_journeys(records: Iterator[Journey | RejectedRecord]) -> bytes:
    lines = (
        journey.model_dump_json(exclude_defaults=True) + "\n"
        for journey in require_valid_journeys(records)
    )
    return "".join(lines).encode()


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.convert", description=__doc__)
    add_source_options(parser)
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.jsonl")
    options = parser.parse_args()
    if options.out.suffix.lower() != ".jsonl":
        raise InputError(f"{options.out}: --out should end in .jsonl")
    source, set_aside = open_source(options.data, options.layout), Counter[str]()
    with (
        write_output_file(options.out, *list_input_paths(options)) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        file.writelines(map_partitions(source, serialize_journeys, "Converting", set_aside))
    log_info(*source.format_row_counts(set_aside), f"Wrote {options.out}")


if __name__ == "__main__":
    run_command(main)
