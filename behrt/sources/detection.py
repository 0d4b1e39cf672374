"""Selection of the `Source` class for a `--data` argument."""

import re
from pathlib import Path

from behrt.errors import InputError
from behrt.sources import SUPPORTED_LAYOUTS
from behrt.sources.fhir.files import FhirSource
from behrt.sources.jsonl import JsonLinesSource
from behrt.sources.layout import read_layout
from behrt.sources.source import Source
from behrt.sources.synthetic import DEFAULT_PATIENT_COUNT, SyntheticSource
from behrt.sources.tabular.meds import MedsSource
from behrt.sources.tabular.mimic import MimicSource
from behrt.sources.tabular.omop import OmopSource
from behrt.sources.tabular.plain import PlainTableSource


def open_source(data: str, layout_file: Path | None = None) -> Source:
    if demo_match := re.fullmatch(r"demo(?::([1-9][0-9]*))?", data):
        return SyntheticSource(int(demo_match[1] or DEFAULT_PATIENT_COUNT))
    path = Path(data)
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    layout = read_layout(path, layout_file)
    for tabular_class in (PlainTableSource, MimicSource, OmopSource, MedsSource):
        if tabular_class.can_read(path, layout):
            return tabular_class(path, layout)
    if FhirSource.can_read(path):
        return FhirSource(path, layout)
    if JsonLinesSource.can_read(path):
        return JsonLinesSource(path)
    raise InputError(f"{path}: unsupported layout; --data accepts {SUPPORTED_LAYOUTS}")
