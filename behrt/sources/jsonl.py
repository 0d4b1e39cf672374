"""The JSON Lines source: one journey per line."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from behrt.errors import InputError
from behrt.schema.journey import Journey
from behrt.schema.parsing import decode_journey, validate_journey
from behrt.sources.source import Partition, RejectedRecord, Source
from behrt.system.text_files import get_format_suffix, read_lines

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_PARTITION_CHARACTERS = 2**21


class JsonLinesSource(Source):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path

    @staticmethod
    def can_read(path: Path) -> bool:
        return path.is_file() and get_format_suffix(path) in JSON_SUFFIXES

    def iter_partitions(self) -> Iterator[Partition]:
        lines, character_count, journey_count = [], 0, 0
        for line_number, line in enumerate(read_lines(self.path), start=1):
            if not journey_count and line.strip() in ("[", "{"):
                raise InputError(f"{self.path}: not JSON Lines; put each whole journey on one line")
            if line.strip():
                lines.append((line_number, line))
                character_count, journey_count = character_count + len(line), journey_count + 1
            if character_count >= _PARTITION_CHARACTERS:
                yield partial(_read_partition, self.path, lines)
                lines, character_count = [], 0
        self.row_counts[self.path.name] = journey_count
        if lines:
            yield partial(_read_partition, self.path, lines)


def _read_partition(
    path: Path, lines: list[tuple[int, str]], _: Counter[str]
) -> Iterator[Journey | RejectedRecord]:
    for line_number, line in lines:
        document = None
        try:
            document = decode_journey(line.encode())
            yield validate_journey(document)
        except InputError as error:
            raw_patient_id = document.get("patient_id") if isinstance(document, dict) else None
            patient_id = str(raw_patient_id) if isinstance(raw_patient_id, str | int) else None
            yield RejectedRecord(f"{path}, line {line_number}", error, patient_id)
