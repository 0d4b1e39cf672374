"""A shortcut from journeys to the data that training would start from."""

from pathlib import Path

from behrt.sources.detection import open_source
from tests.journeys import write_jsonl
from training.data.preparation import prepare_training_data
from training.options import TrainingOptions


def prepare_path(path, base_checkpoint=None, **options):
    training_options = TrainingOptions(str(path), Path(), **{"teachers": False, **options})
    return prepare_training_data(training_options, open_source(str(path)), base_checkpoint, True)


def prepare_documents(documents, directory, **options):
    return prepare_path(write_jsonl(directory / "data.jsonl", documents), **options)
