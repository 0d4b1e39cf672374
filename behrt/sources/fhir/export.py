"""One pass over the files of an export: Bundles and bulk NDJSON, optionally gzipped."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from behrt.errors import FieldError, InputError
from behrt.schema.parsing import load_json
from behrt.sources.fhir.bundles import BundleEntry, read_bundle
from behrt.sources.fhir.completeness import (
    Page,
    check_manifests,
    check_pages,
    check_subjects,
    summarize_page,
)
from behrt.sources.fhir.resources import DEFINITION_TYPES, RESOURCE_MODELS
from behrt.sources.jsonl import JSON_SUFFIXES
from behrt.sources.source import RejectedRecord
from behrt.system.text_files import get_format_suffix, read_lines

_PATIENT_RESOURCE = re.compile(r'"resourceType"\s*:\s*"Patient"')


class ExportReader:
    """The attributes that describe the contents are complete once `iter_entries` is exhausted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.resource_files: list[Path] = []
        self.other_files: list[Path] = []
        for file in iter_json_files(path):
            (self.resource_files if has_resources(file) else self.other_files).append(file)
        self.row_counts = Counter[str]()
        self.deletions: dict[str, int | None] = {}
        self.suppressed_patient_keys = set[str]()
        self.rejected_files: list[RejectedRecord] = []
        self._pages: list[Page] = []
        self._subject_counts: dict[str, Counter[str | None]] = defaultdict(Counter)
        self._has_one_file_per_patient = True

    def iter_entries(self) -> Iterator[BundleEntry]:
        for file in self.resource_files:
            is_ndjson = get_format_suffix(file) != ".json"
            for entry in self._read_ndjson(file) if is_ndjson else self._read_json(file):
                self.row_counts[entry.type] += 1
                if entry.type in RESOURCE_MODELS and entry.type not in DEFINITION_TYPES:
                    self._subject_counts[entry.type][entry.patient] += 1
                yield entry

    def check_completeness(self, merged_keys: set[str]) -> None:
        """Raise `InputError` if resources are missing that could be any patient's."""
        if self.rejected_files and not self._has_one_file_per_patient:
            raise InputError(f"{self.rejected_files[0].location}: {self.rejected_files[0].error}")
        check_pages(self._pages)
        manifests = {}
        for file in self.other_files:
            if get_format_suffix(file) == ".json":
                with suppress(FieldError):
                    manifests[file] = load_json("".join(read_lines(file)).encode())
        check_manifests(manifests, self.row_counts)
        patient_keys = {*self._subject_counts["Patient"], *merged_keys} - {None}
        check_subjects(str(self._path), self._subject_counts, patient_keys)

    def _read_ndjson(self, file: Path) -> Iterator[BundleEntry]:
        self._has_one_file_per_patient = False
        for line_number, line in enumerate(read_lines(file), start=1):
            if line.strip():
                location = f"{file}, line {line_number}"
                try:
                    yield from self._read_document(load_json(line.encode()), location)
                except FieldError as error:
                    raise InputError(f"{location}: {error}") from None

    def _read_json(self, file: Path) -> list[BundleEntry]:
        text = "".join(read_lines(file))
        if not _PATIENT_RESOURCE.search(text) and '"subject"' in text:
            self._has_one_file_per_patient = False
        try:
            return self._read_document(load_json(text.encode()), str(file))
        except FieldError as error:
            # Where each file is one patient's record, an invalid file affects only that patient.
            self._has_one_file_per_patient &= len(_PATIENT_RESOURCE.findall(text)) == 1
            self.rejected_files.append(RejectedRecord(str(file), error))
            return []

    def _read_document(self, document: Any, location: str) -> list[BundleEntry]:
        contents = read_bundle(
            document, lambda index: location if index is None else f"{location}, entry[{index}]"
        )
        self.deletions |= contents.deletions
        if document["resourceType"] == "Bundle":
            self._pages.append(summarize_page(location, document, contents))
        if contents.is_suppressed:
            patient_keys = {entry.patient for entry in contents.entries if entry.patient}
            if not patient_keys:
                raise InputError(
                    f"{location}: an OperationOutcome reports suppressed resources, and names no "
                    "patient; export with access to the whole record"
                )
            self.suppressed_patient_keys |= patient_keys
        return contents.entries


def iter_json_files(path: Path) -> Iterator[Path]:
    for file in sorted(path.rglob("*")) if path.is_dir() else (path,):
        is_json = get_format_suffix(file) in JSON_SUFFIXES
        if is_json and file.is_file() and not file.name.startswith("."):
            yield file


def has_resources(file: Path) -> bool:
    """Return False for the manifest and the log of a bulk export."""
    lines = islice(read_lines(file), 5000)
    return any('"resourceType"' in line and '"exportId"' not in line for line in lines)
