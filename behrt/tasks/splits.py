"""The 70/15/15 split. It depends only on the patient, so it is the same in every stage and run."""

import hashlib
from typing import get_args

from behrt.schema.journey import Journey, Split

SPLITS: tuple[Split, ...] = get_args(Split)


def hash_patient(journey: Journey) -> int:
    """Return a stable hash of `patient_id`, or of the journey's content if it has no id."""
    identity = journey.patient_id or journey.model_dump_json(
        include={"birth_date", "sex", "visits"}
    )
    return int.from_bytes(hashlib.blake2b(identity.encode(), digest_size=8).digest())


def get_split(journey: Journey) -> Split:
    return journey.split or get_split_by_id(journey)


def get_split_by_id(journey: Journey) -> Split:
    return get_split_by_hash(hash_patient(journey))


def get_split_by_hash(patient_hash: int) -> Split:
    percentile = patient_hash % 100
    return "train" if percentile < 70 else "validation" if percentile < 85 else "test"
