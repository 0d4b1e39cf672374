"""The t-SNE map of a model's diagnoses by ICD chapter, as in figure 4 of the DK-BEHRT paper."""

from pathlib import Path

import numpy as np
import simple_icd_10_cm as icd10
import torch
from pydantic import BaseModel, Field
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors

from behrt.artifacts.artifact import Artifact
from behrt.artifacts.encoder_weights import load_encoder
from behrt.errors import InputError
from behrt.terminology.catalog import ICD10_GROUP
from training.analysis.scatter import render_scatter_plot
from training.reports.writing import write_report

_MIN_CODES, _MAX_CODES = 10, 3000


class CodeMapPanel(BaseModel):
    places: dict[str, tuple[float, float]] = Field(description="Each code's t-SNE coordinates.")
    same_chapter: float = Field(
        description="The fraction of codes whose nearest neighbor is in the same chapter."
    )


class CodeMap(BaseModel):
    """Field names are the keys of report.json."""

    model: str
    hierarchy: bool
    chapters: dict[str, str]
    by_chance: float = Field(description="The expected `same_chapter` of random embeddings.")
    panels: dict[str, CodeMapPanel]


@torch.inference_mode()
def write_code_map(artifact: Artifact, output_directory: Path) -> CodeMap:
    tokenizer, catalog = artifact.tokenizer, artifact.tokenizer.catalog
    roots = {key: catalog.get_lineage(key)[-1] for key in tokenizer.code_ids["diagnoses"]}
    keys = [
        key
        for key in catalog.select_leaf_codes(roots)
        if not key.startswith(ICD10_GROUP) and roots[key].startswith(ICD10_GROUP)
    ][:_MAX_CODES]
    if len(keys) < _MIN_CODES:
        raise InputError(
            f"{artifact.directory} has fewer than {_MIN_CODES} ICD diagnoses in its vocabulary"
        )
    chapter_numbers, chapter_indices = np.unique(
        [int(roots[key].partition(":")[2]) for key in keys], return_inverse=True
    )
    chapters = [str(number) for number in chapter_numbers]
    tokens, knowledge_rows = np.transpose([tokenizer.lookup_diagnosis(key) for key in keys])
    learned_embeddings = load_encoder(artifact).embed_tokens(torch.tensor(tokens)).numpy()
    embedding_spaces = {"Learned embeddings": learned_embeddings}
    if artifact.knowledge is not None:
        projected_vectors = artifact.knowledge[knowledge_rows].astype(np.float32)
        embedding_spaces["Descriptions, projected"] = projected_vectors

    panels, plots = {}, {}
    for name, vectors in embedding_spaces.items():
        tsne = TSNE(perplexity=min(30, len(keys) / 4), metric="cosine", random_state=0)
        coordinates = tsne.fit_transform(vectors).astype(float).round(2)
        neighbor_index = NearestNeighbors(n_neighbors=1, metric="cosine").fit(vectors)
        neighbors = neighbor_index.kneighbors(return_distance=False)[:, 0]
        panels[name] = CodeMapPanel(
            places=dict(zip(keys, coordinates.tolist(), strict=True)),
            same_chapter=np.mean(chapter_indices[neighbors] == chapter_indices),
        )
        plots[name] = render_scatter_plot(coordinates, chapter_indices, chapters)
    report = CodeMap(
        model=f"{artifact.card.name} {artifact.version}",
        hierarchy=tokenizer.architecture.hierarchy,
        chapters={chapter: icd10.get_description(chapter) for chapter in chapters},
        by_chance=np.square(np.bincount(chapter_indices) / len(keys)).sum(),
        panels=panels,
    )
    write_report("codes", output_directory, str(artifact.directory), report, plots=plots)
    return report
