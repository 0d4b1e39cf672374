"""The models that the ExBEHRT and DK-BEHRT papers compare, as training options."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from behrt.errors import InputError
from behrt.schema.journey import Journey
from behrt.sources.code_tables import read_descriptions, read_site_maps
from behrt.sources.parallel import map_partitions
from behrt.sources.source import RejectedRecord, Source, require_valid_journeys
from behrt.system.atomic_write import write_output_file
from behrt.terminology.catalog import Catalog
from behrt.timeline.timeline import PatientRecord
from training.data import icd_catalog
from training.data.knowledge import embed_texts
from training.options import TrainingOptions

_RANDOM_VECTOR_WIDTH = 384


def build_model_options(
    options: TrainingOptions, source: Source, embeddings: list[str]
) -> dict[str, TrainingOptions]:
    """Return each model's options by display name. The ablations use the first of `embeddings`."""
    descriptions = _collect_descriptions(options, source)
    embedding_names = [Path(embedding).name for embedding in embeddings]
    if len({*embedding_names, "random"}) <= len(embedding_names):
        raise InputError("--embeddings: the names must be distinct, and 'random' is reserved")
    table_paths = {
        name: _ensure_vector_table(options, descriptions, name, embedding)
        for name, embedding in zip(embedding_names, embeddings, strict=True)
    }
    random_table_path = _ensure_vector_table(options, descriptions, "random", None)
    dk_behrt = replace(
        options, architecture="dk-behrt", language_model=table_paths[embedding_names[0]]
    )
    options_by_model = {
        "BEHRT": replace(options, architecture="behrt"),
        "Med-BERT": replace(options, architecture="med-bert"),
        "ExBEHRT": replace(options, architecture="exbehrt"),
        "ExBEHRT+P": replace(options, architecture="exbehrt", prolonged_stay=True),
        **{
            f"DK-BEHRT, {name}": replace(dk_behrt, language_model=path)
            for name, path in table_paths.items()
        },
        "RandEmb": replace(dk_behrt, language_model=random_table_path),
        "NoPretrain": replace(dk_behrt, pretrain_epochs=0),
        "NoEmbProj": replace(dk_behrt, projection=False),
        "dk-exbehrt": replace(dk_behrt, architecture="dk-exbehrt"),
    }
    directory = options.out / "checkpoints"
    return {
        name: replace(model_options, out=directory / name.lower().replace(", ", "-"))
        for name, model_options in options_by_model.items()
    }


def _ensure_vector_table(
    options: TrainingOptions, descriptions: dict[str, str], name: str, language_model: str | None
) -> str:
    """Return the path of a vector table, writing it if needed. None selects random vectors."""
    if language_model and Path(language_model).is_file():
        return language_model
    path = options.out / "vectors" / f"{name}.csv"
    if path.exists():
        return str(path)
    if language_model:
        vectors = embed_texts(list(descriptions.values()), language_model).tolist()
    else:
        rng = np.random.default_rng(options.seed)
        vectors = rng.normal(size=(len(descriptions), _RANDOM_VECTOR_WIDTH)).tolist()
    systems, _, codes = zip(*(key.partition(":") for key in descriptions), strict=True)
    cells = [" ".join(f"{value:.5g}" for value in vector) for vector in vectors]
    with write_output_file(path, options.data) as temporary_path:
        pl.DataFrame({"system": systems, "code": codes, "vector": cells}).write_csv(temporary_path)
    return str(path)


def _collect_descriptions(options: TrainingOptions, source: Source) -> dict[str, str]:
    """Describe only the source's diagnoses, since a large language model is slow on all of ICD."""
    catalog, icd_descriptions = icd_catalog.load_diagnosis_catalog()
    catalog = catalog.with_site_maps(read_site_maps(options.code_map, options.unit_map))
    available = (
        source.read_descriptions() | read_descriptions(options.descriptions) | icd_descriptions
    )
    job = partial(_collect_diagnosis_keys, catalog)
    source_keys = set[str]().union(*map_partitions(source, job, "Listing", Counter()))
    keys = {
        catalog.keys[row - 1] if (row := catalog.get_knowledge_row(key)) else key
        for key in source_keys
    }
    descriptions = {key: available[key] for key in sorted(keys) if available.get(key)}
    if len(descriptions) < 2:
        raise InputError(f"{source.name}: DK-BEHRT needs diagnoses that have descriptions")
    return descriptions


def _collect_diagnosis_keys(
    catalog: Catalog, records: Iterator[Journey | RejectedRecord]
) -> set[str]:
    return {
        key
        for journey in require_valid_journeys(records)
        for key in PatientRecord(journey, catalog).full_timeline.diagnosis_keys
    }
