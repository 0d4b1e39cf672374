"""The sketch detects overlapping cohorts, and no single patient."""

import numpy as np
import pytest

from behrt.tasks.splits import get_split_by_hash
from training.data.overlap import MIN_Z_SCORE, PatientKey, PatientSketch, PatientSplits


def generate_patients(count, seed, id_seed=None):
    random = np.random.default_rng([seed, 1])
    hashes = np.random.default_rng(seed if id_seed is None else id_seed).integers(2**63, size=count)
    birth_years, sexes = (
        random.integers(1930, 2000, count),
        random.choice(["female", "male"], count),
    )
    return [*map(PatientKey, hashes.tolist(), birth_years.tolist(), sexes.tolist())]


def make_splits(patients, seed=0):
    splits = {patient: get_split_by_hash(patient.patient_hash) for patient in patients}
    return PatientSplits(splits, has_stated_splits=False, test_after=None, noise_seed=seed)


def make_sketch(patients, seed):
    return PatientSketch.from_splits(
        PatientSplits(dict.fromkeys(patients, "train"), False, None, seed)
    )


@pytest.mark.parametrize(("count", "shared_count"), [(100, 85), (1000, 300), (10_000, 1100)])
def test_partial_overlap_is_detected(count, shared_count):
    for seed in range(5):
        fitted = generate_patients(count, seed)
        others = generate_patients(count - shared_count, seed + 1000)
        estimate = make_sketch(fitted, seed).estimate_overlap(fitted[:shared_count] + others)
        assert estimate.z_score > MIN_Z_SCORE


@pytest.mark.parametrize(("count", "trial_count"), [(5, 200), (100, 200), (10_000, 3)])
def test_other_patients_with_the_same_ids_raise_no_alarm(count, trial_count):
    for seed in range(trial_count):
        fitted, others = (generate_patients(count, 2 * seed + site, seed) for site in (0, 1))
        assert make_sketch(fitted, seed).estimate_overlap(others).z_score < MIN_Z_SCORE


def test_digest_tells_apart_two_sites_with_the_same_ids():
    first, second = (make_splits(generate_patients(50, seed, id_seed=0)) for seed in (1, 2))
    assert first.digest not in second.matching_digests


@pytest.mark.parametrize("count", [1, 10, 500])
def test_membership_of_one_patient_stays_uncertain(count):
    member_scores, other_scores = [], []
    for seed in range(400):
        other, *fitted = generate_patients(count + 1, seed)
        sketch = make_sketch(fitted, seed)
        member_scores.append(sketch.estimate_overlap(fitted[:1]).patient_count)
        other_scores.append(sketch.estimate_overlap([other]).patient_count)
    assert np.mean(np.array(member_scores) > np.quantile(other_scores, 0.99)) < 0.1
