"""The phases, times and ages that a model records as supported."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from behrt.inference.scorer import Scorer
from behrt.inference.withholding import is_withheld
from tests.journeys import compute_scores, make_patient, make_visit, write_jsonl
from tests.training.data.cohorts import prepare_documents
from training.data.support import measure_support


def format_hour(hour):
    return (datetime(2020, 1, 10, 8, tzinfo=UTC) + timedelta(hours=hour)).isoformat()


def generate_cohort(label_hours, seed=0):
    random = np.random.default_rng(seed)
    return [
        make_patient(
            make_visit(
                format_hour(0),
                format_hour(hour + 300),
                {"code": "I10", "time": "2020-01-10"},
                labs=[{"code": "2160-0", "value": 1, "unit": "mg/dL", "time": format_hour(1)}],
            ),
            patient_id=index,
            birth_date=2020 - int(np.clip(random.normal(60, 14), 19, 100)),
            labels=[{"task": "death", "as_of": format_hour(hour), "value": index % 2 == 0}],
        )
        for index, hour in enumerate(label_hours)
    ]


def measure_cohort_support(documents, directory):
    training_data = prepare_documents(documents, directory)
    cohort = training_data.cohort
    return measure_support(
        cohort.examples["train"].metadata, cohort.tasks, training_data.statistics
    )


def test_stray_labels_do_not_extend_where_a_task_is_scored(finetune, bundled, tmp_path):
    documents = generate_cohort([30] * 70)
    for document, hour in zip(documents, (240, 331), strict=False):
        document["labels"][0]["as_of"] = format_hour(hour)
        document["split"] = "train"
    bundle = bundled(
        finetune(write_jsonl(tmp_path / "data.jsonl", documents), architecture="behrt")
    )
    scorer = Scorer.from_bundle(bundle)
    on_time, day_10, discharged = (
        compute_scores(scorer, documents[5] | {"as_of": format_hour(hour)})["death"]
        for hour in (36, 240, 331)
    )
    assert on_time["status"] == "ok"
    assert is_withheld(day_10)
    assert discharged["reason"].endswith("only at these moments: during_stay")
    assert bundle.card.support.timed_kinds == ["labs"]


def test_support_of_a_small_cohort_covers_its_population(tmp_path):
    random = np.random.default_rng(1)
    label_hours = random.lognormal(np.log(48), 0.8, 5070)
    support = measure_cohort_support(generate_cohort(label_hours[:70].tolist()), tmp_path)
    min_days, max_days = support.task_days["death"]["admission"]
    assert np.mean((label_hours < 24 * min_days) | (label_hours > 24 * max_days)) < 0.002
    assert support.min_age <= 19
    assert support.max_age >= 100


@pytest.mark.parametrize("stray_birth_year", [1955, 1900])
def test_one_patient_does_not_move_the_age_range(tmp_path, stray_birth_year):
    documents = generate_cohort([24] * 1000)
    for index, document in enumerate(documents):
        document["birth_date"] = 1950 + index % 11
    documents[0] |= {"birth_date": stray_birth_year, "split": "train"}
    support = measure_cohort_support(documents, tmp_path)
    assert (support.min_age, support.max_age) == (45, 80)
    assert support.task_days == {"death": {"admission": (0.5, 2)}}


def test_patient_whose_record_withholds_scores_is_set_aside(tmp_path):
    documents = [document | {"split": "train"} for document in generate_cohort([24] * 20)]
    documents[0]["set_aside"] = [{"reason": "unreadable visits", "withholds": True}]
    cohort = prepare_documents(documents, tmp_path).cohort
    assert len(cohort.examples["train"]) == 19
    assert cohort.set_aside == {"patients whose record could not be read in full": 1}
