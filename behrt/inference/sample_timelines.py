"""Synthetic timelines sampled from a model's aggregate counts, for checks with no patient data."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from random import Random
from typing import Any

from behrt import timestamps
from behrt.artifacts.artifact import Artifact
from behrt.schema.journey import ENTRY_KINDS
from behrt.schema.parsing import validate_journey
from behrt.timeline.timeline import PatientRecord, Timeline
from behrt.tokenization.vocabulary import make_token_name

_AS_OF = datetime(2020, 1, 1, tzinfo=UTC)
_MEAN_VISIT_COUNT = 4
_MAX_MEAN_ENTRY_COUNT = 30
"""The upper bound on the mean number of entries of one kind in a visit."""


def generate_sample_timelines(artifact: Artifact, count: int, seed: int = 0) -> Iterator[Timeline]:
    """Yield `count` timelines with the training code frequencies. About half have an open stay."""
    rng = Random(seed)
    samplers = {kind: _EntrySampler(artifact, kind, rng) for kind in ENTRY_KINDS}

    def sample_visit(start: datetime, visit_type: str, days: float | None) -> dict[str, Any]:
        end = None if days is None else start + timedelta(days)
        entries: dict[str, Any] = {
            kind: sampler.sample_entries() for kind, sampler in samplers.items()
        }
        return {"start": start, "end": end, "type": visit_type, **entries}

    for _ in range(count):
        visits, start = [], _AS_OF - timedelta(rng.expovariate(1 / 3))
        if rng.random() < 0.5:
            visits.append(sample_visit(start, "inpatient", None))
            if rng.random() < 0.4:
                visits.append({"start": start, "type": "icu"})
        past_visit_count = int(rng.expovariate(1 / _MEAN_VISIT_COUNT)) + (0 if visits else 1)
        for _ in range(past_visit_count):
            stay_days = rng.expovariate(1 / 5)
            visit_type, days = ("inpatient", stay_days) if rng.random() < 0.6 else ("outpatient", 0)
            start -= timedelta(days + rng.lognormvariate(3, 1.2))
            visits.append(sample_visit(start, visit_type, days))
        journey = validate_journey(
            {
                "sex": rng.choice("fm"),
                "birth_date": start.year - rng.randint(20, 90),
                "visits": visits,
            }
        )
        record = PatientRecord(journey, artifact.tokenizer.catalog)
        yield record.cut_at(timestamps.to_latest_instant(_AS_OF))


class _EntrySampler:
    """Samples entries of one kind, weighting each code by its number of training patients."""

    def __init__(self, artifact: Artifact, kind: str, rng: Random) -> None:
        tokenizer, self._rng = artifact.tokenizer, rng
        code_ids = tokenizer.code_ids[kind]
        self._code_keys = (
            tokenizer.catalog.select_leaf_codes(code_ids) if kind == "diagnoses" else [*code_ids]
        )
        patient_counts = [
            tokenizer.vocabulary.patients.get(make_token_name(kind, key), 1)
            for key in self._code_keys
        ]
        self._cumulative_counts = [*accumulate(patient_counts)]
        codes_per_patient = sum(patient_counts) / max(1, artifact.card.cohort.patients["train"])
        self._mean_entry_count = min(_MAX_MEAN_ENTRY_COUNT, 1 + codes_per_patient / 2)
        self._scales = {key: tokenizer.scales.get(code_ids[key], {}) for key in self._code_keys}

    def sample_entries(self) -> list[dict[str, Any]]:
        if not self._code_keys:
            return []
        count = round(self._rng.expovariate(1 / self._mean_entry_count))
        keys = self._rng.choices(self._code_keys, cum_weights=self._cumulative_counts, k=count)
        return [self._sample_entry(key) for key in keys]

    def _sample_entry(self, code_key: str) -> dict[str, Any]:
        system, _, code = code_key.partition(":")
        entry: dict[str, Any] = {"system": system, "code": code}
        if scales := self._scales[code_key]:
            unit, (center, spread, _) = next(iter(scales.items()))
            value = self._rng.gauss(center, spread)
            entry |= {"unit": unit, "value": max(-1e15, min(1e15, value))}
        return entry
