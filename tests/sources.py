"""Writing and reading of small on-disk sources."""

from collections import Counter
from typing import NamedTuple

from behrt.sources.detection import open_source
from behrt.sources.source import require_valid_journeys
from behrt.timeline.timeline import PatientRecord
from tests.journeys import load_demo_tokenizer
from tests.processes import ROOT

TABLES = ROOT / "docs" / "tables"


class SourceContents(NamedTuple):
    journeys: dict
    set_aside: Counter

    def build_record(self, patient_id):
        return PatientRecord(self.journeys[patient_id], load_demo_tokenizer().catalog)


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(
            "".join(line.lstrip(" ") for line in text.splitlines(True)), newline=""
        )
    return directory


def read_source(path):
    source, set_aside = open_source(str(path)), Counter()
    journeys = {
        journey.patient_id: journey
        for partition in source.iter_partitions()
        for journey in require_valid_journeys(partition(set_aside))
    }
    return SourceContents(journeys, set_aside + source.skipped_rows)
