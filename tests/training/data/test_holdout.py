import copy
from datetime import date

import pytest

from behrt.errors import InputError
from behrt.schema.parsing import validate_journey
from behrt.sources.detection import open_source
from behrt.tasks.definitions import Task
from behrt.tasks.follow_up import FollowUpRule
from tests.journeys import (
    TASKS,
    generate_journeys,
    generate_labeled_cohort,
    load_demo_tokenizer,
    make_patient,
    make_visit,
    parse_instant,
    write_jsonl,
)
from training.data.cohort import iter_labeled_timelines
from training.data.holdout import Holdout
from training.evaluation.dataset import EvaluationDataset

HOLDOUT = Holdout(load_demo_tokenizer().catalog, 60, date(2020, 1, 24))


def label_document(document, tasks=TASKS):
    split, record, start_time = HOLDOUT.assign_split(validate_journey(document))
    follow_up = FollowUpRule("stated", parse_instant("2030-01-01"))
    return split, {
        timeline.as_of: outcomes
        for timeline, outcomes in iter_labeled_timelines(record, tasks, follow_up, start_time)
    }


def test_training_labels_are_censored_at_the_cutoff():
    stays = (
        make_visit("2020-01-10", "2020-01-14", "I10"),
        make_visit("2020-01-26", "2020-01-28", "I10"),
    )
    split, outcomes_by_time = label_document(
        make_patient(*stays, death_date="2020-03-01", split="train")
    )
    assert split == "train" and max(outcomes_by_time) <= parse_instant("2020-01-24")
    at_discharge = outcomes_by_time[parse_instant("2020-01-14")]
    assert at_discharge["readmission"] == at_discharge["mortality"] == (0, 10, False)


def test_test_examples_follow_the_cutoff_and_exclude_training_patients():
    early, late = (
        make_visit("2020-01-10", "2020-01-14", "I10"),
        make_visit("2020-02-01", "2020-02-03", "I10"),
    )
    for document in (make_patient(early, late, split="test"), make_patient(late, split="train")):
        split, outcomes_by_time = label_document(document)
        assert split == "test" and min(outcomes_by_time) > parse_instant("2020-01-24")


@pytest.mark.parametrize(
    ("known_within", "expected_days"), [(1, [10, 20]), (7, [10]), ("stay", [10]), (30, [])]
)
def test_label_whose_outcome_may_follow_the_cutoff_is_not_trained_on(known_within, expected_days):
    document = make_patient(
        make_visit("2020-01-10", "2020-01-14"),
        make_visit("2020-01-20", "2020-01-28"),
        labels=[{"task": "fall", "as_of": f"2020-01-{day}", "value": True} for day in (10, 20)],
        split="train",
    )
    tasks = {"fall": Task(outcome="label", known_within=known_within)}
    _, outcomes_by_time = label_document(document, tasks)
    assert [*outcomes_by_time] == [parse_instant(f"2020-01-{day}") for day in expected_days]


def test_temporal_split_of_labels_requires_known_within(finetune, tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", generate_labeled_cohort(20))
    with pytest.raises(InputError, match=r"\[sepsis\].*known_within"):
        finetune(data, test_after=date(2020, 1, 12))


def test_data_after_the_cutoff_does_not_affect_the_weights(finetune, bundled, tmp_path):
    documents = generate_journeys(300)
    starts = sorted(visit["start"][:10] for document in documents for visit in document["visits"])
    cutoff = date.fromisoformat(cutoff_text := starts[len(starts) * 2 // 3])
    changed = copy.deepcopy(documents)
    for visit in (
        visit
        for document in changed
        for visit in document["visits"]
        if visit["start"][:10] > cutoff_text
    ):
        visit |= {"diagnoses": ["B20"], "labs": [{"code": "2160-0", "value": 99.0}]}
    data, changed_data = (
        write_jsonl(tmp_path / "a.jsonl", documents),
        write_jsonl(tmp_path / "b.jsonl", changed),
    )
    first, second = (finetune(path, test_after=cutoff) for path in (data, changed_data))
    assert [name for name in first.files if first.files[name] != second.files[name]] == [
        "card.json"
    ]

    examples = (
        EvaluationDataset(open_source(str(data)), bundled(first))
        .score_splits({"test"})["test"]
        .examples
    )
    assert examples.prediction_times.min() > parse_instant(cutoff_text)
    with pytest.raises(InputError, match="under another split"):
        finetune(data, base_checkpoint=first.directory, language_model=None)
