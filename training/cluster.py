"""Cluster a population's patients by their representations in a bundle, and write report.html."""

import argparse
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from behrt.artifacts.artifact import Bundle
from behrt.cli import run_command
from behrt.errors import FieldError
from behrt.sources.code_tables import read_site_maps
from behrt.sources.detection import open_source
from behrt.system.console import log_info
from behrt.tasks.definitions import CodePatterns
from training.options import add_evaluation_options, make_number_parser


def parse_code_patterns(codes: list[str]) -> CodePatterns:
    try:
        # Validated as a mapping, so that an error's path starts with the option's name.
        return TypeAdapter(dict[str, CodePatterns]).validate_python({"codes": codes})["codes"]
    except ValidationError as error:
        raise FieldError.from_validation_error(error) from None


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.cluster", description=__doc__)
    add_evaluation_options(parser, uses_splits=False)
    parser.add_argument("--out", required=True, type=Path, metavar="DIR")
    parser.add_argument(
        "--codes", nargs="+", default=[], metavar="CODE", help="such as C00-C96; default: any"
    )
    parser.add_argument(
        "--most",
        dest="max_patients",
        type=make_number_parser(int, 1),
        default=20_000,
        metavar="N",
        help="maximum number of patients; default: 20000",
    )
    options = parser.parse_args()
    codes = parse_code_patterns(options.codes)
    from training.analysis.patient_map import write_patient_map
    from training.analysis.population import PopulationSelector
    from training.data.opening import open_cohort
    from training.reports.writing import check_report_directory

    check_report_directory(options.out)
    source, bundle = open_source(options.data, options.layout), Bundle(options.model)
    # Clustering includes training patients by design, so no `fitted_model` is passed.
    cohort = open_cohort(
        source,
        bundle.tokenizer.catalog,
        bundle.card.stay_gap_minutes,
        site_maps=read_site_maps(options.code_map, options.unit_map),
        follow_up=options.follow_up,
    )
    follow_up = cohort.resolve_follow_up(bundle.tasks)
    selector = PopulationSelector(
        bundle.tokenizer, cohort.holdout, bundle.tasks, follow_up.rule, codes
    )
    patients = selector.select_patients(source, options.max_patients)
    report = write_patient_map(patients, bundle, list(codes), options.out, options.data)
    log_info(
        f"Wrote {options.out / 'report.html'}: "
        f"{len(report.clusters)} clusters of {report.patients:,} patients"
    )


if __name__ == "__main__":
    run_command(main)
