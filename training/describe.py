"""Print a source's row counts, splits, outcome rates and code coverage, without training."""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from behrt.artifacts.artifact import Bundle
from behrt.cli import run_command
from behrt.schema.journey import ENTRY_KINDS, Journey
from behrt.sources.code_tables import read_site_maps
from behrt.sources.detection import open_source
from behrt.sources.parallel import map_partitions
from behrt.sources.source import Partition, RejectedRecord, Source
from behrt.tasks.splits import get_split
from behrt.timeline.timeline import PatientRecord
from behrt.tokenization.coverage import measure_coverage
from behrt.tokenization.tokenizer import Tokenizer
from training.data.cohort import Cohort
from training.data.opening import find_follow_up_problem
from training.data.outcomes import compute_horizon_labels
from training.data.preparation import prepare_training_data, select_trainable_tasks
from training.options import TrainingOptions, add_data_options

_MAX_PRINTED_ERRORS = 20
_COVERAGE_COLUMNS = {
    "known": "Known",
    "related": "Related",
    "unknown": "Unknown",
    "unused": "Unused",
    "unreadable_values": "Unreadable values",
}


class _ValidJourneySource(Source):
    """A source without its invalid records, which would otherwise stop the command."""

    def __init__(self, source: Source) -> None:
        super().__init__(source.name)
        self._source = source

    def iter_partitions(self) -> Iterator[Partition]:
        for partition in self._source.iter_partitions():
            yield partial(_iter_valid_journeys, partition)


def _iter_valid_journeys(partition: Partition, set_aside: Counter[str]) -> Iterator[Journey]:
    return (record for record in partition(set_aside) if isinstance(record, Journey))


def _list_errors(records: Iterator[Journey | RejectedRecord]) -> list[str]:
    return [
        f"{record.location}: {record.error}"
        for record in records
        if isinstance(record, RejectedRecord)
    ]


def _count_coverage(
    tokenizer: Tokenizer, held_out_only: bool, records: Iterator[Journey | RejectedRecord]
) -> Counter[tuple[str, str]]:
    """Count entries by kind and coverage field."""
    counts = Counter[tuple[str, str]]()
    for journey in records:
        if not isinstance(journey, Journey) or (held_out_only and get_split(journey) == "train"):
            continue
        timeline = PatientRecord(journey, tokenizer.catalog).full_timeline
        coverage_by_kind = measure_coverage(timeline, tokenizer).coverage
        for kind, coverage in coverage_by_kind.items():
            counts.update({(kind, field): count for field, count in dict(coverage).items()})
    return counts


def _print_row_counts(source: Source) -> Counter[str]:
    """Print the row counts and the invalid records, and return the counts of skipped rows."""
    set_aside, first_errors, error_count = Counter[str](), list[str](), 0
    for errors in map_partitions(source, _list_errors, "Checking", set_aside):
        first_errors = (first_errors + errors)[:_MAX_PRINTED_ERRORS]
        error_count += len(errors)
    print(*source.format_row_counts(set_aside), sep="\n")
    if error_count:
        heading = f"Not valid, so training would stop: {error_count:,} records"
        print(heading, *first_errors, sep="\n  ")
    return set_aside


def _print_tasks(cohort: Cohort, min_events: int) -> None:
    _, excluded_tasks = select_trainable_tasks(cohort, min_events)
    print(f"\n{'Task':32}{'Examples':>11}{'Events':>10}{'Rate':>8}{'Censored':>10}{'Patients':>10}")
    for task_index, (name, task) in enumerate(cohort.tasks.items()):
        split_labels = [
            compute_horizon_labels(task, examples.metadata.outcomes, task_index)
            for examples in cohort.examples.values()
        ]
        known_count = sum(labels.is_known.sum() for labels in split_labels)
        event_count = sum(labels.is_positive.sum() for labels in split_labels)
        censored_count = sum(labels.censored_count for labels in split_labels)
        patient_count = sum(labels.positive_patient_count for labels in split_labels)
        event_weight = sum(labels.weights @ labels.is_positive for labels in split_labels)
        rate = event_weight / max(sum(labels.weights.sum() for labels in split_labels), 1)
        note = "  too few: would be left out" if name in excluded_tasks else ""
        print(
            f"{name:32}{known_count:11,}{event_count:10,}{rate:8.1%}"
            f"{censored_count:10,}{patient_count:10,}{note}"
        )


def _print_coverage(source: Source, tokenizer: Tokenizer, held_out_only: bool) -> None:
    job = partial(_count_coverage, tokenizer, held_out_only)
    partition_counts = map_partitions(source, job, "Measuring coverage", Counter())
    counts = sum(partition_counts, Counter[tuple[str, str]]())
    headings = {name: f"{heading:>8}" for name, heading in _COVERAGE_COLUMNS.items()}
    print(f"{'Kind':14}{'Entries':>13}", *headings.values())
    for kind in ENTRY_KINDS:
        if total := counts[kind, "total"]:
            shares = (f"{counts[kind, name] / total:{len(headings[name])}.1%}" for name in headings)
            print(f"{kind:14}{total:13,}", *shares)


def main() -> None:
    parser = argparse.ArgumentParser("python -m training.describe", description=__doc__)
    add_data_options(parser, uses_labels=True)
    parser.add_argument("--model", type=Path, metavar="BUNDLE", help="report this model's coverage")
    arguments = vars(parser.parse_args())
    bundle = Bundle(bundle_path) if (bundle_path := arguments.pop("model")) else None
    options = TrainingOptions(out=Path(), **arguments)
    source = open_source(options.data, options.layout)

    set_aside = _print_row_counts(source)
    training_data = prepare_training_data(
        replace(options, follow_up=options.follow_up or "stated", teachers=False),
        _ValidJourneySource(source),
        base_checkpoint=None,
        finetuning=True,
        log=print,
    )
    cohort = training_data.cohort
    for reason, count in (cohort.set_aside - set_aside).items():
        print(f"Set aside: {count:,} {reason}")
    problem = find_follow_up_problem(training_data.statistics, cohort.tasks)
    if problem and not options.follow_up:
        print(f"Training will ask for --follow-up: {problem}")
    _print_tasks(cohort, options.min_events)
    tokenizer = cohort.tokenizer
    if bundle:
        catalog = bundle.tokenizer.catalog.with_site_maps(
            read_site_maps(options.code_map, options.unit_map)
        )
        tokenizer = Tokenizer(bundle.tokenizer.vocabulary, catalog, bundle.card.architecture)
    print(f"\nCoverage by {bundle.card.name}" if bundle else "\nCoverage of held-out patients")
    _print_coverage(source, tokenizer, held_out_only=not bundle)


if __name__ == "__main__":
    run_command(main)
