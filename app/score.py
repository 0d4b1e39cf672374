"""Score every journey of a source into one file. An invalid record produces an error row."""

import argparse
from datetime import UTC, datetime
from pathlib import Path
from typing import get_args

from app import DEMO_BUNDLE_PATH
from app.bulk.output import OUTPUT_SUFFIXES, RowWriter
from app.bulk.pipeline import PartitionScorer, score_source
from behrt.artifacts.artifact import Bundle
from behrt.cli import add_site_map_options, add_source_options, list_input_paths, run_command
from behrt.errors import InputError
from behrt.explain.options import parse_explanation_options
from behrt.inference.precisions import PRECISION_HELP, Precision
from behrt.inference.session import Device
from behrt.schema.journey import parse_as_of
from behrt.sources.code_tables import read_site_maps
from behrt.sources.detection import open_source
from behrt.system.atomic_write import write_output_file
from behrt.system.console import log_info


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m app.score", description=__doc__)
    model_group = parser.add_mutually_exclusive_group(required=True)
    model_group.add_argument("--model", type=Path, metavar="BUNDLE")
    model_group.add_argument("--demo", dest="model", action="store_const", const=DEMO_BUNDLE_PATH)
    add_source_options(parser)
    parser.add_argument(
        "--out", required=True, type=Path, metavar="FILE", help=", ".join(OUTPUT_SUFFIXES)
    )
    parser.add_argument(
        "--at",
        choices=("admission", "discharge"),
        help="write one row per stay; default: one row per journey",
    )
    parser.add_argument(
        "--as-of",
        type=parse_as_of,
        metavar="TIME",
        help="or now; default: the journey's as_of, or its latest time if no stay is open",
    )
    parser.add_argument(
        "--explain", nargs="+", default=[], metavar="TASK", help="or all; much slower than scoring"
    )
    add_site_map_options(parser)
    parser.add_argument(
        "--stay-gap-minutes", type=float, metavar="N", help="default: as in training"
    )
    parser.add_argument("--device", choices=get_args(Device), default="auto")
    parser.add_argument(
        "--precision", choices=get_args(Precision), default="auto", help=PRECISION_HELP
    )
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    suffix = arguments.out.suffix.lower()
    if suffix not in OUTPUT_SUFFIXES:
        raise InputError(f"{arguments.out}: --out must end in {', '.join(OUTPUT_SUFFIXES)}")

    bundle = Bundle(arguments.model)
    source = open_source(arguments.data, arguments.layout)
    explanation_options = parse_explanation_options(arguments.explain, False, bundle.tasks)
    explained_tasks = explanation_options.tasks if explanation_options else ()
    partition_scorer = PartitionScorer(
        bundle=bundle,
        device=arguments.device,
        precision=arguments.precision,
        stay_gap_minutes=arguments.stay_gap_minutes,
        site_maps=read_site_maps(arguments.code_map, arguments.unit_map),
        stay_event=arguments.at,
        as_of=arguments.as_of,
        start_time=datetime.now(UTC),
        explanation_options=explanation_options,
        writer=RowWriter(bundle.tasks, explained_tasks, suffix),
    )
    with write_output_file(arguments.out, *list_input_paths(arguments)) as temporary_path:
        summary, set_aside = score_source(source, partition_scorer, temporary_path)
        log_info(*source.format_row_counts(set_aside))
        if summary.has_only_errors and arguments.out.exists():
            raise InputError(
                f"every row failed, so {arguments.out} is unchanged; "
                f"the first error is {summary.first_error}"
            )
    log_info(
        f"Wrote {arguments.out}: {summary.prediction_count:,} answers and "
        f"{summary.error_count:,} error rows; {summary.withheld_score_count:,} scores withheld "
        f"in {summary.withheld_row_count:,} answers"
    )
    if summary.has_only_errors:
        raise InputError(f"every row failed; the first error is {summary.first_error}")


if __name__ == "__main__":
    run_command(main)
