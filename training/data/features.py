"""The encoder's inputs as sparse tabular features, for the baselines and the teachers.

Feature names are hashed to column indices, so renaming one changes the fitted trees.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from scipy.sparse import csr_array, vstack
from sklearn.feature_extraction import FeatureHasher

from behrt.terminology.catalog import Catalog
from behrt.timeline.encounters import Encounter
from behrt.timeline.timeline import Timeline
from behrt.tokenization import context

type FeatureRow = dict[str, float]
_CONTEXT_FAMILIES = {"age", "sex", "position", "timing"}
_PREFIX_HIERARCHY_SYSTEMS = ("icd9cm", "icd9pcs", "icd10pcs")
"""Code systems whose ancestors are prefixes, and are not in the catalog's lineage."""
_EXPLICIT_ZERO = 1e-30
"""A sparse matrix drops zeros, but a measured zero is not a missing value."""


def extract_features(timeline: Timeline) -> FeatureRow:
    row: FeatureRow = defaultdict(float)
    record = timeline.record
    *history, latest = timeline.encounters
    last_event_time = max((event.available_at for event in timeline.iter_events()), default=None)
    _add_context(
        row, "now", context.get_prediction_context(timeline, last_event_time, _CONTEXT_FAMILIES)
    )
    for period, encounter in zip(("latest", "previous"), (latest, *history[-1:]), strict=False):
        visit_context = context.get_visit_context(
            record, encounter, len(history), _CONTEXT_FAMILIES
        )
        _add_context(row, period, visit_context)
        _add_context(row, period, context.get_recency_context(timeline, encounter))
    for encounter in history:
        _add_context(row, "history", context.get_visit_context(record, encounter, 0, {"timing"}))
    _add_events(row, "latest", [latest], record.catalog)
    _add_events(row, "history", history, record.catalog)
    return row


def hash_features(rows: list[FeatureRow]) -> csr_array:
    """Hash names to columns, so that partitions agree. At this width collisions are negligible."""
    hasher = FeatureHasher(2**31 - 2, dtype="float32", alternate_sign=False)
    return csr_array(hasher.transform(rows) if rows else (0, hasher.n_features), dtype="float32")


def stack_features(matrices: list[csr_array]) -> csr_array:
    return vstack([hash_features([]), *matrices], "csr")


def _add_context(row: FeatureRow, period: str, features: Iterable[context.ContextFeature]) -> None:
    for family, value in features:
        if isinstance(value, str):
            row[f"{period} {family} {value}"] += 1
        else:
            row[f"{period} {family}"] += value


def _add_events(
    row: FeatureRow, period: str, encounters: list[Encounter], catalog: Catalog
) -> None:
    measurements = defaultdict(list)
    for event in (event for encounter in encounters for event in encounter.events):
        row[f"{period} {event.kind}"] += 1
        for key in _expand_ancestors(event.key, catalog):
            row[f"{period} {event.kind} {key}"] += 1
            if event.primary:
                row[f"{period} primary {key}"] += 1
        if event.term.problem:
            row[f"{period} {event.kind} {event.key} unreadable"] += 1
        elif event.value is not None:
            name = f"{period} {event.kind} {event.key} {event.unit}"
            measurements[name].append((event.time, event.value))
    for name, series in measurements.items():
        row.update(_summarize_values(name, [value for _, value in sorted(series)]))


def _summarize_values(name: str, values: list[float]) -> Iterator[tuple[str, float]]:
    yield f"{name} last", values[-1] or _EXPLICIT_ZERO
    if len(values) > 1:
        yield f"{name} mean", sum(values) / len(values) or _EXPLICIT_ZERO
        yield f"{name} change", values[-1] - values[0] or _EXPLICIT_ZERO


@lru_cache(maxsize=2**16)
def _expand_ancestors(key: str, catalog: Catalog) -> frozenset[str]:
    """Return `key` and its ancestors."""
    system, _, code = key.partition(":")
    prefix_lengths = range(2, len(code)) if system in _PREFIX_HIERARCHY_SYSTEMS else ()
    prefixes = (f"{system}:{code[:length]}" for length in prefix_lengths)
    return frozenset((*catalog.get_lineage(key), *prefixes))
