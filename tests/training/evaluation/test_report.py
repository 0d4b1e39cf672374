import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from app import DEMO_BUNDLE_PATH
from behrt.artifacts.artifact import Bundle
from behrt.errors import InputError
from behrt.inference.scorer import Scorer
from behrt.schema.parsing import validate_journey
from behrt.sources.detection import open_source
from behrt.tasks.splits import get_split
from tests.journeys import compute_scores, generate_journeys, generate_labeled_cohort, write_jsonl
from tests.processes import run_module
from training.evaluation.dataset import EvaluationDataset
from training.evaluation.recalibration import recalibrate_bundle
from training.evaluation.report import evaluate_model, write_evaluation_report


@pytest.fixture(scope="module")
def trained_site(finetune, bundled, tmp_path_factory):
    """A bundle, and the file that it was trained on."""
    data = write_jsonl(
        tmp_path_factory.mktemp("trained-site") / "data.jsonl", generate_labeled_cohort(2500)
    )
    return bundled(finetune(data, epochs=5, name="<b>ours</b>")), data


def open_dataset(bundle, documents, directory, **options):
    return EvaluationDataset(
        open_source(str(write_jsonl(directory / "site.jsonl", documents))), bundle, **options
    )


def test_report_evaluates_the_served_scores_of_test_patients_only(trained_site, tmp_path, page):
    bundle, data = trained_site
    result = run_module(
        "training.evaluate",
        "--model",
        bundle.directory,
        "--data",
        data,
        "--out",
        tmp_path,
        "--baselines",
    )
    assert result.returncode == 0, result.stderr
    assert "Withheld for their inputs: 0 of " in result.stderr
    report, scorer = json.loads((tmp_path / "report.json").read_text()), Scorer.from_bundle(bundle)
    test_documents = [
        document
        for document in generate_labeled_cohort(2500)
        if get_split(validate_journey(document)) == "test"
    ]
    served_risks = [
        compute_scores(scorer, document | {"as_of": document["labels"][0]["as_of"]})["sepsis"][
            "probability"
        ]
        for document in test_documents
    ]
    task_report = report["tasks"]["sepsis"]
    auroc = roc_auc_score(
        [document["labels"][0]["value"] for document in test_documents], served_risks
    )
    assert (report["split"], report["patients"]) == ("test", len(test_documents))
    assert task_report["figures"]["auroc"] == pytest.approx(auroc, abs=1e-6)
    assert bundle.card.test["sepsis"].auroc == pytest.approx(auroc, abs=1e-3)
    for groups in (task_report["by_sex"], task_report["by_age"]):
        assert sum(group["figures"]["moments"] for group in groups.values()) == len(test_documents)
    for baseline in task_report["baselines"].values():
        assert baseline["figures"]["auroc"] > 0.7
        difference = auroc - baseline["figures"]["auroc"]
        assert baseline["differences"]["auroc"]["value"] == pytest.approx(difference, abs=1e-5)

    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(report_url := (tmp_path / "report.html").as_uri())
    assert page.locator("h1").inner_text() == "Validation of <b>ours</b>"
    assert page.locator("svg:visible").count() == 4
    assert f"{auroc:.3f}" in page.locator("table").first.inner_text()
    assert requested_urls == [report_url]
    assert "patient-" not in page.content() + json.dumps(report)


def test_training_patients_never_count_as_test_patients(trained_site, tmp_path):
    bundle, documents = trained_site[0], generate_labeled_cohort(2500)
    with pytest.raises(InputError, match="omit --all-patients"):
        open_dataset(bundle, documents, tmp_path, all_patients=True)
    restated = [document | {"split": "test"} for document in documents[:2000]]
    test_count = sum(
        get_split(validate_journey(document)) == "test" for document in documents[:2000]
    )
    assert evaluate_model(open_dataset(bundle, restated, tmp_path)).patients == test_count


def test_cohort_with_one_patient_removed_is_still_recognized(finetune, tmp_path):
    documents = generate_labeled_cohort(100)
    checkpoint = finetune(write_jsonl(tmp_path / "data.jsonl", documents), architecture="behrt")
    with pytest.raises(InputError, match="omit --all-patients"):
        open_dataset(checkpoint, documents[1:], tmp_path, all_patients=True)
    restated = [
        document | {"split": ("train", "train", "validation", "test")[index % 4]}
        for index, document in enumerate(documents[1:])
    ]
    with pytest.raises(InputError, match="under another split"):
        finetune(write_jsonl(tmp_path / "b.jsonl", restated), base_checkpoint=checkpoint.directory)


@pytest.mark.parametrize(
    ("has_sketch", "all_patients", "expected_evidence", "expected_text"),
    [
        (True, False, "verified", "were held out from training"),
        (True, True, "no_overlap_detected", "cannot detect a small overlap"),
        (False, True, "unverified", "cannot show whether"),
    ],
)
def test_report_claims_only_what_was_checked(
    trained_site, tmp_path, has_sketch, all_patients, expected_evidence, expected_text
):
    bundle = Bundle(trained_site[0].directory)
    if not has_sketch:
        del bundle.files["overlap.json"]
    documents = generate_labeled_cohort(60, seed=3)
    report = evaluate_model(open_dataset(bundle, documents, tmp_path, all_patients=all_patients))
    write_evaluation_report(report, tmp_path / "report", "site")
    assert report.held_out == expected_evidence
    assert expected_text in (tmp_path / "report/report.html").read_text()


def test_card_and_report_count_the_served_predictions_of_each_task(finetune, tmp_path):
    documents = generate_labeled_cohort(600)
    for document in documents:
        document["labels"].append(document["labels"][0] | {"task": "delirium"})
    test_documents = [
        document for document in documents if get_split(validate_journey(document)) == "test"
    ]
    for document in test_documents[:4]:
        document["labels"][1]["as_of"] = "2020-01-11T04:00:00Z"
    test_documents[4]["set_aside"] = [{"reason": "unreadable visits", "withholds": True}]
    test_documents[5]["birth_date"] = 1900
    test_documents[6]["birth_date"] = 2015
    checkpoint = finetune(write_jsonl(tmp_path / "data.jsonl", documents), architecture="behrt")
    report = evaluate_model(open_dataset(checkpoint, documents, tmp_path))

    adult_count = len(test_documents) - 1
    assert {name: task.figures for name, task in report.tasks.items()} == checkpoint.card.test
    assert checkpoint.card.test["sepsis"].moments == adult_count - 2
    assert checkpoint.card.test["delirium"].moments == adult_count - 6
    assert 0 < checkpoint.card.test["delirium"].brier < 1
    assert report.withheld_by_task["delirium"].share == pytest.approx(6 / adult_count, abs=1e-6)
    assert (report.withheld.count, report.withheld.total) == (8, 2 * adult_count)


def test_model_trained_on_explicit_splits_requires_them_in_evaluation(finetune, bundled, tmp_path):
    documents = generate_labeled_cohort(300)
    stated = [
        document | {"split": ("train", "validation", "test")[index % 3]}
        for index, document in enumerate(documents)
    ]
    bundle = bundled(finetune(write_jsonl(tmp_path / "data.jsonl", stated), architecture="behrt"))
    assert evaluate_model(open_dataset(bundle, stated, tmp_path)).patients == 100
    with pytest.raises(InputError, match="under another split"):
        open_dataset(bundle, documents, tmp_path)
    with pytest.raises(InputError, match="explicit splits"):
        open_dataset(bundle, documents[:200], tmp_path)


def test_recalibration_corrects_a_prevalence_shift(trained_site, tmp_path):
    bundle, shifted_documents = trained_site[0], generate_labeled_cohort(6000, seed=1, shift=-1.3)
    before = evaluate_model(open_dataset(bundle, shifted_documents, tmp_path)).tasks["sepsis"]
    assert "too high on average" in before.calibration_summary
    assert before.figures.predicted > 1.8 * before.figures.observed

    data, out = tmp_path / "site.jsonl", tmp_path / "refitted"
    result = run_module(
        "training.recalibrate",
        "--model",
        bundle.directory,
        "--data",
        data,
        "--out",
        out,
        "--all-patients",
    )
    assert result.returncode == 0, result.stderr
    refitted = Bundle(out)
    after = (
        evaluate_model(open_dataset(refitted, shifted_documents, tmp_path)).tasks["sepsis"].figures
    )
    assert after.predicted == pytest.approx(after.observed, rel=0.15)
    assert after.slope == pytest.approx(1, abs=0.2)
    assert after.auroc == pytest.approx(before.figures.auroc, abs=1e-4)
    assert refitted.card.test["sepsis"].brier == pytest.approx(after.brier, abs=1e-5)
    assert refitted.card.support == bundle.card.support
    assert refitted.card.recalibration.earlier_version == bundle.version != refitted.version
    with pytest.raises(InputError, match="omit --all-patients"):
        open_dataset(refitted, shifted_documents[:500], tmp_path, all_patients=True)


def test_recalibration_keeps_a_task_with_too_few_outcomes(tmp_path):
    demo = Bundle(DEMO_BUNDLE_PATH)
    recalibrate_bundle(EvaluationDataset(open_source("demo:400"), demo), tmp_path / "out")
    refitted = Bundle(tmp_path / "out")
    changed = [name for name in demo.tasks if refitted.calibration[name] != demo.calibration[name]]
    assert changed == refitted.card.recalibration.tasks
    assert "length_of_stay" in changed and "icu_mortality" not in changed


def test_report_counts_censored_examples_of_time_to_event_tasks(tmp_path):
    report = evaluate_model(EvaluationDataset(open_source("demo:500"), Bundle(DEMO_BUNDLE_PATH)))
    write_evaluation_report(report, tmp_path, "demo")
    assert report.tasks["mortality"].figures.censored > 0
    assert report.tasks["length_of_stay"].figures.auroc > 0.6
    assert "synthetic patients" in (tmp_path / "report.html").read_text()


def test_labels_named_after_a_derived_task_do_not_replace_its_outcomes(tmp_path):
    demo, documents = Bundle(DEMO_BUNDLE_PATH), generate_journeys(100)
    expected = (
        open_dataset(demo, documents, tmp_path).score_splits({"test"})["test"].examples.outcomes
    )
    for document in documents:
        document["labels"] = [
            {"task": "mortality", "as_of": document["visits"][0]["start"], "value": True}
        ]
    dataset = open_dataset(demo, documents, tmp_path)
    actual = dataset.score_splits({"test"})["test"].examples.outcomes
    np.testing.assert_equal(vars(actual), vars(expected))
    assert dataset.set_aside["labels of mortality, which is read from the record"]
