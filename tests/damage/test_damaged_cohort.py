"""A damaged record gets its clean score, a withheld score or an error, in every format."""

import math
from collections import Counter
from random import Random

import pytest

from behrt.errors import InputError
from behrt.inference.withholding import is_withheld
from behrt.schema.journey import Journey
from behrt.schema.parsing import validate_journey
from behrt.sources.detection import open_source
from tests.damage.cohort import AS_OF, generate_cohort, to_journey_document
from tests.damage.faults import LOSSLESS_FAULTS, LOSSY_FAULTS, detach_diagnoses
from tests.damage.writers import write_fhir, write_meds, write_omop, write_tables

MAX_LOG_ODDS_ERROR = 0.7
pytestmark = pytest.mark.parametrize("write", [write_tables, write_omop, write_meds, write_fhir])


def compute_scores(scorer, journey):
    return scorer.score_timeline(scorer.build_timeline(journey, AS_OF))["scores"]


def score_cohort(scorer, write, directory, faults):
    """Return the clean scores and those read from `directory`, by patient.

    A patient whose record is rejected, or whose source is, has None for the latter.
    """
    random = Random(f"{write.__name__} {[fault.__name__ for fault in faults]}")
    patients = generate_cohort(random)
    clean_scores = {
        patient.patient_id: compute_scores(scorer, validate_journey(to_journey_document(patient)))
        for patient in patients
    }
    for patient in patients[:6]:
        for fault in faults:
            fault(patient, random)
    write(patients, directory)
    try:
        source = open_source(str(directory))
        records = [record for read in source.iter_partitions() for record in read(Counter())]
    except InputError:
        return clean_scores, dict.fromkeys(clean_scores)
    return clean_scores, {
        record.patient_id: compute_scores(scorer, record) if isinstance(record, Journey) else None
        for record in records
    }


def measure_error(score, clean_score):
    """Return the difference in log-odds, which is infinite if only one of the scores applies."""
    if score["status"] != clean_score["status"]:
        return math.inf
    if score["status"] != "ok":
        return 0
    odds, clean_odds = (
        (item["probability"] + 1e-7) / (1 - item["probability"] + 1e-7)
        for item in (score, clean_score)
    )
    return abs(math.log(odds / clean_odds))


def summarize_score(score):
    return score.get("probability", score.get("reason"))


def list_wrong_scores(clean_scores, scores, tolerance, allows_withholding):
    assert scores.keys() == clean_scores.keys()
    return [
        (patient_id, task, summarize_score(score), summarize_score(clean_scores[patient_id][task]))
        for patient_id, patient_scores in scores.items()
        for task, score in (patient_scores or {}).items()
        if not (allows_withholding and is_withheld(score))
        and measure_error(score, clean_scores[patient_id][task]) > tolerance
    ]


@pytest.mark.parametrize(
    "faults",
    [[], *([fault] for fault in LOSSLESS_FAULTS), LOSSLESS_FAULTS],
    ids=["clean", *(fault.__name__ for fault in LOSSLESS_FAULTS), "all"],
)
def test_a_recoverable_fault_gives_the_clean_score(demo, write, tmp_path, faults):
    clean_scores, scores = score_cohort(demo, write, tmp_path, faults)
    assert None not in scores.values()
    assert list_wrong_scores(clean_scores, scores, 0.01, allows_withholding=False) == []


@pytest.mark.parametrize("fault", LOSSY_FAULTS)
@pytest.mark.parametrize("extra_count", [0, 2])
def test_a_loss_never_gives_a_wrong_ok_score(demo, write, tmp_path, fault, extra_count):
    random = Random(fault.__name__)
    faults = [*random.sample(LOSSLESS_FAULTS, extra_count), fault]
    faults += random.sample(LOSSY_FAULTS, extra_count // 2)
    if write is write_fhir:
        # A Condition with no encounter and no date is a problem list item, which is no fault.
        faults = [fault for fault in faults if fault is not detach_diagnoses]
    clean_scores, scores = score_cohort(demo, write, tmp_path, faults)
    assert (
        list_wrong_scores(clean_scores, scores, MAX_LOG_ODDS_ERROR, allows_withholding=True) == []
    )
