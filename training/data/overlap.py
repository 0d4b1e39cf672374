"""The train/test guard: whether a model was fitted on patients that would be its test patients.

An artifact stores no patient id. For each source it stores a count sketch: every fitted patient
adds +1 or -1 to one bucket, and every bucket gets Gaussian noise. That is the Gaussian mechanism,
with mu = 1 / `NOISE_STD`, at any cohort size. One patient is hidden in the noise, whereas the
signal of many patients adds up. docs/evaluation.md gives the bounds.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter

from behrt.artifacts.artifact import Artifact
from behrt.errors import InputError
from behrt.schema.journey import Split
from behrt.tasks.splits import SPLITS, get_split_by_hash, hash_patient
from behrt.timeline.timeline import PatientRecord

SKETCH_FILE = "overlap.json"
NOISE_STD = 1.25
MIN_Z_SCORE = 4.0
"""A disjoint cohort exceeds it with a probability of 3 in 100,000."""
_MIN_Z_SCORE_IN_KNOWN_SOURCE = 2.5
_MIN_CONCLUSIVE_PATIENTS = 100
"""With fewer patients, even a complete overlap can stay below `MIN_Z_SCORE`."""
_BUCKETS_PER_PATIENT, _MIN_BUCKETS, _MAX_BUCKETS = 8, 2**10, 2**20
_MAX_CHANCE_SHARE = 0.1

type HoldoutEvidence = Literal["verified", "no_overlap_detected", "unverified"]


class PatientKey(NamedTuple):
    """Includes demographics, so that two sites that both number patients from 1 do not match."""

    patient_hash: int
    birth_year: int
    sex: str

    @classmethod
    def from_record(cls, record: PatientRecord) -> Self:
        journey, birth_date = record.journey, record.journey.birth_date
        birth_year = birth_date if isinstance(birth_date, int) else birth_date.year
        return cls(hash_patient(journey), birth_year, journey.sex)


@dataclass(frozen=True)
class PatientSplits:
    """A source's patients, and the rule that split them."""

    splits: dict[PatientKey, Split]
    has_stated_splits: bool
    test_after: date | None
    noise_seed: int
    """A hash of the records' content: reproducible, and unknown without the records."""

    def list_patients(self, *splits: Split) -> list[PatientKey]:
        return [patient for patient, split in self.splits.items() if split in splits]

    def compute_id_digest(self, *splits: Split) -> str:
        """Return a digest of the exact set of patient ids in `splits`."""
        return _compute_set_digest({key.patient_hash for key in self.list_patients(*splits)})

    @cached_property
    def digest(self) -> str:
        """Identifies the exact set of patients."""
        return _compute_set_digest({*map(_hash_key, self.splits)})

    @cached_property
    def matching_digests(self) -> set[str]:
        """The digests that a model card can give this source. Release 0.3 used the ids alone."""
        return {self.digest, self.compute_id_digest(*SPLITS)}


class OverlapEstimate(NamedTuple):
    patient_count: float
    z_score: float


class PatientSketch(BaseModel):
    """The train and validation patients of one source. Field names are keys of `SKETCH_FILE`."""

    buckets: str
    """Signed bytes in Base64."""
    stated_splits: bool
    test_after: date | None

    @classmethod
    def from_splits(cls, patients: PatientSplits) -> Self:
        fitted_patients = patients.list_patients("train", "validation")
        # A power of two, so that the size does not reveal the exact patient count.
        bucket_count = 2 ** (_BUCKETS_PER_PATIENT * len(fitted_patients)).bit_length()
        counts = _count_patients(
            fitted_patients, min(max(bucket_count, _MIN_BUCKETS), _MAX_BUCKETS)
        )
        noise = np.random.default_rng(patients.noise_seed).normal(0, NOISE_STD, len(counts))
        buckets = (counts + noise).round().clip(-127, 127).astype(np.int8)
        return cls(
            buckets=base64.b64encode(buckets.tobytes()).decode(),
            stated_splits=patients.has_stated_splits,
            test_after=patients.test_after,
        )

    def estimate_overlap(self, patients: Collection[PatientKey]) -> OverlapEstimate:
        """Estimate how many of `patients` were fitted on, beyond the chance matches of ids."""
        if not patients:
            return OverlapEstimate(0, 0)
        buckets = np.frombuffer(base64.b64decode(self.buckets), np.int8).astype(float)
        counts = _count_patients(patients, len(buckets))
        overlap_count = counts @ buckets
        standard_error = np.sqrt(max(counts @ counts, 1) * np.mean(buckets**2))
        chance_count = _compute_chance_share(patients) * len(patients)
        return OverlapEstimate(overlap_count, (overlap_count - chance_count) / standard_error)


def read_sketches(model: Artifact | None) -> dict[str, PatientSketch]:
    """Return the sketches by source digest. A source of a release 0.3 model has none."""
    if not model or SKETCH_FILE not in model.files:
        return {}
    content = (model.directory / SKETCH_FILE).read_bytes()
    return TypeAdapter(dict[str, PatientSketch]).validate_json(content)


def extend_sketches(model: Artifact | None, patients: PatientSplits) -> dict[str, PatientSketch]:
    # An existing sketch is kept, since a second one of the same patients would weaken the noise.
    return {patients.digest: PatientSketch.from_splits(patients)} | read_sketches(model)


def check_holdout(
    model: Artifact, patients: PatientSplits, source_name: str, all_patients: bool
) -> HoldoutEvidence:
    """Raise `InputError` if `model` was fitted on test patients; else return what is established.

    With `all_patients`, every patient is a test patient.
    """
    cohort, sketches = model.card.cohort, read_sketches(model)
    test_patients = [*patients.splits] if all_patients else patients.list_patients("test")
    # A split by id never fits on a patient whose id is in the test range.
    outside_test_range = [
        patient for patient in test_patients if get_split_by_hash(patient.patient_hash) != "test"
    ]
    evidence = set[HoldoutEvidence]()
    for source_digest, test_digest in cohort.sources.items():
        if source_digest in patients.matching_digests:
            split = (patients.compute_id_digest("test"), patients.test_after)
            if all_patients or split != (test_digest, cohort.test_after):
                raise _make_leakage_error(model, source_name, all_patients)
        elif sketch := sketches.get(source_digest):
            candidates = test_patients if sketch.stated_splits else outside_test_range
            if candidates and _has_overlap(sketch, candidates, patients, all_patients):
                raise _make_leakage_error(model, source_name, all_patients)
            evidence.add("no_overlap_detected" if candidates else "verified")
        # The card describes only the latest source's split.
        elif outside_test_range or cohort.stated_splits or len(cohort.sources) > 1:
            evidence.add("unverified")
    if "unverified" in evidence or not cohort.sources:
        return "unverified"
    return "no_overlap_detected" if "no_overlap_detected" in evidence else "verified"


def _has_overlap(
    sketch: PatientSketch, candidates: list[PatientKey], patients: PatientSplits, all_patients: bool
) -> bool:
    z_score = sketch.estimate_overlap(candidates).z_score
    if z_score > MIN_Z_SCORE:
        return True
    if all_patients or len(candidates) >= _MIN_CONCLUSIVE_PATIENTS:
        return False
    # Too few test patients to measure alone, but the whole source may be recognized.
    if sketch.estimate_overlap(patients.splits.keys()).z_score <= MIN_Z_SCORE:
        return False
    fitted_rule = (sketch.stated_splits, sketch.test_after)
    has_other_rule = fitted_rule != (patients.has_stated_splits, patients.test_after)
    return has_other_rule or z_score > _MIN_Z_SCORE_IN_KNOWN_SOURCE


def _make_leakage_error(model: Artifact, source_name: str, all_patients: bool) -> InputError:
    prefix = f"{model.directory} was fitted on patients of {source_name}"
    if all_patients:
        return InputError(f"{prefix}; omit --all-patients")
    return InputError(
        f"{prefix} under another split, so these test patients are not held out; use the same "
        "explicit splits, if it had any, and the same --test-after"
    )


def _hash_key(patient: PatientKey) -> int:
    text = " ".join(map(str, patient))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


def _compute_set_digest(hashes: set[int]) -> str:
    return hashlib.sha256(str(sum(hashes)).encode()).hexdigest()[:8]


def _count_patients(patients: Collection[PatientKey], bucket_count: int) -> NDArray[np.float64]:
    key_hashes = np.fromiter(map(_hash_key, patients), np.uint64)
    bucket_hashes, sign_hashes = key_hashes.astype("<u8").view("<u4").reshape(-1, 2).T
    signs = np.where(sign_hashes % 2, 1.0, -1.0)
    return np.bincount(bucket_hashes % bucket_count, signs, bucket_count).astype(np.float64)


def _compute_chance_share(patients: Collection[PatientKey]) -> float:
    """Return the probability that two different patients have the same birth year and sex."""
    counts = np.array([*Counter((key.birth_year, key.sex) for key in patients).values()])
    pair_count = max(len(patients) * (len(patients) - 1), 1)
    return min(float(counts @ (counts - 1)) / pair_count, _MAX_CHANCE_SHARE)
