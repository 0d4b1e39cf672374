"""Patient clusters and risk subgroups by UMAP and HDBSCAN, as in section 4.3 of ExBEHRT."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from sklearn.cluster import HDBSCAN
from umap.umap_ import UMAP

from behrt.artifacts.artifact import Artifact
from behrt.errors import InputError
from behrt.modeling.hazards import FloatArray
from training.analysis.population import SelectedPatient, embed_patients
from training.analysis.scatter import render_scatter_plot
from training.data.array_table import IndexArray
from training.data.outcomes import OutcomeTable, compute_horizon_labels
from training.data.vocabulary import MIN_CELL_SIZE
from training.reports.suppression import is_small_group
from training.reports.writing import write_report

_MIN_CLUSTER_SIZE = 25
_TOP_DIAGNOSIS_COUNT = 5


class DiagnosisShare(BaseModel):
    code: str
    description: str
    share: float


class Cluster(BaseModel):
    name: str
    size: int
    condition: DiagnosisShare | None = Field(
        description="The most frequent category that matches the population's codes."
    )
    purity: float | None = Field(
        description="The fraction of all patients with `condition` who are in this cluster."
    )
    top_diagnoses: list[DiagnosisShare]
    mean_age: float
    mean_bmi: float | None
    outcomes: dict[str, float] = Field(description="Rates at each task's horizon.")
    subgroups: list["Cluster"] = []


class PatientMap(BaseModel):
    """Field names are the keys of report.json."""

    model: str
    demo: bool
    codes: list[str]
    patients: int
    unclustered: int | None = Field(description="Null if it is a small group.")
    clusters: list[Cluster]


def write_patient_map(
    patients: list[SelectedPatient],
    artifact: Artifact,
    codes: list[str],
    output_directory: Path,
    input_path: str,
) -> PatientMap:
    if len(patients) < 2 * _MIN_CLUSTER_SIZE:
        raise InputError(
            f"{input_path}: clustering needs at least {2 * _MIN_CLUSTER_SIZE} patients in the "
            "population"
        )
    embeddings = embed_patients(patients, artifact)
    coordinates, labels = _cluster_embeddings(embeddings.diagnosis, min_cluster_fraction=0.02)
    summarizer, clusters, subgroup_plots = _ClusterSummarizer(patients, artifact), [], {}
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)
        cluster = summarizer.summarize_cluster(str(label + 1), rows)
        clusters.append(cluster)
        if len(rows) < 4 * _MIN_CLUSTER_SIZE:
            continue
        subgroup_coordinates, subgroup_labels = _cluster_embeddings(
            embeddings.risk[rows], min_cluster_fraction=0.1
        )
        names = [f"{cluster.name}.{index + 1}" for index in range(subgroup_labels.max() + 1)]
        cluster.subgroups = [
            summarizer.summarize_cluster(name, rows[subgroup_labels == index])
            for index, name in enumerate(names)
        ]
        if names:
            subgroup_plots[cluster.name] = render_scatter_plot(
                subgroup_coordinates, subgroup_labels, names, height=3
            )
    captions = [
        f"{cluster.name}: {cluster.condition.code}" if cluster.condition else cluster.name
        for cluster in clusters
    ]
    unclustered_count = int((labels < 0).sum())
    report = PatientMap(
        model=f"{artifact.card.name} {artifact.version}",
        demo=artifact.card.demo,
        codes=codes,
        patients=len(patients),
        unclustered=None if is_small_group(unclustered_count) else unclustered_count,
        clusters=clusters,
    )
    write_report(
        "patients",
        output_directory,
        input_path,
        report,
        population_plot=render_scatter_plot(coordinates, labels, captions),
        subgroup_plots=subgroup_plots,
    )
    return report


def _cluster_embeddings(
    embeddings: NDArray[np.float32], min_cluster_fraction: float
) -> tuple[FloatArray, IndexArray]:
    """Return 2D coordinates, and cluster labels in descending order of size, with -1 for noise."""
    umap = UMAP(
        n_neighbors=30,
        min_dist=0,
        metric="cosine",
        init="pca",
        random_state=0,
        n_jobs=1,
        compatibility_layout=False,
    )
    coordinates = umap.fit_transform(embeddings)
    min_cluster_size = max(_MIN_CLUSTER_SIZE, int(min_cluster_fraction * len(embeddings)))
    labels = HDBSCAN(min_cluster_size, min_samples=10, copy=True).fit_predict(coordinates)
    size_ranks = np.argsort(np.argsort(-np.bincount(labels[labels >= 0]), kind="stable"))
    return coordinates, np.append(size_ranks, -1)[labels]


class _ClusterSummarizer:
    """Suppresses every statistic that is based on fewer than `MIN_CELL_SIZE` patients."""

    def __init__(self, patients: list[SelectedPatient], artifact: Artifact) -> None:
        self._patients, self._tasks = patients, artifact.tasks
        self._descriptions = artifact.load_descriptions()
        self._population_counts = Counter(
            key for patient in patients for key in patient.matching_categories
        )
        self._outcomes = OutcomeTable.from_rows(
            [patient.patient_hash for patient in patients],
            [patient.outcomes for patient in patients],
            len(self._tasks),
        )

    def summarize_cluster(self, name: str, rows: IndexArray) -> Cluster:
        patients = [self._patients[row] for row in rows]
        condition, purity = None, None
        if conditions := _count_top_keys(patient.matching_categories for patient in patients):
            key, count = conditions[0]
            condition = self._describe_diagnosis(key, count / len(rows))
            purity = count / self._population_counts[key]
        top_diagnoses = [
            self._describe_diagnosis(key, count / len(rows))
            for key, count in _count_top_keys(patient.categories for patient in patients)
        ]
        bmi_values = [patient.bmi for patient in patients if patient.bmi]
        return Cluster(
            name=name,
            size=len(rows),
            condition=condition,
            purity=purity,
            top_diagnoses=top_diagnoses,
            mean_age=np.mean([patient.age for patient in patients]),
            mean_bmi=np.mean(bmi_values) if len(bmi_values) >= MIN_CELL_SIZE else None,
            outcomes=self._compute_outcome_rates(rows),
        )

    def _describe_diagnosis(self, key: str, share: float) -> DiagnosisShare:
        code = key.partition(":")[2]
        return DiagnosisShare(code=code, description=self._descriptions.get(key, code), share=share)

    def _compute_outcome_rates(self, rows: IndexArray) -> dict[str, float]:
        rates, outcomes = {}, self._outcomes[rows]
        for task_index, (name, task) in enumerate(self._tasks.items()):
            labels = compute_horizon_labels(task, outcomes, task_index)
            if outcomes.count_patients(labels.is_known) >= MIN_CELL_SIZE:
                rates[name] = float(np.average(labels.is_positive, weights=labels.weights))
        return rates


def _count_top_keys(key_sets: Iterable[frozenset[str]]) -> list[tuple[str, int]]:
    counts = Counter(key for keys in key_sets for key in sorted(keys))
    top_counts = counts.most_common(_TOP_DIAGNOSIS_COUNT)
    return [(key, count) for key, count in top_counts if count >= MIN_CELL_SIZE]
