"""Building a vocabulary from the training patients, with nothing that could identify one."""

from collections import defaultdict

import numpy as np

from behrt.modeling.hazards import FloatArray
from behrt.terminology.catalog import ICD10_GROUP, Catalog
from behrt.terminology.codes import is_public_code
from behrt.terminology.conversion import UnitConverter
from behrt.tokenization.presets import Architecture
from behrt.tokenization.vocabulary import CONTEXT_TOKENS, DIRECTIONS, Vocabulary, make_token_name
from training.data.statistics import DatasetStatistics

MIN_CELL_SIZE = 11
"""The minimum number of patients behind a stored local code, value scale or aggregate."""
_MIN_PATIENTS_PER_PUBLIC_CODE = 2
_IQR_OF_STANDARD_NORMAL = 1.35


def extend_vocabulary(
    base: Vocabulary, statistics: DatasetStatistics, architecture: Architecture, catalog: Catalog
) -> Vocabulary:
    """Return `base` with this source's codes appended. Existing ids and scales are unchanged."""
    diagnosis_counts = _select_diagnoses(statistics, architecture, catalog)
    counts = {("diagnoses", key): count for key, count in diagnosis_counts.items()}
    scales = dict(base.scales)
    if architecture.stacked:
        for (kind, key), count in statistics.code_counts.items():
            if kind != "diagnoses" and _is_frequent(key, count):
                counts[kind, key] = count
        scales |= _estimate_new_scales(base, statistics, UnitConverter(catalog.unit_rules))

    codes = sorted(counts, key=lambda code: (-counts[code], code))
    code_tokens = [make_token_name(*code) for code in codes]
    value_tokens = [make_token_name(name, direction) for name in scales for direction in DIRECTIONS]
    kind_counts = statistics.open_stay_kind_counts
    return Vocabulary(
        tokens=list(dict.fromkeys([*base.tokens, *code_tokens, *value_tokens])),
        scales=scales,
        patients={
            make_token_name(*code): count
            for code, count in sorted(counts.items())
            if count >= MIN_CELL_SIZE
        },
        open_stay_kinds=sorted(kind for kind in kind_counts if kind_counts[kind] >= MIN_CELL_SIZE),
    )


def compute_context_shares(
    vocabulary: Vocabulary, token_weights: FloatArray, patient_count: int
) -> dict[str, float]:
    """Return each context token's rounded share of its family, suppressing small cells."""
    shares = {}
    for names in CONTEXT_TOKENS.values():
        weights = token_weights[[vocabulary.ids[name] for name in names]]
        family_shares = (weights / max(weights.sum(), 1)).round(3).tolist()
        for name, share in zip(names, family_shares, strict=True):
            if share * patient_count >= MIN_CELL_SIZE:
                shares[name] = share
    return shares


def _select_diagnoses(
    statistics: DatasetStatistics, architecture: Architecture, catalog: Catalog
) -> dict[str, int]:
    """Return the patient count of each diagnosis that gets a token."""
    counts = {
        key: count for key, count in statistics.lineage_counts.items() if _is_frequent(key, count)
    }
    if architecture.hierarchy:
        return counts
    # Without the hierarchy, an ancestor is trained only where it replaces a rare code.
    diagnoses = (key for kind, key in statistics.code_counts if kind == "diagnoses")
    used_keys = {
        next((key for key in lineage if key in counts), None)
        for lineage in map(catalog.get_lineage, diagnoses)
    }
    return {key: count for key, count in counts.items() if key in used_keys}


def _is_frequent(key: str, patient_count: int) -> bool:
    is_public = is_public_code(key) or key.startswith(f"{ICD10_GROUP}:")
    return patient_count >= (_MIN_PATIENTS_PER_PUBLIC_CODE if is_public else MIN_CELL_SIZE)


def _estimate_new_scales(
    base: Vocabulary, statistics: DatasetStatistics, converter: UnitConverter
) -> dict[str, tuple[float, float]]:
    """Give each code a scale in its most frequent unit, and in any that does not convert to it."""
    units_by_code = defaultdict(list)
    for name in base.scales:
        kind, key, unit = name.split("\t")
        units_by_code[kind, key].append(unit)
    pooled_values: dict[tuple[str, str, str], list[float]] = {}
    measurements = sorted(statistics.measurement_values.items())
    for (kind, key, unit), values in sorted(measurements, key=lambda item: -len(item[1])):
        for to_unit in units_by_code[kind, key]:
            if conversion := converter.find_conversion(key, unit, to_unit):
                pooled_values.get((kind, key, to_unit), []).extend(map(conversion.apply, values))
                break
        else:
            if len(values) >= MIN_CELL_SIZE:
                units_by_code[kind, key].append(unit)
                pooled_values[kind, key, unit] = [*values]
    return {
        make_token_name(*measurement): _estimate_scale(values)
        for measurement, values in sorted(pooled_values.items())
    }


def _estimate_scale(values: list[float]) -> tuple[float, float]:
    """Return a winsorized mean and a robust spread. A median would be one patient's value."""
    lower_quartile, upper_quartile = np.quantile(values, (0.25, 0.75))
    center = np.clip(values, lower_quartile, upper_quartile).mean()
    spread = (upper_quartile - lower_quartile) / _IQR_OF_STANDARD_NORMAL or np.std(values) or 1.0
    return float(f"{center:.4g}"), float(f"{spread:.3g}")
