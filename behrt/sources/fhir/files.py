"""The FHIR R4 file source, which groups the resources of any files by patient."""

import pickle
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Set
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from behrt.errors import FieldError, InputError
from behrt.schema.journey import Journey
from behrt.sources.fhir.bundles import BundleEntry
from behrt.sources.fhir.chart import (
    ChartContext,
    InvalidResourceError,
    PatientChart,
    parse_entry,
    read_definitions,
    read_merges,
)
from behrt.sources.fhir.elements import UnknownModifierError
from behrt.sources.fhir.events import Condition
from behrt.sources.fhir.export import ExportReader, has_resources, iter_json_files
from behrt.sources.fhir.resources import DEFINITION_TYPES, RESOURCE_MODELS
from behrt.sources.layout import Layout
from behrt.sources.source import Partition, RejectedRecord, Source
from behrt.system.temporary_files import create_temporary_directory
from behrt.terminology.codes import make_code_key

_PARTITION_BYTES, _MAX_PARTITIONS, _GZIP_RATIO = 2**24, 200, 12
_MIN_PATIENTS_PER_DISPLAY = 11
"""A display may be free text about one patient, and descriptions are stored in a bundle."""


class FhirSource(Source):
    def __init__(self, path: Path, layout: Layout | None = None) -> None:
        super().__init__(str(path))
        self.path, self._layout = path, layout or Layout()
        self._temporary_directory = create_temporary_directory()
        self._patients_by_display: dict[tuple[str, str], set[str | None]] = defaultdict(set)

    @staticmethod
    def can_read(path: Path) -> bool:
        return any(map(has_resources, iter_json_files(path)))

    def iter_partitions(self) -> Iterator[Partition]:
        return iter(self._partitions)

    def read_descriptions(self) -> dict[str, str]:
        return {
            key: text
            for (key, text), patients in sorted(self._patients_by_display.items())
            if len(patients) >= _MIN_PATIENTS_PER_DISPLAY
        }

    @cached_property
    def _partitions(self) -> list[Partition]:
        reader = ExportReader(self.path)
        if reader.other_files:
            self.skipped_rows["JSON files with no resource in them"] = len(reader.other_files)
        estimated_bytes = sum(
            file.stat().st_size * (_GZIP_RATIO if file.suffix.lower() == ".gz" else 1)
            for file in reader.resource_files
        )
        paths = [
            Path(self._temporary_directory.name, str(index))
            for index in range(min(_MAX_PARTITIONS, 1 + estimated_bytes // _PARTITION_BYTES))
        ]
        try:
            definition_entries, patient_entries = self._write_shards(reader, paths)
            definitions = read_definitions(definition_entries, reader.deletions)
            merges = read_merges(patient_entries)
        except InvalidResourceError as error:
            raise InputError(f"{error.origin}: {error.cause}") from None
        self.row_counts.update(reader.row_counts)
        reader.check_completeness({*merges})
        _copy_merged_entries(paths, merges)

        context = ChartContext(definitions, reader.deletions, self._layout)
        suppressed_keys = {merges.get(key, key) for key in reader.suppressed_patient_keys}
        partitions: list[Partition] = [
            partial(_read_partition, path, context, {*merges}, suppressed_keys) for path in paths
        ]
        if reader.rejected_files:
            partitions.insert(0, partial(_iter_rejected_records, reader.rejected_files))
        return partitions

    def _write_shards(
        self, reader: ExportReader, paths: list[Path]
    ) -> tuple[list[BundleEntry], list[BundleEntry]]:
        """Shard the resources by patient. Return the definitions, and the Patients' links."""
        definition_entries, patient_entries = [], []
        with ExitStack() as stack:
            shards = [stack.enter_context(path.open("wb")) for path in paths]
            for entry in reader.iter_entries():
                if entry.type not in RESOURCE_MODELS:
                    self.skipped_rows["resources of a type that is not read"] += 1
                    continue
                patient_key = entry.patient
                entry = entry._replace(urls=_select_referenced_urls(entry))
                if entry.type in DEFINITION_TYPES:
                    definition_entries.append(entry)
                elif patient_key:
                    self._record_display(entry)
                    pickle.dump((patient_key, entry), shards[_hash_key(patient_key) % len(shards)])
                    if entry.type == "Patient":
                        patient_entries.append(_select_link_members(entry))
                else:
                    parse_entry(entry)  # Rejects a misspelled `subject`.
                    self.skipped_rows["resources of no known patient"] += 1
        return definition_entries, patient_entries

    def _record_display(self, entry: BundleEntry) -> None:
        if entry.type != "Condition":
            return
        try:
            condition = entry.parse_resource()
        except (FieldError, UnknownModifierError):
            return  # `PatientChart` reports the problem.
        assert isinstance(condition, Condition)
        for coding in condition.code.select_codings():
            if coding.code and coding.display:
                key = make_code_key("diagnoses", coding.system, coding.code)
                patient_keys = self._patients_by_display[key, coding.display]
                if len(patient_keys) < _MIN_PATIENTS_PER_DISPLAY:
                    patient_keys.add(entry.patient)


def _hash_key(patient_key: str) -> int:
    return zlib.crc32(patient_key.encode())


def _select_link_members(entry: BundleEntry) -> BundleEntry:
    """Keep only what `read_merges` needs, since every Patient is held in memory."""
    resource, names = entry.resource, ("resourceType", "id", "meta", "link")
    return entry._replace(resource={name: resource[name] for name in names if name in resource})


def _select_referenced_urls(entry: BundleEntry) -> dict[str, str]:
    def iter_references(node: Any) -> Iterator[Any]:
        if isinstance(node, dict):
            yield node.get("reference")
        for child in node.values() if isinstance(node, dict) else node:
            if isinstance(child, dict | list):
                yield from iter_references(child)

    urls = iter_references(entry.resource) if entry.urls else ()
    return {url: entry.urls[url] for url in urls if isinstance(url, str) and url in entry.urls}


def _iter_shard(path: Path) -> Iterator[tuple[str, BundleEntry]]:
    with path.open("rb") as shard:
        while shard.peek(1):
            yield pickle.load(shard)


def _copy_merged_entries(paths: list[Path], merges: Mapping[str, str]) -> None:
    """Append each replaced Patient's resources to the shard of the surviving Patient."""
    for path in sorted({paths[_hash_key(key) % len(paths)] for key in merges}):
        moved_entries = [(merges[key], entry) for key, entry in _iter_shard(path) if key in merges]
        for key, entry in moved_entries:
            with paths[_hash_key(key) % len(paths)].open("ab") as shard:
                pickle.dump((key, entry), shard)


def _iter_rejected_records(
    records: list[RejectedRecord], _: Counter[str]
) -> Iterator[RejectedRecord]:
    return iter(records)


def _read_partition(
    path: Path,
    context: ChartContext,
    replaced_keys: Set[str],
    suppressed_keys: Set[str],
    set_aside: Counter[str],
) -> Iterator[Journey | RejectedRecord]:
    entries_by_patient = defaultdict(list)
    for key, entry in _iter_shard(path):
        if key not in replaced_keys:
            entries_by_patient[key].append(entry)
    for key, entries in sorted(entries_by_patient.items()):
        try:
            chart = PatientChart(key, entries, context, key in suppressed_keys)
        except InvalidResourceError as error:
            yield RejectedRecord(error.origin, error.cause, key.removeprefix("Patient/"))
            continue
        if record := chart.build_journey(set_aside):
            yield record
